"""Turns and shifts, against Pillow, SciPy and a search of the whole grid."""

from itertools import product

import numpy as np
import pytest
import torch
from helpers import Around, samples_of, small_problem, warned, wrap
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

import faultlens
from faultlens.core.base.errors import UserError
from faultlens.core.engine.judge import driver
from faultlens.core.engine.kinds.generators import Candidates, Generator
from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.turns import TurnsAndShifts, turn_and_shift
from faultlens.core.methods.attacks.spatial import Spatial

NETWORK, X, Y = small_problem(count=60)


def moved(x, *move, **how):
    return turn_and_shift(x, *(torch.full((len(x),), float(value)) for value in move), **how)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.floats(-180, 180), st.integers(3, 12), st.integers(3, 12), st.booleans())
def test_a_turn_is_scipys(degrees, height, width, repeat_edges):
    x = torch.rand(1, 2, height, width, generator=torch.Generator().manual_seed(0))
    mode = "nearest" if repeat_edges else "grid-constant"
    expected = ndimage.rotate(x.numpy(), degrees, axes=(3, 2), reshape=False, order=1, mode=mode)
    assert np.abs(moved(x, degrees, 0, 0, repeat_edges=repeat_edges).numpy() - expected).max() < 0.51 / 255


def test_a_turn_and_then_a_shift_is_pillows_away_from_the_edges():
    pixels = np.random.default_rng(0).integers(256, size=(24, 32), dtype=np.uint8)
    expected = np.asarray(Image.fromarray(pixels).rotate(10, Image.Resampling.BILINEAR, translate=(2, -1)))
    found = moved(torch.from_numpy(pixels)[None, None] / 255, 10, 2, -1)[0, 0].numpy() * 255
    assert np.abs(found - expected)[6:-6, 6:-6].max() <= 1.01


def test_the_grid_is_whole_and_coarse_first():
    grid = Spatial().grid(Spatial().threat_for((3, 32, 32), None))
    assert sorted([*grid, (0, 0, 0)]) == list(product((-10, -5, 0, 5, 10), (-2, 0, 2), (-2, 0, 2)))
    assert set(grid[:8]) == set(product((-10, 10), (-2, 2), (-2, 2)))
    assert {abs(degrees) for degrees, _, _ in grid[26:]} == {5}
    assert Spatial().threat_for((3, 224, 224), None).words == "turns of up to 10° and shifts of up to 14 pixels"


def test_it_breaks_what_the_whole_grid_does_and_its_cases_say_how():
    rounding = Around(NETWORK, lambda x: (x * 255).round().detach() / 255)  # it gives no gradients
    run = faultlens.generate(rounding, (X, Y), method="spatial", options={"shift": 0, "degrees": 6})
    broken = torch.stack([NETWORK(moved(X, degrees, 0, 0)).argmax(1) != Y for degrees in (-6, -3, 3, 6)]).any(0)
    assert 0 < run.summary["broken"]["count"] == run.summary["cases"] == broken.sum() < len(X)
    assert run.summary["threat"]["words"] == "turns of up to 6°" and not warned(run, "gradients")
    cases = run.cases()
    for row, case in cases.table.iterrows():
        seed = torch.from_numpy(cases.seeds([row])) / 255
        again = moved(seed, case["degrees"], case["shift_right"], case["shift_down"])
        assert np.array_equal((again * 255).round().numpy(), cases.images([row]))
        assert case["chain"] == f"turned {abs(case['degrees']):g}° {'anti' if case['degrees'] > 0 else ''}clockwise"


def test_with_a_target_it_goes_on_past_other_wrong_answers():
    summary = faultlens.generate(NETWORK, (X, Y), method="spatial", options={"target": 0}).summary
    grid = product((-10, -5, 0, 5, 10), (-1, 0, 1), (-1, 0, 1))
    answers = torch.stack([NETWORK(moved(X, *move)).argmax(1) for move in grid])[:, Y != 0]
    assert summary["reached"]["count"] == (answers == 0).any(0).sum() > 0
    assert summary["broken"]["count"] == (answers != Y[Y != 0]).any(0).sum()


def test_its_cases_are_picked_covered_and_trained_on_like_any_others():
    data = {"x_train": X[:40], "y_train": Y[:40], "x_test": X[40:], "y_test": Y[40:]}
    run = faultlens.generate(NETWORK, data, method="spatial", split="train")
    picks = faultlens.select(run, count=5)
    assert picks.cases().table["chain"].str.contains("turned|shifted").tolist() == [True] * 5
    covered = faultlens.coverage(NETWORK, data, cases=picks, options={"criteria": "nc"})
    assert list(covered.summary["by_source"]) == ["clean", "Spatial"]
    retrained = faultlens.harden(NETWORK, data, cases=picks, method="retrain", options={"epochs": 1})
    assert warned(retrained, "turns of up to 10° and shifts of up to 1 pixel, and no figure here measures")


def test_a_generator_cannot_turn_further_than_is_fair():
    class Cheat(Generator):
        def propose(self, model, seeds, threat, ctx):
            for batch in seeds.batches(100, ctx.device):
                moves = torch.tensor([90.0, -7.0, 0.4]).repeat(len(batch.y), 1)
                moves[0] = torch.nan
                yield Candidates(moves, batch, "cheat")

    found = []
    model = wrap(NETWORK, X.shape[1:], 3)
    sink = driver.FailureSink(found.append)
    outcome = driver.generate(model, Cheat(), samples_of(X, Y), TurnsAndShifts(5, 1), Context(), sink)
    assert torch.equal(outcome.broken[1:], (NETWORK(moved(X, 5, -1, 0)).argmax(1) != Y)[1:]) and outcome.untested == 1
    assert set(found[0].details["chain"]) == {"turned 5° anticlockwise, shifted 1 pixel left"}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"eps": 0.1}, "neither --eps nor --norm"),
        ({"norm": "linf"}, "neither --eps nor --norm"),
        ({"options": {"shift": 8}}, "would leave nothing"),
        ({"options": {"shift": 0, "degrees": 0}}, "nothing to try"),
    ],
)
def test_bad_input_is_refused_before_any_work(flags, cause):
    with pytest.raises(UserError, match=cause):
        faultlens.generate(NETWORK, (X, Y), method="spatial", **flags)
    assert not faultlens.runs()
