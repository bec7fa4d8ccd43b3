import os
import random

import numpy as np
import pytest
import torch
from helpers import Around, clean_count, linear_problem, warned
from torch import nn

import faultlens

NETWORK, X, Y = linear_problem(count=30)
OF_THE_FILE = np.random.default_rng()


class Dropping(nn.Module):
    """Gives every image the first class, whenever `draw(source)` is below `chance`."""

    def __init__(self, source, draw, chance):
        super().__init__()
        self.network, self.source, self.draw, self.chance = NETWORK, source, draw, chance

    def forward(self, x):
        return self.network(x) * float(self.draw(self.source) >= self.chance)


SEEDABLE = {
    "Generator": (np.random.default_rng, lambda source: source.random()),
    "RandomState": (np.random.RandomState, lambda source: source.rand()),
    "Random": (random.Random, lambda source: source.random()),
    "a bound method": (lambda: random.Random().random, lambda source: source()),
    "torch": (torch.Generator, lambda source: torch.rand((), generator=source)),
    "a global of its file": (lambda: None, lambda _: OF_THE_FILE.random()),
    "torch's global": (lambda: None, lambda _: torch.rand(())),
}
FROM_THE_SYSTEM = {
    "urandom": (lambda: None, lambda _: os.urandom(1)[0] / 256),
    "SystemRandom": (random.SystemRandom, lambda source: source.random()),
    "a new Generator": (lambda: None, lambda _: np.random.default_rng().random()),
    "a new Random": (lambda: None, lambda _: random.Random().random()),
    "a new seed": (lambda: None, lambda _: torch.Generator().seed() % 1000 / 1000),
}


@pytest.mark.parametrize("name", SEEDABLE | FROM_THE_SYSTEM)
def test_a_model_that_differs_once_in_50_calls_is_not_proved(name):
    make, draw = (SEEDABLE | FROM_THE_SYSTEM)[name]
    with pytest.raises(faultlens.UserError, match="it is random"):
        faultlens.certify(Dropping(make(), draw, 0.02), (X, Y), eps=0.001)


@pytest.mark.parametrize("name", SEEDABLE)
def test_each_image_has_its_own_draw_which_follows_from_the_seed_alone(name):
    make, draw = SEEDABLE[name]
    first, again, other = (
        faultlens.check(Dropping(make(), draw, 0.5), (X, Y), **flags).table("images")["prediction"]
        for flags in ({}, {"batch_size": 7}, {"seed": 1})
    )
    assert first.equals(again) and not first.equals(other)
    assert 0.15 < (first[Y.numpy() > 0] == 0).mean() < 0.85


def test_the_users_own_generator_is_left_where_it_was():
    model = Dropping(random.Random(3), lambda source: source.random(), 0.5)
    faultlens.check(model, (X, Y))
    assert model.source.random() == random.Random(3).random()


@pytest.mark.parametrize(
    "model",
    [
        Dropping(np.random.default_rng(), lambda _: 1, 0.5),
        Dropping(None, lambda _: np.random.default_rng(0).random(), 0.5),
        Dropping(torch.Generator(), lambda source: torch.rand((), generator=source.manual_seed(1)), 0.5),
        Dropping(None, lambda _: torch.rand(()), 0),
    ],
    ids=["never drawn from", "a fixed seed", "seeded anew", "an idle draw"],
)
def test_a_generator_that_changes_nothing_is_no_randomness(model):
    run = faultlens.check(model, (X, Y))
    assert clean_count(run) == (30, 30) and not warned(run, "random")


def test_noise_after_a_softmax_is_randomness():
    model = Around(NETWORK, after=lambda z: z.softmax(1) * (1 + 0.01 * torch.rand(())))
    assert warned(faultlens.check(model, (X, Y)), "random even in eval mode")
