"""What is said of a run of `evaluate`."""

from collections.abc import Iterator
from typing import Any

from faultlens.core.base import Request
from faultlens.core.base.norms import NORM_TITLES
from faultlens.core.base.phrases import change_text, counts
from faultlens.core.base.presets import QUICK
from faultlens.core.reports.markup import blocks
from faultlens.core.reports.text.after_review import broken_sentence, cases_sentence, still_broken
from faultlens.core.reports.text.facts import Fact, count_facts, rate_facts
from faultlens.core.reports.text.findings import NOTHING_TESTED, Finding
from faultlens.core.reports.text.terms import TERMS
from faultlens.core.reports.views.study_view import Drawers, StudyView
from faultlens.core.results.studies import EvaluateResult, Metrics, ReplayResult, stay_right

_NEARLY_ALL = 0.9


class EvaluateView(StudyView[EvaluateResult]):
    has_own_failures = True

    @classmethod
    def variant_for(cls, request: Request) -> type[StudyView[Any]]:
        return ReplayView if request.suite else cls

    def title(self) -> str:
        return f"Evaluation of {self.model_name}"

    def findings(self) -> Iterator[Finding]:
        result = self.result
        if result["untested"] and not result["broken"]["count"] and not result["robust"]["count"]:
            yield NOTHING_TESTED
        else:
            yield self._headline()
            yield from self.class_findings()
            if self.labelled:
                wrong = result["clean"]["total"] - result["clean"]["count"]
                broken = counts(result["broken"])
                verb = "was" if wrong == 1 else "were"
                yield Finding(f"{wrong:,} {verb} wrong before any attack, and the attacks broke {broken} others.")
            yield from self._effort()
            yield from self._other_budgets()
            yield from self._after_review()
            yield from map(Finding, result.get("notes", ()))

    def caveats(self) -> Iterator[str]:
        """Name what makes the figure less than final."""
        if self.result["preset"] == QUICK:
            yield "quick preset"
        if self.result["masked_gradients"]:
            yield "masked gradients"
        if self.result["untested"] or self.result.get("cut_short"):
            yield "partial"

    @property
    def fails_at_worst(self) -> bool:
        """Whether the attacks broke nearly every image, as they do for most models that were not trained for it."""
        broken = self.result["broken"]
        return broken["count"] >= _NEARLY_ALL * broken["total"] > 0

    def median_change(self) -> str:
        """Write the median change with its norm; empty if there is none."""
        size = self.result.get("median_change")
        threat = self.result["threat"]
        return "" if size is None else f"{NORM_TITLES[threat['norm']]} {change_text(size, threat['eps'])}"

    def tiles(self) -> str:
        result = self.result
        term = TERMS["median_change"]
        median = [blocks.tile(term.title, self.median_change(), explanation=term.help)] if self.median_change() else []
        if self.tally:
            broken = blocks.reviewed_rate_tile("broken", result["broken"], still_broken(result["broken"], self.tally))
            return blocks.rate_tiles({"clean": result["clean"], "robust": result["robust"]}, broken, *median)
        rates = {"clean": result["clean"], "robust": result["robust"], "broken": result["broken"]}
        return blocks.rate_tiles(rates, *median)

    def metrics(self) -> Metrics:
        return self.result["metrics"]

    def facts(self) -> Iterator[Fact]:
        result = self.result
        yield from rate_facts(
            {"Clean accuracy": result["clean"], "Robust accuracy": result["robust"], "Broken": result["broken"]}
        )
        if self.median_change():
            yield TERMS["median_change"].title, self.median_change()
        yield from count_facts(
            {
                "Cases stored": result["cases"],
                "Lost to rounding": result["lost_to_rounding"],
                "Untested": result["untested"],
            }
        )

    def drawers(self) -> Drawers:
        from faultlens.core.reports.charts import result_charts

        return {
            "curve": result_charts.curve,
            "by_class": result_charts.by_class,
            "stages": result_charts.stages,
            "attacks": result_charts.attacks,
        }

    def _effort(self) -> Iterator[Finding]:
        """Say how long the search went on in vain, which is the evidence for what it left."""
        passes = self.result.get("passes")
        if not passes or not self.result["robust"]["count"]:
            return
        last = self.result.get("last_failure")
        if last is None:
            ending = "and found no failure"
        elif last["passes"] == passes:
            ending = "and still found a failure in its last stage"
        else:
            ending = f"and found no failure in the last {passes - last['passes']:,}"
        yield Finding(f"The search took up to {passes:,} passes through the model, {ending}.")

    def _other_budgets(self) -> Iterator[Finding]:
        if self.median_change():
            right = "the correctly classified images" if self.labelled else "the images"
            yield Finding(f"A change of {self.median_change()} is enough to break half of {right}.")
        if self.fails_at_worst:
            yield Finding(
                "That is usual for a model that was not trained against attacks. To see how it holds under noise, "
                "blur, dim light and JPEG, run `faultlens corrupt`."
            )

    def _after_review(self) -> Iterator[Finding]:
        if not self.tally:
            return
        sentences = [cases_sentence(self.tally), broken_sentence(self.result["broken"], self.tally)]
        if self.tally.cleared_seeds:
            sentences.append("The others do not count as robust, since the search left each at its first failure.")
        yield Finding(" ".join(sentences))

    def _headline(self) -> Finding:
        result = self.result
        may_fall = result["preset"] == QUICK or result["masked_gradients"] or result.get("cut_short", False)
        sentence = stay_right(result["robust"], result["threat"], labelled=self.labelled, may_fall=may_fall)
        if result["untested"]:
            sentence += f", and {result['untested']:,} more were not tested to the end"
        return Finding(f"{sentence}.")


class ReplayView(StudyView[ReplayResult]):
    def title(self) -> str:
        return f"Evaluation of {self.model_name}, on a suite"

    def findings(self) -> Iterator[Finding]:
        replayed = self.result["replayed"]
        failing = replayed["total"] - replayed["count"]
        yield Finding(f"{counts(replayed)} cases of the suite are fixed, and {failing:,} still fail.")
        yield Finding("This checks for regressions. Passing stored tests is not robustness.")

    def tiles(self) -> str:
        return blocks.rate_tiles({"replayed": self.result["replayed"]})

    def facts(self) -> Iterator[Fact]:
        return rate_facts({"Fixed": self.result["replayed"]})


VIEW = EvaluateView
