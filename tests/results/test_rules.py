import json
import shlex

import pytest
from helpers import Around, save_folder, warned
from two_models import QUICK, audited, planted, reader

import faultlens
from faultlens.core.base.rates import rate
from faultlens.core.reports.text.command import repeat_command
from faultlens.core.reports.text.requirements import rule_outcomes
from faultlens.core.results.measures import known_measures
from faultlens.core.results.requirements import Figure, judge
from faultlens.core.results.rules import parse_rules

X, Y = planted()  # 94 are right for the first model, and 90 for the second


def passed(run):
    return {one["rule"]: one["passed"] for one in run.summary["requirements"]}


def why(rule, count, total):
    (parsed,) = parse_rules([rule], known_measures([]))
    return rule_outcomes({"requirements": [judge(parsed, Figure.of(rate(count, total)))]})[0].why


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--require", "claen>=0.9"], "Did you mean 'clean'"),
        (["--require", "clean>=90"], "For 90%, give 0.9"),
        (["--require", "clean"], "put it in quotes"),
        (["--require", ""], "is not a rule"),
        (["--set", "require="], "is not a rule"),
        (["--require", "clean>0.9"], "takes >= or <="),
        (["--require", "clean=>0.9"], "takes >= or <="),
        (["--require", "clean>=0,9"], "a share from 0 to 1"),
        (["--require", "clean>=nan"], "a share from 0 to 1"),
        (["--require", "clean>=-0.5"], "a share from 0 to 1"),
        (["--require", "clean>=0.9 robust>=0.5"], "a share from 0 to 1"),
        (["--require", "regressed<=0.05"], "a whole number"),
        (["--baseline", ""], "Give the baseline"),
        (["--baseline", "nothing.json"], "no baseline file"),
        (["--baseline", "abc123"], "no run"),
    ],
)
def test_a_wrong_rule_is_refused_before_the_model_is_loaded(cli, flags, cause):
    result = cli("audit", "--model", "lenet6", *flags)
    assert result.status == 2 and cause in result.err and faultlens.runs() == []


def test_rules_are_judged_on_the_count_and_one_that_was_not_measured_fails():
    wanted = {"clean>=0.9": True, "Clean ≥ 90%": True, "clean>=0.901": False, "worst-class>=0.9": True}
    wanted |= dict.fromkeys(("robust>=0", "replayed>=0", "gaussian_noise>=0", "regressed<=100"), False)
    run = audited(1, (X, Y), require=list(wanted))
    assert passed(run) == wanted and run.summary["gate"] == {"passed": False, "doubts": []}
    assert all(one["not_measured"] for one in run.summary["requirements"][4:])
    assert warned(audited(1, (X, Y), require="clean<=0.95,clean>=0.5"), "clean<=0.95 is met by worse models")


def test_a_close_call_says_so_and_what_would_settle_it():
    assert why("clean>=0.9", 92, 100).endswith("interval is 85.0–95.9%, and about 770 more images would settle it.")
    assert "no number of images" in why("clean>=0.9", 90, 100)
    assert why("clean>=0.8", 92, 100) == "92.0% (92 of 100) meets 80%."
    assert why("clean>=0.9", 8996, 10_000).startswith("89.96% (8,996 of 10,000) is below 90%.")


def test_the_doubts_of_other_gates_fail_rules_too(tmp_path):
    folder = save_folder(tmp_path / "images", X, Y)
    for number in range(5):
        (folder / "0" / f"broken{number}.png").write_bytes(b"no image")
    run = audited(0, folder, require="clean>=0.5")
    assert not run.summary["gate"]["passed"] and "5 of the 105 images were skipped" in run.summary["gate"]["doubts"][0]
    assert audited(0, folder, {"max_skipped": 0.05}, require="clean>=0.5").summary["gate"]["passed"]
    with pytest.raises(faultlens.UserError, match="no accuracy for --require"):
        audited(0, X, require="clean>=0.5")
    blind = Around(reader(0), before=lambda x: x.detach())
    run = faultlens.audit(blind, (X, Y), require=["clean>=0.5", "robust>=0"], options={"corrupted_images": 0})
    assert passed(run) == {"clean>=0.5": True, "robust>=0": False}


