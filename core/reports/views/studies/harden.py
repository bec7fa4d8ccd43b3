"""What is said of a run of `harden`."""

from collections.abc import Iterable, Iterator
from typing import NotRequired, TypedDict

from faultlens.core.base.norms import ThreatRecord, threat_text
from faultlens.core.base.rates import clearly_above, share
from faultlens.core.base.results import Accuracies, Gate, Metrics
from faultlens.core.reports.markup import blocks
from faultlens.core.reports.text.facts import before_and_after_lines
from faultlens.core.reports.text.findings import Finding, gate_findings
from faultlens.core.reports.text.sentences import percent
from faultlens.core.reports.text.titles import traits_of
from faultlens.core.reports.views.study_view import Drawers, StudyView

_NEAR_ZERO = 0.1


class Stopped(TypedDict):
    reason: str
    why: str


class HardenResult(TypedDict):
    before: Accuracies
    after: Accuracies
    weights: str
    threat: ThreatRecord
    defence: Metrics
    train_images: int
    held_out: bool  # the data has no training split, so a part of it was trained on
    trained_on_cases: NotRequired[int]
    rounds: NotRequired[int]
    stopped: NotRequired[Stopped]
    gate: NotRequired[Gate]


class HardenView(StudyView[HardenResult]):
    files = ("model.json",)

    @staticmethod
    def cases_stored(result: HardenResult) -> int:
        return result["before"]["replayed"]["total"]

    def title(self) -> str:
        trainer = traits_of(self.run.request.options["method"])
        return f"{trainer.get('result_title', 'Hardened')} {self.model_name}"

    def findings(self) -> Iterator[Finding]:
        result = self.result
        after = result["after"]
        yield Finding(
            f"Under a fresh attack within {threat_text(**result['threat'])}, accuracy went {self._change('fresh')}. "
            f"Clean accuracy went {self._change('clean')}."
        )
        if clearly_above(after["replayed"], after["fresh"]) and (share(after["fresh"]) or 0) < _NEAR_ZERO:
            yield Finding(
                f"The model now passes {percent(after['replayed'])} of the old failures, yet a new attack breaks it "
                "almost as before. Passing stored tests is not robustness."
            )
        if result["held_out"]:
            yield Finding(
                f"The data has no training split, so the model trained on {result['train_images']:,} of its images. "
                f"These figures are from {after['clean']['total']:,} others."
            )
        if "stopped" in result:
            yield Finding(f"The loop stopped after round {result['rounds']}. {result['stopped']['why']}")
        if gate := result.get("gate"):
            yield from gate_findings(gate, after[gate["measure"]])

    def tiles(self) -> str:
        return blocks.before_and_after(self.result["before"], self.result["after"])

    def metrics(self) -> Metrics:
        return self.result["defence"]

    def text_blocks(self) -> Iterator[list[str]]:
        yield before_and_after_lines(self.result["before"], self.result["after"])

    def drawers(self) -> Drawers:
        from faultlens.core.reports.charts import training_charts

        drawers = {
            "accuracies": training_charts.accuracies,
            "rounds": training_charts.rounds,
            "epochs": training_charts.epochs,
            "training": training_charts.training,
        }
        if "rounds" in self.run.table_names():
            del drawers["epochs"]  # they start again in every round
        return drawers

    def report_failures(self) -> Iterable[str]:
        from faultlens.core.reports.markup import failures

        note = "The answers below are the original model's. Replayed is the share of these that the new one gets right."
        return failures.section(self.run, "Failures before hardening", note, commonest=False)

    def _change(self, measure: str) -> str:
        return f"from {percent(self.result['before'][measure])} to {percent(self.result['after'][measure])}"


VIEW = HardenView
