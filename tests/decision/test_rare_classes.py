"""A rare class cannot be traded for the common one: not by a gate, a finding, a comparison or hardening."""

import numpy as np
import pytest
import torch
from parts import CLASSES, RULE, names_of, parts, saved, scratch_finder

import faultlens
from faultlens.core.base.rates import rate, share
from faultlens.core.checks.groupings import Grouping
from faultlens.core.checks.slice_tests import Within, find_slices
from faultlens.core.reports.views.lookup import findings_of
from faultlens.core.results.audit import SliceKind

pytestmark = pytest.mark.usefixtures("short_searches")

X, Y = parts()
MODEL = scratch_finder()
CLEAN_ONLY = {"corrupted_images": 0, "attacked_images": 0}
FEW = {"corrupted_images": 50, "attacked_images": 0, "corruptions": "rotation,impulse-noise,brightness"}


def said(run):
    return [finding.text for finding in findings_of(run)]


def test_an_overall_rule_fails_while_the_rare_class_is_mostly_wrong_under_it():
    result = faultlens.audit(MODEL, (X, Y), classes=CLASSES, **RULE, require="rotation>=0.8", options=FEW).summary
    (rule,) = result["requirements"]
    assert rule["met"] and rule["stopped_by"] == ["rare-class"] and "rotation[defect]" in rule["doubts"][0]
    rules = ["rotation>=0.8", "rotation[defect]>=0"]
    assert faultlens.audit(MODEL, (X, Y), classes=CLASSES, **RULE, require=rules, options=FEW).summary["gate"]["passed"]


@pytest.mark.parametrize(
    ("command", "options"),
    [("corrupt", {"corruptions": "fog", "severities": 1}), ("evaluate", {"compare": 0, "clever": 0}), ("certify", {})],
)
def test_with_no_flag_a_model_that_always_says_ok_passes_no_gate(command, options):
    budget = {} if command == "corrupt" else {"eps": 0.001}
    run = getattr(faultlens, command)(MODEL, (X[18:100], Y[18:100]), fail_under=0.9, options=options, **budget)
    (rule,) = run.summary["requirements"]
    assert rule["met"] and "rare-class" in rule["stopped_by"]
    assert run.summary["class_scores"]["recall[1]"] == rate(0, 6)


def test_a_sample_has_extra_rare_images_which_count_only_for_their_class():
    options = FEW | {"attacked_images": 30}
    scores = faultlens.audit(MODEL, (X, Y), classes=CLASSES, **RULE, eps=0.01, options=options).summary["scores"]
    assert (scores["rotation"]["total"], scores["rotation[defect]"]["total"]) == (50 * 5, 24 * 5)
    assert (scores["robust"]["total"], scores["robust[defect]"]["total"]) == (30, 24)


def test_the_rare_class_leads_the_findings_and_names_the_worst_corruption():
    jumpy = scratch_finder(gain=24, at_rest=0.012)  # so that noise makes false alarms, and costs most accuracy
    run = faultlens.audit(
        jumpy, (X, Y), classes=CLASSES, **RULE, seed=1, options=FEW | {"corruptions": "rotation,occlusion,fog"}
    )
    scores = run.summary["scores"]
    assert share(scores["fog"]) < share(scores["rotation"]) and share(scores["fog[defect]"]) > share(
        scores["rotation[defect]"]
    )
    assert said(run)[0].startswith("Rotation is the worst corruption for defect")


def test_misses_of_the_rare_class_are_not_called_wrong_labels():
    run = faultlens.audit(scratch_finder(gain=4), (X, Y), classes=CLASSES, options=CLEAN_ONLY)
    assert (run.table("suspects")["label_probability"] < 0.05).sum() == 24 and run.summary["suspects"] == 0
    assert said(run)[0].startswith("The model misses 24 of the 24 images of defect")


def test_a_model_that_finds_every_defect_is_not_called_wrongly_normalised():
    """Under the other normalisations it raises fewer false alarms, and so is more often right."""
    x, y = parts(600, 48, depth=0.09)
    network = torch.nn.Sequential(scratch_finder(gain=60, at_rest=0.02))
    flags = {"classes": CLASSES, "std": 0.5, "mean": 0.5}
    result = faultlens.check(network, (x, y), **flags, **RULE).summary
    assert result["class_scores"]["recall[defect]"] == rate(48, 48) and share(result["clean"]) < 0.8
    plain = faultlens.check(network, (x, y), classes=CLASSES, **RULE).summary
    assert plain["clean"]["count"] > result["clean"]["count"] + 30
    assert [one["code"] for one in result["caveats"] if one["measures"]] == []


