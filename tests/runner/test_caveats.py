"""A warning says which figures it bears on, stops their rules, and can be accepted by its code."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from helpers import Around, linear_problem, save_model_file

import faultlens
from faultlens.core.reports.text.requirements import rule_outcomes

NETWORK, X, Y = linear_problem(count=120)
SHIFTED = Around(NETWORK, after=lambda z: z.roll(1, 1))  # its classes are in another order than the labels
CLEAN_ONLY = {"corrupted_images": 0, "attacked_images": 0}
BARE = {"curve": False, "compare": 0, "clever": 0}
MAKERS = {
    "check": (faultlens.check, {}),
    "audit": (faultlens.audit, CLEAN_ONLY),
    "evaluate": (faultlens.evaluate, BARE),
    "corrupt": (faultlens.corrupt, {"corruptions": "fog", "severities": 1}),
    "certify": (faultlens.certify, {"curve": False}),
}


def stopped_by(run):
    return [code for rule in run.summary["requirements"] for code in rule["stopped_by"]]


def against(baseline, **flags):
    return faultlens.audit(NETWORK, (X, Y), baseline=baseline, require="regressed<=0", options=CLEAN_ONLY, **flags)


def test_a_caveat_is_a_warning_and_a_doubt_and_names_its_measures():
    found = faultlens.audit(SHIFTED, (X, Y), require="clean>=0", options=CLEAN_ONLY).summary
    (caveat,) = found["caveats"]
    assert (caveat["code"], caveat["accepted"]) == ("wiring", False) and set(found["scores"]) <= set(caveat["measures"])
    assert [caveat["text"]] == found["warnings"] == found["gate"]["doubts"] == found["doubts"]["worst_class"]


@pytest.mark.parametrize("name", ["evaluate", "corrupt", "certify"])
def test_fail_under_is_a_rule_of_the_one_gate(name):
    call, options = MAKERS[name]
    for accept, passed in ((None, False), ("skipped-images", False), (["skipped-images", "wiring"], True)):
        found = call(SHIFTED, (X, Y), eps=0.001, fail_under=0, accept=accept, options=options).summary
        (rule,) = found["requirements"]
        assert rule["rule"] == f"{found['gate']['measure']}>=0" and rule["met"]
        assert rule["passed"] == found["gate"]["passed"] == passed == (found["gate"]["doubts"] == [])


def test_a_target_is_met_by_exactly_its_share_although_the_float_is_larger():
    labels = torch.cat([Y[:5], (Y[5:6] + 1) % 3])
    assert faultlens.evaluate(NETWORK, (X[:6], labels), eps=0, fail_under=5 / 6, options=BARE).summary["gate"]["passed"]


def test_a_caveat_about_attacks_stops_no_other_rule():
    rounding = Around(NETWORK, lambda x: (x * 255).round() / 255)
    found = faultlens.audit(rounding, (X, Y), require="clean>=1", options=CLEAN_ONLY).summary
    assert [one["code"] for one in found["caveats"]] == ["no-gradients"] and found["gate"]["passed"]


@pytest.mark.slow
def test_an_accepted_caveat_is_named_in_the_terminal_and_in_every_report(tmp_path, cli):
    np.savez(tmp_path / "data.npz", x=X.numpy(), y=((Y + 1) % 3).numpy())
    model = save_model_file(tmp_path, NETWORK)
    words = ["audit", "--model", model["model"], "--weights", model["weights"], "--trust-code", "--require", "clean>=0"]
    words += ["--data", tmp_path / "data.npz", "--set", "corrupted_images=0", "--set", "attacked_images=0"]
    stopped = cli(*words)
    assert stopped.status == 1 and "give --accept wiring" in " ".join(stopped.out.split())
    (tmp_path / "flags.toml").write_text('accept = ["wiring"]\n')
    for more in (["--config", tmp_path / "flags.toml"], ["--accept", "baseline", "--accept", "Wiring"]):
        done = cli(*words, *more)
        assert done.status == 0 and "passes only with --accept wiring" in " ".join(done.out.split())
    run = faultlens.runs()[0]
    assert run.summary["caveats"][0]["accepted"] and run.summary["doubts"]["clean"] == []
    for ending in ("html", "md", "xml"):
        text = faultlens.report(run, tmp_path / f"report.{ending}").read_text().replace("\\", "")
        assert "was accepted, with --accept wiring" in text and "passes only with --accept wiring" in text


def test_accepting_a_caveat_does_not_pass_a_rule_that_is_not_met():
    run = faultlens.audit(SHIFTED, (X, Y), require="clean>=0.5", accept="wiring", options=CLEAN_ONLY)
    assert not run.summary["gate"]["passed"]


def test_a_sample_that_lacks_a_class_passes_no_rule_on_the_worst_one():
    labels = Y.clone()
    labels[Y == 2] = 1
    labels[int((Y == 0).nonzero()[0])] = 2  # the one image of class 2, which the model gets wrong
    rules = {"require": "worst_class>=0.01, clean>=0.3", "options": CLEAN_ONLY}
    whole, sampled = (faultlens.audit(NETWORK, (X, labels), limit=limit, **rules) for limit in (None, 20))
    assert not whole.summary["requirements"][0]["met"] and sampled.summary["requirements"][0]["met"]
    assert [one["stopped_by"] for one in sampled.summary["requirements"]] == [["classes-left-out"], []]


def test_an_unknown_code_is_refused_before_any_work(cli):
    done = cli("audit", "--require", "clean>=0", "--accept", "wireing")
    assert done.status == 2 and "wiring" in done.err and faultlens.runs() == []


@pytest.mark.parametrize("name", MAKERS)
def test_a_baseline_from_any_study_remembers_that_its_model_was_wrongly_wired(name, tmp_path):
    call, options = MAKERS[name]
    earlier = call(SHIFTED, (X, Y), eps=0.001, options=options)
    for baseline in (earlier, faultlens.report(earlier, tmp_path / "baseline.json")):
        run = against(baseline)
        assert stopped_by(run) == ["baseline"] and "labels look permuted" in run.summary["gate"]["doubts"][0]
    assert against(earlier, accept="baseline").summary["gate"]["passed"]
    assert against(call(NETWORK, (X, Y), eps=0.001, options=options)).summary["gate"]["passed"]


def test_nothing_regresses_from_a_baseline_that_guesses_so_it_passes_no_rule():
    guessing = faultlens.check(Around(NETWORK, torch.zeros_like), (X, Y))
    assert "near-chance" in [one["code"] for one in guessing.summary["caveats"]]
    run = faultlens.audit(NETWORK, (X, Y), baseline=guessing, require="regressed<=0, clean>=1", options=CLEAN_ONLY)
    assert [one["passed"] for one in run.summary["requirements"]] == [False, True]


def test_a_run_that_was_stored_without_caveats_is_doubted_by_its_warnings():
    earlier = faultlens.check(SHIFTED, (X, Y))
    stored = json.loads((earlier.folder / "summary.json").read_text())
    del stored["caveats"]
    (earlier.folder / "summary.json").write_text(json.dumps(stored))
    assert stopped_by(against(earlier)) == ["baseline"]


def test_a_gate_that_was_stored_without_its_rule_is_shown_as_one():
    robust = {"count": 9, "total": 10, "low": 0.596, "high": 0.982}
    gate = {"measure": "robust", "target": 0.5, "passed": False, "doubts": ["It has no gradients."]}
    (outcome,) = rule_outcomes({"robust": robust, "gate": gate})
    assert outcome == (
        "robust>=0.5",
        False,
        "90.0% (9 of 10) meets 50%. But it cannot be relied on. It has no gradients.",
    )


def test_the_cases_of_one_image_count_as_one_in_the_interval_and_the_comparison(tmp_path):
    with torch.no_grad():
        barely = (NETWORK(X).topk(2).values @ torch.tensor([1.0, -1.0])).argmin()[None]
    faultlens.export(faultlens.corrupt(NETWORK, (X[barely], Y[barely])), tmp_path / "suite")
    favouring = Around(NETWORK, after=lambda z: z + 100 * torch.eye(3)[Y[barely]])
    first, second = (faultlens.evaluate(model, suite=tmp_path / "suite") for model in (NETWORK, favouring))
    for baseline in (first, faultlens.report(first, tmp_path / "baseline.json")):
        change = faultlens.compare(baseline, second).summary["measures"]["replayed"]
        assert change["fixed"] >= 7 and change["p_value"] == 1 and change["after"] == second.summary["replayed"]
    assert second.summary["replayed"]["low"] < 0.3  # one success of one has 0.21, and seven of seven 0.65


def test_each_junit_test_has_a_time_and_together_they_have_the_runs(tmp_path):
    run = faultlens.audit(NETWORK, (X, Y), require="clean>=0, worst_class>=0", options=CLEAN_ONLY)
    suites = ElementTree.parse(faultlens.report(run, tmp_path / "report.xml")).getroot()
    times = [float(case.attrib["time"]) for case in suites.iter("testcase")]
    assert len(times) == 2 and sum(times) == pytest.approx(float(suites.attrib["time"]), abs=0.002)
