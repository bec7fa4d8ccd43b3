"""`corrupt`, on a model whose every answer can be worked out: it says whether an image is brighter than a level."""

import numpy as np
import pytest
import torch
from helpers import Around, linear_network, samples_of, small_network, small_problem, warned, wrap

import faultlens
from faultlens.core.base.errors import Cancelled, UserError
from faultlens.core.engine.judge import variants
from faultlens.core.engine.runtime import checkpoints
from faultlens.core.engine.runtime.context import Context
from faultlens.core.methods.corruptions.sets import BUILT_IN
from faultlens.core.reports.views.lookup import findings_of, view_of
from faultlens.core.store.reviews import Reviews

# Class 1 above 0.33, which the five darknesses take the first three greys below at severity 1, 3 and 4.
BRIGHTER = linear_network([[0] * 16, [1] * 16], [16 * 0.33, 0])
GREYS = torch.tensor([100, 160, 255, 20, 60]).view(-1, 1, 1, 1).expand(-1, 1, 4, 4) / 255
LABELS = torch.tensor([1, 1, 1, 0, 1])  # the last is wrong from the start
DARK = {"corruptions": "darkness"}
FEW = {"corruptions": "gaussian-noise,motion-blur,occlusion"}


def counts(rates):
    return [(one["count"], one["total"]) for one in rates]


def pixels_by_case(run):
    cases = run.cases()
    return {name: cases.images([row]).tobytes() for row, name in enumerate(cases.table["case"])}


def test_rates_and_the_mildest_failures_are_those_worked_out():
    run = faultlens.corrupt(BRIGHTER, (GREYS, LABELS), options=DARK)
    result = run.summary
    assert counts(result["by_corruption"]["darkness"]) == [(3, 5), (3, 5), (2, 5), (1, 5), (1, 5)]
    assert counts([result["clean"], result["corrupted"]]) == [(4, 5), (10, 25)]
    table = run.cases().table
    assert list(zip(table["corruption"], table["severity"], strict=True)) == [("darkness", s) for s in (1, 3, 4)]
    assert run.cases().images([0, 1, 2])[:, 0, 0, 0].tolist() == [80, 72, 76]
    assert run.table("variants")["darkness/3"].tolist() == [False, False, True, True, False]


def test_a_class_with_no_right_image_is_not_drawn_as_weak_to_changes():
    run = faultlens.corrupt(BRIGHTER, (GREYS[:3], torch.tensor([1, 1, 0])), options=DARK)
    (chart,) = view_of(run).charts(["corrupted_by_class"])
    assert list(chart.marks) == ["class_1"] and "untouched: 1 of 2 classes" in chart.note


def test_severities_that_were_not_tried_keep_their_places():
    run = faultlens.corrupt(BRIGHTER, (GREYS, LABELS), options=DARK | {"severities": "5,2"})
    assert counts(run.summary["by_corruption"]["darkness"]) == [(0, 0), (3, 5), (0, 0), (0, 0), (1, 5)]
    assert run.cases().table["severity"].tolist() == [2, 5, 5]


def test_two_models_meet_the_same_images_whatever_the_batch_size():
    network, x, y = small_problem()

    def images_shown(network, batch_size):
        seen = []
        model = wrap(network, x.shape[1:], 3)
        model.network.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs[0]))
        variants.judge_variants(model, samples_of(x, y), BUILT_IN, [1, 4], Context(batch_size=batch_size))
        return sorted(image.numpy().tobytes() for image in seen)

    first = images_shown(network, 7)
    assert len(first) == 40 * 29 and first == images_shown(small_network(seed=1), 40)


def test_a_model_without_gradients_gives_the_same_figures_and_no_warning_of_them():
    network, x, y = small_problem()
    plain = faultlens.corrupt(network, (x, y), options=FEW)
    blind = faultlens.corrupt(Around(network, before=torch.detach), (x, y), options=FEW, batch_size=9)
    assert blind.summary["by_corruption"] == plain.summary["by_corruption"] and not warned(blind, "gradient")
    assert pixels_by_case(blind) == pixels_by_case(plain) != {}


