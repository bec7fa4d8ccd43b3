import json

import pytest
from helpers import small_problem

import faultlens
from faultlens.core.engine import Context
from faultlens.core.methods.corruptions.sets import BUILT_IN
from faultlens.core.results.migrations import CORRUPTIONS_WITHOUT_DRAWS
from faultlens.core.service import progress_bars

NETWORK, X, Y = small_problem(count=400)
WRONG = Y.masked_fill(Y == 0, 1)


def test_findings_are_shown_and_stored_before_the_slow_checks_begin(capsys, monkeypatch, short_searches):
    monkeypatch.setattr(progress_bars, "_MOMENT", 0)
    seen = []

    def at_the_attacks(done, stage):
        if "Adversarial" in stage and not seen:
            seen.extend([faultlens.runs()[0].state.findings, capsys.readouterr().err])

    options = {"corruptions": "fog", "attacked_images": 5}
    run = faultlens.audit(NETWORK, (X, WRONG), options=options, progress=True, on_progress=at_the_attacks)
    stored, printed = seen
    assert stored and set(stored) <= {finding["sentence"] for finding in run.summary["findings"]}
    assert all(f"Found: {sentence}" in printed for sentence in stored)
    assert f"So far: The model classifies {run.summary['scores']['clean']['count']} of 400" in printed


def test_large_samples_are_ten_times_the_usual_unless_a_size_is_given():
    options = {"checks": "corruptions", "corruptions": "darkness"}
    sampled = [
        faultlens.audit(NETWORK, (X.repeat(8, 1, 1, 1), Y.repeat(8)), options=options | more).summary["sampled"]
        for more in ({}, {"samples": "large"}, {"samples": "large", "corrupted_images": 7})
    ]
    assert [one["corrupted"] for one in sampled] == [300, 3000, 7]


def test_a_baseline_of_earlier_draws_still_gates_and_its_random_corruptions_are_not_compared(tmp_path):
    options = {"checks": "corruptions", "corruptions": "gaussian-noise,jpeg"}
    path = tmp_path / "baseline.json"
    faultlens.report(faultlens.audit(NETWORK, (X, Y), options=options), path)

    def against_it():
        return faultlens.audit(NETWORK, (X, Y), options=options, baseline=path, require="regressed<=0").summary

    assert against_it()["comparison"]["measures"]["corrupted"]["regressed"] == 0
    record = json.loads(path.read_text())
    del record["draws"]
    path.write_text(json.dumps(record))
    result = against_it()
    assert result["gate"]["passed"] and list(result["comparison"]["measures"]) == ["clean", "jpeg"]
    faultlens.report("last", tmp_path / "report.html")
    assert "An earlier release made the baseline" in result["comparison"]["not_compared"]["corrupted"]


@pytest.mark.parametrize("corruption", BUILT_IN, ids=lambda one: one.name)
def test_just_the_corruptions_listed_as_having_no_draws_have_none(corruption):
    first, second = (corruption.render(X, 3, Context(seed=seed)) for seed in range(2))
    assert first.equal(second) == (corruption.name in CORRUPTIONS_WITHOUT_DRAWS)
