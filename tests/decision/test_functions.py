"""A plain function as the model, and the agreement of two models without labels."""

from collections import Counter

import numpy as np
import pytest
import torch
from parts import CLASSES, RULE, names_of, parts, saved, scratch_finder

import faultlens
from faultlens.core.base.rates import rate
from faultlens.core.inputs.models import function
from faultlens.core.reports.views.lookup import findings_of

pytestmark = pytest.mark.usefixtures("short_searches")

X, Y = parts(60, 12)
MODEL = scratch_finder(gain=24)
FEW = {"corruptions": "rotation,fog"}


def logits(images):
    assert type(images) is np.ndarray and images.dtype == np.uint8 and images.shape[1:] == (16, 16, 1)
    return MODEL(torch.tensor(images).permute(0, 3, 1, 2) / 255).detach()


class Counting:
    def __init__(self, fails_after=None):
        self.sent = Counter()
        self.fails_after = fails_after

    def __call__(self, images):
        if self.fails_after is not None and self.sent.total() > self.fails_after:
            raise ConnectionError("the endpoint is down")
        self.sent.update(image.tobytes() for image in images)
        return logits(images).numpy()


@pytest.mark.parametrize(
    "form",
    [
        lambda images: logits(images).numpy(),
        lambda images: logits(images).softmax(1).tolist(),
        lambda images: logits(images).softmax(1)[:, 1].numpy(),
        lambda images: logits(images).diff().numpy(),
    ],
    ids=["logits", "probabilities", "one probability", "one logit"],
)
def test_a_function_gets_the_modules_scores(form):
    flags = {"classes": CLASSES, **RULE, "options": FEW | {"attacked_images": 0}}
    ours, theirs = (faultlens.audit(model, (X, Y), **flags).summary["scores"] for model in (form, MODEL))
    assert ours.pop("calibration")["value"] == pytest.approx(theirs.pop("calibration")["value"], abs=1e-5)
    assert ours == theirs


@pytest.mark.parametrize(
    "form", [lambda images: logits(images).argmax(1).numpy(), lambda images: names_of(logits(images).argmax(1))]
)
def test_a_function_of_classes_only_says_what_cannot_be_measured(form, tmp_path):
    run = faultlens.audit(form, (X, Y), classes=CLASSES, options=FEW)
    assert run.summary["scores"]["clean"] == rate(int((MODEL(X).argmax(1) == Y).sum()), 60)
    assert "only classes" in run.summary["not_measured"]["calibration"] and "robust" in run.summary["not_measured"]
    assert "nan%" not in faultlens.report(run, tmp_path / "report.html").read_text()
    with pytest.raises(faultlens.UserError, match="no probability for --threshold"):
        faultlens.check(form, (X, Y), classes=CLASSES, **RULE)


@pytest.mark.parametrize(
    ("command", "flags"),
    [
        ("check", {}),
        ("audit", {}),
        ("corrupt", {"fail_under": 0}),
        ("evaluate", {"eps": 0.02}),
        ("generate", {"method": "square"}),
    ],
)
@pytest.mark.parametrize("most", [None, 300])
def test_no_image_is_sent_twice_and_none_beyond_the_limit(command, flags, most):
    model = Counting()
    options = {"max_queries": most} | ({"queries": 30} if command == "generate" else {})
    data = (X[6:18], Y[6:18])
    result = getattr(faultlens, command)(model, data, classes=CLASSES, **RULE, **flags, options=options).summary
    assert set(model.sent.values()) == {1} and result["queries"] == len(model.sent) <= (most or np.inf)
    if command == "check":
        assert set(model.sent) == {(image * 255).round().byte().numpy().tobytes() for image in data[0]}
    elif most:
        assert any("max_queries was reached" in text for text in result["warnings"])
        assert not result.get("gate", {}).get("passed")


def test_a_search_by_queries_stays_within_the_budget_and_finds_the_closed_form():
    weight = MODEL[1].weight.diff(dim=0)[0]
    lead = (MODEL(X).diff()[:, 0] - torch.tensor(0.03).logit()).detach()
    exact = lead.abs() > 11 / 255 * weight.abs().sum()
    run = faultlens.evaluate(
        Counting(), (X[8:16], Y[8:16]), classes=CLASSES, **RULE, eps=11.9 / 255, options={"curve": False}
    )
    assert run.table("images")["robust"].tolist() == exact[8:16].tolist() and 0 < exact[8:16].sum() < 8


