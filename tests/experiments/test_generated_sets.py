"""CAGFuzz's experiments use every generated case, and can hold all methods to one distortion."""

import pytest
import torch
from helpers import exactly_robust, linear_problem, small_problem, warned

import faultlens
from faultlens.core.engine.runtime.context import Context
from faultlens.core.reports.views.papers import AugmentationView
from faultlens.core.studies.experiments import augmentation, transfer
from faultlens.core.studies.experiments.framework.generated_set import GeneratedSet

CHEAP = {"features": "lenet4@mnist", "mutants": 1}


def in_splits(x, y, for_training):
    train, test = slice(for_training), slice(for_training, None)
    return {"x_train": x[train], "y_train": y[train], "x_test": x[test], "y_test": y[test]}


def points_of(run, figure):
    results = run.table("results")
    return results[results["figure"] == figure].set_index(["group", "measure"])


def test_a_change_is_scaled_to_its_length_after_clipping_or_left_out():
    seeds = torch.tensor([[0, 0, 0, 0], [0, 204, 0, 0], [0, 0, 0, 0], [0, 204, 0, 0]], dtype=torch.uint8)
    images = torch.tensor([[3, 4, 0, 0], [1, 205, 0, 0], [0, 0, 0, 0], [0, 205, 0, 0]], dtype=torch.uint8)
    cases = GeneratedSet(images.view(4, 1, 2, 2), torch.arange(4), seeds.view(4, 1, 2, 2))
    scaled = cases.scaled_to(0.5, Context(batch_size=3))
    assert scaled.labels.tolist() == [0, 1]  # the third has no change, and the fourth has room for 0.2 only
    expected = torch.tensor([[0.3, 0.4, 0, 0], [(0.5**2 - 0.2**2) ** 0.5, 1, 0, 0]])
    assert torch.allclose(scaled.source.read(scaled.rows).flatten(1), expected, atol=1e-4)


def test_fgsm_makes_the_closed_forms_errors_and_deepxplore_says_that_it_is_alone():
    network, x, y = linear_problem(classes=2)
    options = {"figures": "g2", **CHEAP}
    run = faultlens.study("fuzzers", network, in_splits(x, y, 20), eps=5 / 255, options=options)
    broken = int((~exactly_robust(network, x[20:], y[20:], 5 / 255)).sum())
    assert 0 < broken < 40
    assert points_of(run, "G2").loc[("fgsm", "Errors"), ["count", "total"]].tolist() == [broken, 40]
    assert warned(run, "DeepXplore had no second model")


@pytest.mark.slow
def test_deepxplore_is_differential_where_other_models_are_shipped(monkeypatch):
    asked = []
    made_by = GeneratedSet.made_by
    monkeypatch.setattr(GeneratedSet, "made_by", lambda *given: asked.append(given[0]) or made_by(*given))
    run = faultlens.study("fuzzers", limit=12, options={"figures": "g2", "train_images": 10, **CHEAP})
    assert [one.others for one in asked if one.name == "deepxplore"] == [("lenet1", "lenet4")]
    assert not run.summary["failed_parts"] and not warned(run, "no second model")
    with pytest.raises(faultlens.UserError, match="lenet7"):
        faultlens.study("fuzzers", options={"others": "lenet7"})


@pytest.mark.slow
def test_augmentation_uses_cases_that_fool_nothing_and_tests_on_those_of_test_images(monkeypatch):
    seed_ids = []
    one_case_each = augmentation.one_case_each

    def spied(generator, seeds, *rest):
        seed_ids.append({name.partition("/")[0] for name in seeds.ids})
        return one_case_each(generator, seeds, *rest)

    monkeypatch.setattr(augmentation, "one_case_each", spied)
    network, x, y = linear_problem(classes=2)
    data = in_splits(x, y, 40)
    run = faultlens.study("augmentation", network, data, eps=1 / 255, options={"seeds": 20, "epochs": 1, **CHEAP})
    fgsm = points_of(run, "G3").loc["fgsm"]
    assert set(fgsm["cases"]) == {13}
    assert fgsm.at["Original, cases alone", "total"] == 7 and fgsm.at["Original, cases alone", "count"] >= 5
    assert fgsm.at["Original, mixed", "total"] == 20 + 7
    said = next(AugmentationView.findings_from(run.tables())).text
    assert said.startswith("With FGSM's") and f"to {fgsm.at['Original, mixed', 'value']:.1%}. After" in said
    assert seed_ids == [{"train"}, {"test"}] * 4


def test_transfer_trains_on_a_case_of_every_image(monkeypatch):
    sizes = []
    monkeypatch.setattr(transfer, "fit", lambda model, images, *_: sizes.append(len(images)) or model.eval())
    network, x, y = small_problem(count=150)
    faultlens.study("transfer", network, (x, y), eps=1 / 255, options={"per_class": 4, "repeats": 1})
    assert sizes == [12, 24, 24, 24]
