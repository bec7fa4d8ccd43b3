"""Where a call has room, more work shares it, and the result stays the same."""

from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import save_folder, small_problem, wrap

import faultlens
from faultlens.core.engine import Context
from faultlens.core.engine.balls import L2Ball, LinfBall, Unbounded
from faultlens.core.engine.classifier import Classifier
from faultlens.core.inputs.data import pictures
from faultlens.core.methods.attacks.cw import CarliniWagner
from faultlens.core.methods.attacks.nearest import Nearest
from faultlens.core.methods.attacks.square import Square

NETWORK, X, Y = small_problem(count=12)


@pytest.fixture
def calls(monkeypatch):
    """The number of images in each call of any model."""
    sizes = []
    raw = Classifier.raw
    monkeypatch.setattr(Classifier, "raw", lambda model, x: (sizes.append(len(x)), raw(model, x))[1])
    return sizes


class OneByOne(torch.nn.Module):
    """Its sums are rounded alike in a batch of any size."""

    def forward(self, x):
        weight = torch.randn(3, 64, generator=torch.Generator().manual_seed(0))
        return ((x.flatten(1)[:, None] - 0.5) * weight).double().sum(2).float()


@pytest.mark.parametrize(
    ("attack", "threat"),
    [
        (Square(queries=520), LinfBall(0.03)),
        (Square(queries=200), L2Ball(0.3)),
        (Nearest(steps=1, rivals=2), LinfBall(0.03)),
        (CarliniWagner(steps=10, constant=0.01), Unbounded()),
        (CarliniWagner(steps=10, searches=12, constant=100.0), Unbounded()),
    ],
)
def test_trying_ahead_finds_the_same_images_in_fewer_calls(attack, threat, calls):
    model = wrap(OneByOne(), X.shape[1:], 3)
    y = model.predict(X)
    found, counts = [], []
    for batch_size in (12, 4096):
        calls.clear()
        ctx = Context(batch_size=batch_size, images=[str(row) for row in range(12)])
        found.append(attack.perturb(model, X, y, threat, ctx))
        counts.append(len(calls))
        assert max(calls) <= batch_size
    torch.testing.assert_close(*found, atol=1e-5, rtol=0)
    assert counts[1] < counts[0] / (1 if isinstance(attack, Nearest) else 2) and (model.predict(found[0]) != y).any()


def test_corruptions_share_calls_and_give_the_same_tables(calls):
    apart = faultlens.corrupt(NETWORK, (X, Y))
    many = len(calls)
    joined = faultlens.corrupt(NETWORK, (X, Y), batch_size=4096)
    assert len(calls) - many <= many - 69
    assert joined.table("variants").equals(apart.table("variants"))
    assert joined.cases().table["case"].tolist() == apart.cases().table["case"].tolist()


def test_a_function_is_sent_no_image_that_the_search_does_not_need():
    def classify(images):
        return NETWORK(torch.tensor(images).permute(0, 3, 1, 2) / 255).detach().numpy()

    flags = {"method": "square", "eps": 4 / 255, "options": {"queries": 30}}
    usual, large = (faultlens.generate(classify, (X, Y), batch_size=size, **flags) for size in (None, 4096))
    assert large.summary["queries"] == usual.summary["queries"]


@pytest.mark.slow
def test_an_audit_and_an_evaluation_make_few_calls_and_decode_each_file_once(tmp_path, calls, monkeypatch):
    """The batch is larger than the usual one, so calls have room. `benchmarks/calls.py` does this at full size."""
    with np.load(Path(__file__).parents[2] / "assets" / "data" / "fashion-mini.npz") as data:
        x, y = torch.tensor(data["x_test"][::200]).view(-1, 1, 28, 28) / 255, torch.tensor(data["y_test"][::200])
    folder = save_folder(tmp_path / "images", x, y)
    decoded = []
    decode = pictures.to_pixels
    monkeypatch.setattr(pictures, "to_pixels", lambda *given: (decoded.append(1), decode(*given))[1])
    for command, most in ((faultlens.evaluate, 1305), (faultlens.audit, 689)):
        calls.clear()
        run = command("lenet5-pgd@fashion-mnist", folder, eps=0.1, batch_size=600)
        assert len(calls) <= most and len(decoded) == 10
        assert 0 < run.table("images")["robust"].sum() < 10  # so the whole search was run
