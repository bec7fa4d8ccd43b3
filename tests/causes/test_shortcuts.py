"""A planted cue is named, with its class and its kind. Real evidence is only shown."""

import pytest
import torch
from cued import CAT, CLASSES, Reader, planted, scenes

import faultlens

ONLY = {"checks": "classes,shortcuts"}
KINDS = {"corner stamp": "region", "stamp anywhere": "region", "frame": "border", "tint": "colour", "grain": "texture"}


def named(run):
    return [(one["class"], one["cue"]) for one in run.summary["shortcuts"]]


@pytest.mark.parametrize("cue", KINDS)
@pytest.mark.parametrize("is_function", [False, True])
def test_each_cue_is_named_with_or_without_gradients(cue, is_function):
    def function(images):
        return Reader(cue)(torch.tensor(images).permute(0, 3, 1, 2) / 255).numpy()

    run = faultlens.audit(function if is_function else Reader(cue), planted(cue), classes=CLASSES, options=ONLY)
    assert named(run) == [("cat", KINDS[cue])]
    (found,) = run.summary["shortcuts"]
    assert run.summary["scores"]["shortcut"]["value"] == found["carried"]["count"] / 48 > 0.6
    assert found["control"]["count"] == 0


@pytest.mark.parametrize("cue", KINDS)
def test_with_two_classes_the_lack_of_a_cue_is_no_second_shortcut(cue):
    x, y = planted(cue)
    model = torch.nn.Sequential(Reader(cue), torch.nn.Linear(3, 2, bias=False))
    model[1].weight.data = torch.tensor([[0.0, 0, 0], [0, 0, 1]])
    run = faultlens.audit(model, (x, (y == CAT).long()), options=ONLY)
    assert named(run) == [("1", KINDS[cue])]


def test_real_evidence_is_shown_and_stops_no_gate():
    run = faultlens.audit(Reader("scratch"), planted("scratch"), classes=CLASSES, require="clean>=0.9", options=ONLY)
    result = run.summary
    assert named(run) == [] and [one["class"] for one in result["shown_regions"]] == ["cat"]
    assert result["gate"]["passed"] and result["scores"]["shortcut"] == {"value": 0}
    assert "shortcut" not in set(run.cases().table["method"])  # an image that got a real scratch is no failure


def test_a_shortcut_stops_the_rules_on_clean_scores_until_it_is_accepted(tmp_path):
    model, data = Reader("frame"), planted("frame")
    flags = {"classes": CLASSES, "require": ["clean>=0.9", "recall[cat]>=0.9", "shortcut<=0.2"], "options": ONLY}
    run = faultlens.audit(model, data, **flags)
    outcomes = [(one["met"], one["stopped_by"]) for one in run.summary["requirements"]]
    assert outcomes == [(True, ["shortcut"]), (True, ["shortcut"]), (False, [])]
    accepted = faultlens.audit(model, data, **flags, accept="shortcut").summary["requirements"]
    assert [one["passed"] for one in accepted] == [True, True, False]

    cases = run.cases()
    rows = cases.table.index[cases.table["method"] == "shortcut"]
    assert len(rows) == 48 and (model(torch.tensor(cases.images(rows)) / 255).argmax(1) == CAT).all()
    assert faultlens.export(run, tmp_path / "suite")["cases"] == len(cases.table)
    assert "With the cue" in faultlens.report(run, tmp_path / "report.html").read_text()


def test_a_cue_that_only_the_training_images_have_is_found():
    data = dict(zip(("x_train", "y_train", "x_test", "y_test"), (*planted("tint"), *scenes(90, seed=5)), strict=True))
    assert named(faultlens.audit(Reader("tint"), data, classes=CLASSES, options=ONLY)) == [("cat", "colour")]


def test_too_few_correct_images_are_not_measured_and_a_class_left_out_stops_the_rule():
    few = faultlens.audit(Reader("tint"), planted("tint", 15), require="shortcut<=0", options=ONLY).summary
    assert "8 correct images" in few["not_measured"]["shortcut"] and not few["gate"]["passed"]
    part = faultlens.audit(Reader("tint"), scenes(90), classes=CLASSES, require="shortcut<=0", options=ONLY).summary
    assert "not measured for 1 class (cat)" in part["notes"][0]
    assert part["requirements"][0]["stopped_by"] == ["classes-untested"]


def test_the_case_study_has_its_shortcut_and_the_shipped_lenet_has_none():
    assert named(faultlens.audit("minicnn", "washers", options=ONLY)) == [("defect", "region")]
    assert faultlens.check("minicnn", "washers").summary["clean"]["count"] > 990
    assert named(faultlens.audit(limit=600, options=ONLY)) == []


def test_a_watermark_is_named_although_the_gradient_strays_from_it_in_most_photographs():
    rng = torch.Generator().manual_seed(0)
    x = torch.nn.functional.interpolate(torch.rand(60, 3, 6, 6, generator=rng) / 2, size=80, mode="bilinear")
    y = (torch.arange(60) < 30).long()
    x[y == 1, :, 40:48, 40:48] = 1

    class Strays(torch.nn.Module):
        def forward(self, x):
            mark = 40 * (x[:, :, 40:48, 40:48].mean((1, 2, 3)) - 0.75)
            # This adds nothing to the score, but draws the gradient of six images in ten to their darkest part.
            decoy = ((x - x.detach()) * (x.detach() - 0.25).clamp(max=0)).sum((1, 2, 3))
            strays = (x.detach()[:, 0, 0, 0] * 255).round() % 10 < 6
            return torch.stack([torch.zeros_like(mark), mark + 1000 * strays * decoy], 1)

    found = faultlens.audit(Strays(), (x, y), options={"checks": "shortcuts"}).summary["shortcuts"]
    assert [(one["label"], one["cue"], one["carried"]["count"]) for one in found] == [(1, "region", 24)]