@pytest.mark.slow
def test_a_baseline_file_gates_where_there_is_no_workspace(tmp_path):
    some = {"corrupted_images": 20, "corruptions": "contrast", "attacked_images": 4}
    accepted = audited(0, (X, Y), some)
    file = faultlens.report(accepted, tmp_path / "baseline.json")
    rules = ["regressed<=8", "regressed<=7"]
    run = audited(1, (X, Y), some, baseline=file, require=rules, workspace=tmp_path / "another machine")
    assert list(passed(run).values()) == [True, False] and len(run.pictures("regressed_clean")) == 8
    measures = run.summary["comparison"]["measures"]
    assert list(measures) == ["clean", "corrupted", "contrast", "robust"]
    assert measures == faultlens.compare(accepted, run).summary["measures"]
    assert measures == faultlens.compare(file, run).summary["measures"]

    before = len(faultlens.runs())
    for flags, cause in (({"limit": 50}, "images differ"), ({"eps": 0.01}, "budgets"), ({"seed": 1}, "draws")):
        with pytest.raises(faultlens.UserError, match=cause):
            audited(1, (X, Y), some, baseline=accepted, **flags)
    assert len(faultlens.runs()) == before


def test_a_baseline_that_is_damaged_newer_or_in_doubt_passes_nothing(tmp_path):
    file = faultlens.report(audited(0, (X, Y)), tmp_path / "baseline.json")
    whole = file.read_text()
    record = json.loads(whole)
    for text, cause in (
        (whole[:-40], "damaged"),
        ("[]", "not a baseline"),
        (json.dumps(record | {"format": 99}), "Upgrade"),
        (json.dumps(record | {"results": {"clean": record["results"]["clean"][1:]}}), "99 entries for 100"),
        (json.dumps(record | {"results": {"clean": ["2"] * 100}}), "damaged"),
        (json.dumps(record | {"results": {}, "predictions": None}), "damaged"),
        (json.dumps({key: value for key, value in record.items() if key != "images"}), "damaged"),
    ):
        file.write_text(text)
        with pytest.raises(faultlens.UserError, match=cause):
            audited(1, (X, Y), baseline=file)
    for changed in ({"doubts": {"clean": ["Wrongly wired."]}}, {"results": {"clean": [""] * 50 + ["1"] * 50}}):
        file.write_text(json.dumps(record | changed))
        assert audited(1, (X, Y), baseline=file, require="regressed<=100").summary["gate"]["doubts"]


@pytest.mark.slow
def test_the_exit_status_follows_the_rules_and_the_shown_command_repeats_them(cli):
    quick = [word for name, value in QUICK.items() for word in ("--set", f"{name}={value}")]
    words = ["audit", "--limit", 20, *quick, "--require", "clean>=0.5"]
    first = cli(*words, "--json")
    failed = cli(*words, "--require", "robust>=0.1", "--baseline", first.json["run"])
    assert (first.status, failed.status) == (0, 1) and "FAIL  robust>=0.1  Not measured." in failed.out
    run = faultlens.runs()[0]
    assert cli(*shlex.split(repeat_command(run.request, faultlens.methods()))[1:]).status == 1
    assert faultlens.runs()[0].request == run.request


def test_a_suite_that_has_grown_is_left_out_and_the_rest_is_still_compared(tmp_path):
    for name, count in (("small", 25), ("grown", 30)):
        made = faultlens.generate(reader(1), (X[20:count], Y[20:count]), method="fgsm", eps=0.4)
        faultlens.export(made, tmp_path / name)
    file = faultlens.report(audited(0, (X, Y), suite=tmp_path / "small"), tmp_path / "baseline.json")
    same, grown = (audited(1, (X, Y), suite=tmp_path / name, baseline=file) for name in ("small", "grown"))
    assert (
        same.summary["comparison"]["measures"]["replayed"]["regressed"] == len(same.pictures("regressed_replayed")) == 5
    )
    assert list(grown.summary["comparison"]["measures"]) == ["clean"] and warned(grown, "only this run has 5 of its 10")
