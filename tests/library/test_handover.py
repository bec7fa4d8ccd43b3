"""What `open_dashboard` saves, and whom it trusts. tests/library/test_examples.py starts a real one."""

import argparse
import os
import sys
import threading

import pytest
import torch
from helpers import Around, small_problem
from torch.utils.data import TensorDataset

import faultlens
from faultlens.core.cli.launch import _trusted_files
from faultlens.core.service.hosting import handover
from faultlens.core.service.hosting.dashboard import _arguments
from faultlens.core.service.hosting.handover import hand_over
from faultlens.core.service.hosting.trial import require_same_model

NETWORK, X, Y = small_problem()
NAMES = ["3", "1", "2"]  # which must not be taken for indices


@pytest.mark.parametrize(
    "given",
    [
        {"data": (X, Y), "classes": ["c", "a", "b"]},
        {"data": {"x": X, "y": Y, "classes": NAMES}},
        {"data": X},
        {"data": {"x_train": X[:30], "y_train": Y[:30], "x_test": X[30:], "y_test": Y[30:]}},
        {"data": TensorDataset((X - 0.5) / 0.25, Y), "mean": 0.5, "std": 0.25, "resize": 10, "crop": 8},
        {"data": ((X * 4095).round().to(torch.int32), Y), "pixel_max": 4095},
    ],
    ids=["arrays", "numbers as names", "unlabelled", "splits", "a normalised Dataset", "12 bits"],
)
def test_the_saved_files_give_the_result_of_the_objects(given):
    saved = hand_over({"model": NETWORK, **given}, None, False).settings
    runs = faultlens.check(NETWORK, **given), faultlens.check(**saved, trust_code=True)
    assert (
        runs[0].table("images").filter(regex="^(?!digest)").equals(runs[1].table("images").filter(regex="^(?!digest)"))
    )
    assert hand_over({"model": NETWORK, **given}, None, False).settings == saved


def test_a_scripted_model_is_saved_too():
    saved = hand_over({"model": torch.jit.trace(NETWORK, X[:1]), "data": (X, Y)}, None, False).settings
    assert faultlens.check(**saved, trust_code=True).summary["clean"]["count"] == len(X)


def test_only_the_file_that_was_just_written_is_trusted(tmp_path):
    torch.save(NETWORK.state_dict(), tmp_path / "weights.pt")
    handed = hand_over({"model": NETWORK, "data": (X, Y), "weights": tmp_path / "weights.pt"}, None, False)
    arguments = argparse.Namespace(**_arguments(handed, 8501, False))
    assert _trusted_files(arguments, handed.settings, handed.workspace, handed.saved_model) == [handed.saved_model]
    assert not hasattr(arguments, "host")
    for call in (faultlens.check, faultlens.open_dashboard):  # lying in the workspace earns it nothing
        with pytest.raises(faultlens.UserError, match="runs its code"):
            call(handed.saved_model, (X, Y))


def test_what_cannot_be_handed_over_is_refused_and_leaves_no_file(home, monkeypatch):
    held = threading.Lock()
    with pytest.raises(faultlens.UserError, match=r"cannot be saved.*lock"):
        faultlens.open_dashboard(Around(NETWORK, before=lambda x: (held, x)[1]), (X, Y))
    monkeypatch.setattr(handover, "_MAX_BYTES", 10 * 64 * 4)
    with pytest.raises(faultlens.UserError, match=r"a Subset of up to 10\."):
        faultlens.open_dashboard(NETWORK, (X, Y))
    assert not list(home.rglob("*.tmp"))


@pytest.mark.slow
def test_a_model_that_would_answer_otherwise_in_the_dashboard_is_refused(monkeypatch):
    monkeypatch.setattr(Around, "forward", lambda self, x: -self.network(x))
    handed = hand_over({"model": Around(NETWORK), "data": (X, Y)}, None, False)
    with pytest.raises(faultlens.UserError, match="other answers than here"):
        require_same_model(handed, {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)})