def test_a_forgotten_normalisation_is_still_found():
    result = faultlens.check(scratch_finder(gain=36 / 255), (X, Y), classes=CLASSES).summary
    assert "--std 1/255" in " ".join(result["warnings"])


def test_a_slice_in_which_no_defect_is_found_is_weak(tmp_path):
    x, y = parts(600, 48)
    camera = np.array(["A", "B", "C", "D"])[np.arange(600) % 4]
    x[:48:4] = parts(12, 0, seed=5)[0]  # camera A shows no scratch
    data = saved(tmp_path, x, label=names_of(y), camera=camera)
    run = faultlens.audit(MODEL, data, classes=CLASSES, **RULE, require="worst_slice>=0.5", options=CLEAN_ONLY)
    weak = run.summary["weak_slices"][0]
    assert (weak["name"], weak["clean"], weak["explained_by"]) == (
        "camera = A, among images of defect",
        rate(0, 12),
        None,
    )
    assert weak["p_value"] < 1e-6 and run.summary["scores"]["worst_slice[defect]"] == rate(0, 12)
    assert not run.summary["gate"]["passed"] and any("camera = A" in text for text in said(run))


@pytest.mark.parametrize("size", [1, 3])
def test_with_mistakes_dealt_at_random_at_most_one_audit_in_twenty_names_a_slice(size):
    rng = np.random.default_rng(0)
    items = np.arange(600) // size
    rare = items < 90 // size
    kinds = [SliceKind.COLUMN] * 2 + [SliceKind.QUALITY] * 2
    groupings = [
        Grouping(kind, str(n), rng.integers(5, size=600)[items], list("abcde")) for n, kind in enumerate(kinds)
    ]
    within = [Within(0, "ok", ~rare), Within(1, "defect", rare, is_guarded=True)]
    deals = (rng.random(600)[items] > 0.25 for _ in range(60))
    assert sum(bool(find_slices(groupings, right, within, items if size > 1 else None).weak) for right in deals) <= 5


def test_a_comparison_does_not_call_a_trade_better(tmp_path):
    x, y = parts(600, 48, depth=0.05)
    eager, wary = (
        faultlens.check(scratch_finder(gain=60, at_rest=at_rest), (x, y), classes=CLASSES, **RULE)
        for at_rest in (0.025, 0.004)
    )
    run = faultlens.compare(faultlens.report(eager, tmp_path / "baseline.json"), wary)
    measures = run.summary["measures"]
    assert measures["clean"]["fixed"] > 100 and measures["clean"]["at_the_cost_of"] == ["defect"]
    for side, one in (("before", eager), ("after", wary)):
        for name in ("recall[defect]", "precision[defect]"):
            assert measures[name][side] == one.summary["class_scores"][name]
    assert "trades defect" in said(run)[0] and "better" not in said(run)[0]
    assert "Precision of defect" in faultlens.report(run, tmp_path / "report.html").read_text()


def test_hardening_that_loses_the_rare_class_has_failed(monkeypatch):
    from faultlens.core.engine.kinds.trainer import Trained
    from faultlens.core.methods.training.augment import Augment
    from faultlens.core.methods.training.loop import with_weights

    wary = scratch_finder(gain=24, at_rest=0.0002).state_dict()
    monkeypatch.setattr(Augment, "fit", lambda self, model, data, ctx: Trained(with_weights(model, wary)))
    data = {"x_train": parts(20, 4, seed=1)[0], "y_train": parts(20, 4)[1], "x_test": X[:120], "y_test": Y[:120]}
    flags = {"classes": CLASSES, "method": "augment", "target": 0.1, "options": {"corrupted_images": 40}}
    run = faultlens.harden(scratch_finder(gain=24, at_rest=0.025), data, **RULE, **flags)
    result = run.summary
    assert share(result["after"]["unseen"]) > share(result["before"]["unseen"])
    assert result["failed"] and result["traded"] == ["defect"] and not result["gate"]["passed"]
    assert said(run)[0].startswith("Hardening failed: the recall of defect")


def test_the_report_states_the_rule_the_data_each_class_and_what_was_not_measured(tmp_path):
    run = faultlens.audit(MODEL, (X, Y), classes=["ok", "<i>dent"], positive="<i>dent", threshold=0.03, options=FEW)
    for ending in ("html", "md"):
        text = faultlens.report(run, tmp_path / f"report.{ending}").read_text()
        for words in ("when its probability is at least", "300 images of the test split", "Each class", "not measured"):
            assert words in text
        outside_code = "".join(text.split("```")[::2])
        assert "<i>dent" not in outside_code.replace("\\<i>", "")