def test_its_cases_are_reviewed_selected_exported_and_replayed(tmp_path):
    network, x, y = small_problem()
    run = faultlens.corrupt(network, (x, y), options=FEW)
    stored = run.summary["cases"]
    Reviews(run).give("ann", [run.cases().table["case"][0]], "invalid")
    picks = faultlens.select(run, count=4)
    assert len(picks.cases()) == 4 and set(picks.cases().table["severity"]) <= {1, 2, 3, 4, 5}
    faultlens.export(run, tmp_path / "suite")
    assert ",corruption,severity" in (tmp_path / "suite" / "cases.csv").read_text().splitlines()[0]
    assert counts([faultlens.evaluate(network, suite=tmp_path / "suite").summary["replayed"]]) == [(0, stored - 1)]
    report = faultlens.report(run, tmp_path / "report.html").read_text()
    for words in ("Accuracy by corruption and severity", "Severity 5", "The weakest classes", "1 judged not valid"):
        assert words in report


def test_the_gate_goes_by_the_count_and_fails_when_time_ran_out(cli):
    for target, passed in ((0.4, True), (0.41, False)):
        run = faultlens.corrupt(BRIGHTER, (GREYS, LABELS), options=DARK, fail_under=target)
        assert run.summary["gate"]["passed"] is passed
    cut = cli("corrupt", "--seconds", 0.01, "--fail-under", 0.1, "--set", "corruptions=fog", "--json")
    assert cut.status == 1 and "Time ran out" in cut.json["gate"]["doubts"][0]
    assert cut.json["untested"] > 0 and cut.json["corrupted"]["total"] == 5 * cut.json["clean"]["total"] > 0


def test_without_labels_it_says_how_often_the_answer_is_kept():
    run = faultlens.corrupt(BRIGHTER, GREYS, options=DARK)
    assert counts([run.summary["corrupted"]]) == [(15, 25)]
    assert findings_of(run)[0].text == "Under Darkness, the model keeps its prediction 60.0% of the time."


def test_a_stopped_run_goes_on_to_the_same_result(cli, monkeypatch):
    monkeypatch.setattr(checkpoints, "SHORTEST_GAP", 0)
    monkeypatch.setattr(checkpoints, "LONGEST_GAP", 0)
    flags = {"limit": 40, "batch_size": 30, "options": FEW}
    whole = faultlens.corrupt(**flags)
    judge_batch = variants._judge_batch
    batches = []

    def stopping(*arguments):
        judge_batch(*arguments)
        batches.append(1)
        if len(batches) == 3:
            raise Cancelled

    monkeypatch.setattr(variants, "_judge_batch", stopping)
    stopped = faultlens.corrupt(**flags)
    assert cli("runs", "resume", stopped.id).status == 0 and len(batches) == 5
    assert all(stopped.summary[key] == whole.summary[key] for key in ("corrupted", "by_corruption", "cases"))
    assert pixels_by_case(stopped) == pixels_by_case(whole)


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("corruptions=fogg", "Did you mean .?fog"),
        ("severities=0", "severities must be at least 1"),
        ("severities=1,6", "severities must be at most 5"),
        ("severities=2.5", "severities must be a whole number"),
    ],
)
def test_bad_options_are_refused_before_any_run(option, words):
    with pytest.raises(UserError, match=words):
        faultlens.corrupt(options=dict([option.split("=")]))
    assert faultlens.runs() == []


def test_a_plug_in_is_used_only_when_named_and_may_not_give_nan(own_registry):
    @faultlens.register
    class Fade(faultlens.Corruption):
        """Fades to a grey."""

        name = "fade"
        grey: float = faultlens.option(0.0, help="Where it ends.")

        def apply(self, x, severity, ctx):
            return torch.full_like(x, self.grey if self.grey >= 0 else np.nan)

    assert "fade" not in faultlens.corrupt(BRIGHTER, (GREYS, LABELS)).summary["by_corruption"]
    run = faultlens.corrupt(BRIGHTER, (GREYS, LABELS), options={"corruptions": "fade", "grey": 1})
    assert counts(run.summary["by_corruption"]["fade"]) == [(4, 5)] * 5
    with pytest.raises(UserError, match="fade gave NaN"):
        faultlens.corrupt(BRIGHTER, (GREYS, LABELS), options={"corruptions": "fade", "grey": -1})
