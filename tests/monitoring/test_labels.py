"""From a few labels to a measured accuracy, a sheet, and an adapted model."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from torch import nn

import faultlens
from faultlens import UserError
from faultlens.core.store.reviews import Reviews


@pytest.fixture
def batch(stripes, tmp_path):
    """A monitored folder of 120 tinted images, their true labels, and what the later commands need again."""
    x, y = stripes.tinted(120, seed=2)
    (tmp_path / "new").mkdir()
    for number, pixels in enumerate(x):
        Image.fromarray(pixels).save(tmp_path / "new" / f"{number:03d}.png")
    np.savez(tmp_path / "known.npz", **stripes.reference)
    return stripes.monitor(tmp_path / "new", reference=tmp_path / "known.npz", options={"to_label": 80}), x, y


def numbers(names):
    return [int(name[:3]) for name in names]


def test_only_the_unbroken_start_of_the_fair_sample_counts_and_no_pick_does(stripes, batch):
    run, x, y = batch
    picks = faultlens.select(run, count=30, model=stripes.model)
    stripes.label(picks, y)
    assert "clean" not in run.summary["scores"]
    first = numbers(stripes.label(run, y, 25))
    Reviews(run).give("tester", run.cases().table["case"][26:40].tolist(), "invalid")
    clean = run.summary["scores"]["clean"]
    assert (clean["count"], clean["total"]) == ((stripes.predict(x) == y)[first].sum(), 25)

    again = faultlens.monitor(stripes.model, cases=run, require=["clean>=0.05", "clean>=0.9"])
    assert again.summary["scores"]["clean"] == clean
    assert [one["passed"] for one in again.summary["requirements"]] == [True, False]


def test_labels_are_not_carried_to_images_that_have_changed(stripes, batch, tmp_path):
    run, x, _ = batch
    Image.fromarray(x[1]).save(tmp_path / "new" / "000.png")
    with pytest.raises(UserError, match=r"1 image of run .* changed"):
        faultlens.select(run, model=stripes.model)
    Image.fromarray(x[1]).save(tmp_path / "new" / "more.png")
    with pytest.raises(UserError, match="has gained images"):
        faultlens.monitor(stripes.model, cases=run)


@pytest.mark.parametrize("method", ["be-st", "km-st", "deepgini", "zol", "lsa", "dsa", "random"])
def test_every_strategy_picks_new_images_that_have_no_verdict_yet(stripes, batch, method):
    run, _, y = batch
    labelled = stripes.label(run, y, 40)
    picked = faultlens.select(run, method=method, count=20, model=stripes.model).cases().table["seed"]
    assert picked.nunique() == 20 and not picked.isin(labelled).any()


def test_fol_is_taken_at_the_models_own_prediction(stripes, batch):
    run, x, _ = batch
    picks = faultlens.select(run, method="be-st", count=6, model=stripes.model, eps=0.01).table("picks")
    images = stripes.tensor(x[numbers(picks["image"])]).requires_grad_()
    logits = stripes.model(images)
    (gradient,) = torch.autograd.grad(
        nn.functional.cross_entropy(logits.double(), logits.argmax(1), reduction="sum"), images
    )
    assert picks["fol"].tolist() == pytest.approx((0.01 * gradient.abs().sum((1, 2, 3))).tolist(), rel=1e-2, abs=1e-7)


@pytest.mark.parametrize("name", ["new/labelled.csv", "elsewhere/labelled.csv", "labelled.npz"])
def test_the_labels_export_as_data_whose_test_split_is_the_fair_sample(stripes, batch, tmp_path, name):
    run, _, y = batch
    stripes.label(run, y, 40)
    stripes.label(faultlens.select(run, count=30, model=stripes.model), y)
    assert faultlens.export(run, tmp_path / name, labels=True)["labelled"] == 70
    given = {"data": tmp_path / name, "classes": stripes.classes}
    assert (
        faultlens.audit(stripes.model, **given, options={"checks": "classes"}).summary["scores"]["clean"]
        == run.summary["scores"]["clean"]
    )
    assert (
        faultlens.harden(stripes.model, **given, method="augment", options={"epochs": 1}).summary["train_images"] == 30
    )


def test_labels_of_arrays_export_with_their_images_and_stay_right_without_class_names(stripes, tmp_path):
    x, y = stripes.images(40, seed=2)
    run = stripes.monitor(x[y == 2].repeat(3, 0), classes=None)
    with pytest.raises(UserError, match="is labelled yet"):
        faultlens.export(run, tmp_path / "labelled.csv", labels=True)
    stripes.label(run, np.full(200, 2))
    faultlens.export(run, tmp_path / "labelled.csv", labels=True)
    assert set(pd.read_csv(tmp_path / "labelled.csv")["label"]) == {2}
    assert faultlens.check(stripes.model, tmp_path / "labelled.csv").summary["clean"] == run.summary["scores"]["clean"]


def adapted_from(stripes, run):
    model = copy.deepcopy(stripes.model)
    model.load_state_dict(load_file(run.summary["weights"]))
    return model


def test_adapting_without_labels_claims_no_gain_though_it_has_one(stripes, batch, tmp_path):
    run, x, y = batch
    adapted = faultlens.harden(stripes.model, cases=run, method="adapt", target=0.1)
    assert (
        not adapted.summary["helped"]
        and "new" not in adapted.summary["after"]
        and not adapted.summary["gate"]["passed"]
    )
    assert "is not known" in faultlens.report(adapted, tmp_path / "report.md").read_text()
    assert (stripes.predict(x) == y).mean() < 0.5
    assert (adapted_from(stripes, adapted)(stripes.tensor(x)).argmax(1).numpy() == y).mean() > 0.85


def test_an_adaptation_is_judged_on_labelled_images_that_it_did_not_use(stripes, batch):
    run, x, y = batch
    stripes.label(run, y)
    adapted = faultlens.harden(stripes.model, cases=run, target=0.8)
    summary, judged = adapted.summary, numbers(adapted.table("images")["image"])
    assert (summary["train_images"], len(judged), summary["adapt"]["refitted_on"]) == (40, 40, 80)
    assert (
        summary["after"]["new"]["count"]
        == (adapted_from(stripes, adapted)(stripes.tensor(x)).argmax(1).numpy() == y)[judged].sum()
    )
    assert summary["helped"] and summary["gate"]["passed"] and summary["before"]["clean"]["total"] == 200

    again = faultlens.monitor(stripes.model, cases=run, weights=summary["weights"], classes=stripes.classes)
    assert again.summary["without_leaks"]["clean"] == summary["after"]["new"]


def test_a_new_mix_of_classes_does_not_ruin_an_adapted_model():
    from faultlens.core.inputs.data import washers

    arrays = washers.arrays()
    defects = arrays["x_test"][arrays["y_test"] == 1]
    run = faultlens.monitor("minicnn", (defects, np.ones(len(defects), int)), reference="washers")
    adapted = faultlens.harden(cases=run, data=(defects, np.ones(len(defects), int)), options={"epochs": 1})
    assert adapted.summary["after"]["new"]["count"] >= adapted.summary["before"]["new"]["count"] - 2


def test_there_must_be_something_to_adapt_to_and_by(stripes):
    with pytest.raises(UserError, match="Run `faultlens monitor`"):
        faultlens.harden(method="adapt")
    run = faultlens.monitor("lenet5", "mnist-mini", reference="fashion-mini", limit=50)
    with pytest.raises(UserError, match="Give --method adapt"):
        faultlens.harden(cases=run, method="retrain")
    x = stripes.images(30, seed=2)[0]
    plain = nn.Sequential(nn.Flatten(), nn.Linear(432, 3))
    with pytest.raises(UserError, match="no batch norm to refit, and no labelled image"):
        faultlens.harden(plain, x, cases=stripes.monitor(x, model=plain), reference=stripes.reference)


def test_the_study_finds_that_deepgini_beats_random_picks():
    results = faultlens.study(
        "prioritisation", limit=450, options={"strategies": "deepgini,random", "train_images": 100}
    ).table("results")
    means = results[results["figure"] == "APFD"].groupby("group")["value"].mean()
    assert means["random"] == pytest.approx(0.5, abs=0.08) and means["deepgini"] > 0.75
