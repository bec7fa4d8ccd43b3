"""What is said of a run of `corrupt`."""

from collections.abc import Iterator
from functools import partial

from faultlens.core.base import Rate
from faultlens.core.base.caveats import base_name
from faultlens.core.base.phrases import percent, plural
from faultlens.core.base.titles import method_title
from faultlens.core.reports.markup import blocks
from faultlens.core.reports.text.after_review import cases_sentence, dismissed_text
from faultlens.core.reports.text.corruptions import severity_lines, worst_finding
from faultlens.core.reports.text.facts import Fact, count_facts, rate_facts
from faultlens.core.reports.text.findings import Finding
from faultlens.core.reports.views.study_view import Drawers, StudyView
from faultlens.core.results.audit_findings import of_corruptions_by_class
from faultlens.core.results.studies import CorruptResult

_STORED = "The mildest failure of each image under each corruption."


class CorruptView(StudyView[CorruptResult]):
    has_own_failures = True
    is_pool = True
    charts_lead = True

    def title(self) -> str:
        return f"Corruptions on {self.model_name}, {self.run.request.split} images"

    def findings(self) -> Iterator[Finding]:
        result = self.result
        yield self._headline()
        yield from self.class_findings()
        if (guarded := self.summary.get("guarded")) and "class_scores" in self.summary:
            scores = self.summary["class_scores"]
            on_clean = {name: value for name, value in scores.items() if base_name(name) == "recall"}
            found = of_corruptions_by_class(scores, on_clean, list(result["by_corruption"]), guarded)
            yield from (Finding(one.sentence) for one in found)
        else:
            yield from worst_finding(result["by_corruption"], result["clean"] if self.labelled else _ALL)
        if self.tally:
            yield Finding(
                f"{cases_sentence(self.tally)} The accuracies are as found, since not every variant is a case."
            )

    def tiles(self) -> str:
        result = self.result
        if tally := self.tally:
            ruled_out = f"Ruled out: {dismissed_text(tally) or 'none'}."
            cases = blocks.found_and_reviewed("Failing cases", f"{tally.stored:,}", f"{tally.failures:,}", ruled_out)
        else:
            cases = blocks.tile("Cases stored", f"{result['cases']:,}", explanation=_STORED)
        changed = "corrupted" if self.labelled else "kept"
        return blocks.rate_tiles({"clean": result["clean"], changed: result["corrupted"]}, cases)

    def text_blocks(self) -> Iterator[list[str]]:
        yield severity_lines(self.result["by_corruption"], self.result["severities"])

    def facts(self) -> Iterator[Fact]:
        result = self.result
        if self.labelled:
            yield from rate_facts({"Clean accuracy": result["clean"], "Under corruptions": result["corrupted"]})
        else:
            yield from rate_facts({"Prediction kept": result["corrupted"]})
        yield from count_facts({"Cases stored": result["cases"], "Untested": result["untested"]})

    def drawers(self) -> Drawers:
        from faultlens.core.reports.charts import corruption_charts

        return {
            "by_severity": partial(corruption_charts.heatmap, labelled=self.labelled),
            "corrupted_by_class": corruption_charts.by_class,
        }

    def report_opening(self) -> Iterator[str]:
        from faultlens.core.reports.markup import ladders

        if "ladders" in self.run.table_names():
            yield blocks.heading("One image at every severity")
            yield ladders.stored(self.run)

    def _headline(self) -> Finding:
        result = self.result
        names = list(result["by_corruption"])
        changes = method_title(names[0]) if len(names) == 1 else plural(len(names), "corruption")
        if not self.labelled:
            return Finding(
                f"Under {changes}, the model keeps its prediction {percent(result['corrupted'])} of the time."
            )
        accuracies = f"{percent(result['corrupted'])}, against {percent(result['clean'])} on untouched images"
        return Finding(f"Under {changes}, accuracy is {accuracies}.")


_ALL = Rate(count=1, total=1, low=None, high=None)  # without labels, the model's own predictions are the right ones
VIEW = CorruptView
