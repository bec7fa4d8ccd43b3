"""What is said of a run of `generate`."""

from collections.abc import Iterator

from faultlens.core.base.norms import threat_text
from faultlens.core.base.phrases import counts, percent
from faultlens.core.base.titles import method_title, traits_of
from faultlens.core.reports.markup import blocks
from faultlens.core.reports.text.after_review import broken_sentence, cases_sentence, dismissed_text, still_broken
from faultlens.core.reports.text.facts import Fact, count_facts, rate_facts
from faultlens.core.reports.text.findings import NOTHING_TESTED, Finding
from faultlens.core.reports.text.terms import TERMS
from faultlens.core.reports.views.study_view import Drawers, StudyView
from faultlens.core.results.studies import GenerateResult, LearntOn, Metrics

_SPLIT_WORDS = {"train": "training", "test": "test"}


class GenerateView(StudyView[GenerateResult]):
    has_own_failures = True
    is_pool = True

    @property
    def method(self) -> str:
        return str(self.run.request.options["method"])

    def title(self) -> str:
        request = self.run.request
        bound = "" if request.eps is None else f" {threat_text(request.norm, request.eps)}"
        return f"{method_title(self.method)}{bound} against {self.model_name}, {request.split} images"

    def findings(self) -> Iterator[Finding]:
        result = self.result
        broken = result["broken"]
        if result["untested"] and not broken["count"] and result["untested"] >= broken["total"]:
            yield NOTHING_TESTED
            return
        if broken["total"] == 0:
            yield Finding("The model was wrong on every image before any attack, so there was nothing to break.")
            return
        yield self._headline()
        if "learnt_on" in result:
            yield self._learning(result["learnt_on"])
        if self.tally:
            yield Finding(f"{cases_sentence(self.tally)} {broken_sentence(broken, self.tally)}")
        if "reached" in result:
            yield Finding(
                f"It reached its target on {counts(result['reached'])}; the other broken ones are merely wrong."
            )
        if not_found := result.get("not_found"):
            yield Finding(f"It found nothing for {not_found:,} images, which are in no average.")
        if fuzzing := result.get("fuzzing"):
            yield Finding(
                f"Among {fuzzing.get('mutants', 0):,} mutants it found {result['cases']:,} distinct failures, in "
                f"{result['confusion_pairs']:,} pairs of true and predicted class."
            )
        caveat = traits_of(self.method).get("caveat")
        if caveat and broken["count"] < broken["total"]:
            yield Finding(caveat)

    def tiles(self) -> str:
        result = self.result
        if tally := self.tally:
            broken = blocks.reviewed_rate_tile("broken", result["broken"], still_broken(result["broken"], tally))
            ruled_out = f"Ruled out: {dismissed_text(tally) or 'none'}."
            cases = blocks.found_and_reviewed("Failing cases", f"{tally.stored:,}", f"{tally.failures:,}", ruled_out)
            return blocks.rate_tiles({"clean": result["clean"]}, broken, cases)
        detail = f"{result['confusion_pairs']:,} confusion pairs"
        if result["lost_to_rounding"]:
            detail += f"; {result['lost_to_rounding']:,} lost to rounding"
        cases = blocks.tile(TERMS["cases"].title, f"{result['cases']:,}", detail, TERMS["cases"].help)
        return blocks.rate_tiles({"clean": result["clean"], "broken": result["broken"]}, cases)

    def metrics(self) -> Metrics:
        return self.result["metrics"]

    def facts(self) -> Iterator[Fact]:
        result = self.result
        yield from rate_facts(
            {"Clean accuracy": result["clean"], "Broken": result["broken"], "Reached the target": result.get("reached")}
        )
        yield from count_facts(
            {
                "Cases stored": result["cases"],
                "Confusion pairs": result["confusion_pairs"],
                "Nothing found": result.get("not_found"),
                "Lost to rounding": result["lost_to_rounding"],
                "Untested": result["untested"],
            }
        )

    def drawers(self) -> Drawers:
        from faultlens.core.reports.charts import result_charts

        return {"fuzzing": result_charts.fuzzing, "similarity": result_charts.similarity}

    def report_opening(self) -> Iterator[str]:
        if self.run.is_done and (patch := self.run.patch()):
            yield blocks.heading("The patch")
            yield blocks.patch(patch, link=True)

    def _learning(self, learnt: LearntOn) -> Finding:
        kind = _SPLIT_WORDS[learnt["split"]]
        other = "other " if learnt["split"] == self.run.request.split else ""
        words = (
            f"The patch was learnt on {learnt['images']:,} {other}{kind} images, which are in no figure here, and "
            "scored on images that it never saw."
        )
        if learnt["taken_from_sample"]:
            words += f" The data has too few others, so {learnt['taken_from_sample']:,} fewer images were scored."
        return Finding(words)

    def _headline(self) -> Finding:
        broken = self.result["broken"]
        threat = self.result["threat"]
        some = f"at least {counts(broken)}" if self.result["untested"] else counts(broken)
        if self.labelled:
            what = f"broke {some} images that were classified correctly"
        else:
            what = f"changed the prediction for {some} images"
        within = "With" if threat["eps"] is None else "Within"
        return Finding(f"{within} {threat_text(**threat)}, {method_title(self.method)} {what} ({percent(broken)}).")


VIEW = GenerateView