def test_after_a_failed_call_the_same_call_goes_on_without_asking_again(monkeypatch):
    monkeypatch.setattr(function, "_PAUSES", (0, 0))
    model = Counting(fails_after=300)
    with pytest.raises(faultlens.UserError, match="the endpoint is down"):
        faultlens.corrupt(model, (X, Y), options=FEW)
    model.fails_after = None
    result = faultlens.corrupt(model, (X, Y), options=FEW).summary
    assert (
        set(model.sent.values()) == {1}
        and result["corrupted"] == faultlens.corrupt(MODEL, (X, Y), options=FEW).summary["corrupted"]
    )


SERVED = """
import pathlib
def predict(images):
    log = pathlib.Path(__file__).with_name("sent")
    if log.stat().st_size > 200 and log.with_name("down").exists():
        raise TimeoutError("no reply")
    log.write_text(log.read_text() + "." * len(images))
    return (images[:, :, 3].mean((1, 2)) > 140).astype(int)
"""


def test_a_run_from_a_file_is_resumed_with_the_replies_that_it_had(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(function, "_PAUSES", ())
    for name, text in {"served.py": SERVED, "sent": "", "down": ""}.items():
        (tmp_path / name).write_text(text)
    data = saved(tmp_path / "data", X, label=Y.tolist())
    failed = cli(
        "corrupt",
        "--model",
        f"{tmp_path}/served.py:predict",
        "--trust-code",
        "--data",
        data,
        "--set",
        "corruptions=fog",
    )
    assert failed.status == 2 and "no reply" in failed.err
    (tmp_path / "down").unlink()
    resumed = cli("runs", "resume", "last", "--trust-code", "--json").json
    assert resumed["clean"] == rate(60, 60)
    assert len((tmp_path / "sent").read_text()) <= 60 * 6 + 8  # the first few show that it is still the same model


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (lambda images: np.zeros((1, 2)), r"returned the shape \[1, 2\]"),
        (lambda images: np.zeros((len(images), 4, 4)), "segmenter"),
        (lambda images: None, "NoneType"),
        (lambda images: np.full(len(images), 7), "the class 7"),
        (lambda images: [{"boxes": []} for _ in images], "object detector"),
    ],
)
def test_a_function_that_returns_something_else_is_refused_before_any_work(model, cause):
    with pytest.raises(faultlens.UserError, match=cause):
        faultlens.audit(model, (X, Y))
    assert faultlens.runs() == []


@pytest.mark.parametrize(("command", "cause"), [("harden", "cannot be trained"), ("certify", "it is a function")])
def test_what_needs_the_inside_of_a_model_is_refused(command, cause):
    with pytest.raises(faultlens.UserError, match=cause):
        getattr(faultlens, command)(Counting(), (X, Y))


@pytest.mark.parametrize("is_labelled", [True, False])
def test_compare_finds_the_decisions_that_an_export_flips_at_the_threshold(is_labelled, tmp_path):
    x, y = parts(200, 100, depth=0.16)
    checkpoint, export = scratch_finder(), scratch_finder(gain=11.5)
    before, after = (model(x).softmax(1)[:, 1].detach() for model in (checkpoint, export))
    flips = ((before >= 0.015) != (after >= 0.015)).nonzero()[:, 0].tolist()
    assert flips and before.max() < 0.5
    data = (x, y) if is_labelled else x
    runs = [faultlens.check(model, data, positive=1, threshold=0.015) for model in (checkpoint, export)]
    run = faultlens.compare(*runs, data=data)
    assert run.summary["agreement"]["same"] == rate(200 - len(flips), 200)
    assert run.summary["agreement"]["largest_gap"] == pytest.approx(float((before - after).abs().max()), abs=1e-6)
    assert run.table("flipped")["image"].tolist() == [f"test/{place}" for place in flips]
    assert f"flips for {len(flips)} of 200" in findings_of(run)[-1].text
    assert f"test/{flips[0]}" in faultlens.report(run, tmp_path / "report.html").read_text()
