"""What is said of a run of `harden`."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from faultlens.core.base import Request, share
from faultlens.core.base.norms import threat_text
from faultlens.core.base.phrases import percent, plural
from faultlens.core.base.rates import clearly_above
from faultlens.core.base.titles import traits_of
from faultlens.core.reports.markup import blocks
from faultlens.core.reports.text import hardening
from faultlens.core.reports.text.facts import before_and_after_lines
from faultlens.core.reports.text.findings import Finding
from faultlens.core.reports.text.terms import MEASURES
from faultlens.core.reports.views.adaptation import AdaptationView
from faultlens.core.reports.views.repair import RepairView
from faultlens.core.reports.views.study_view import Drawer, Drawers, StudyView
from faultlens.core.results.measures import class_measure
from faultlens.core.results.studies import FOR_PROOFS, HardenResult, Metrics

_NEAR_ZERO = 0.1
_MAX_CLASSES = 3
_WHERE = {
    "unseen": "under unseen corruptions",
    "corrupted": "under corruptions",
    "fresh": "under a fresh attack",
    "proved": "as proved",
}
_AGAINST_ATTACKS = (
    "Try a smaller budget (--eps), more training images, or --method augment, which trains on corruptions and "
    "costs far less clean accuracy."
)
_AGAINST_CORRUPTIONS = "Try more training images, a lower learning rate (--set rate), or other corruptions to train on."


class HardenView(StudyView[HardenResult]):
    @classmethod
    def variant_for(cls, request: Request) -> type[StudyView[Any]]:
        if traits_of(request.options.get("method", "")).get("takes_new_images"):
            return AdaptationView
        return RepairView if "method.against" in request.options else cls

    def title(self) -> str:
        trainer = traits_of(self.run.request.options["method"])
        return f"{trainer.get('result_title', 'Hardened')} {self.model_name}"

    def findings(self) -> Iterator[Finding]:
        result = self.result
        after = result["after"]
        if result.get("failed"):
            yield from self._failure()
        if not self._is_original:
            yield from self._gains()
        yield from self._by_class()
        if "blend" in result:
            yield from hardening.blend_findings(result["blend"], result["before"], after)
        if result["held_out"]:
            yield Finding(
                f"The data has no training split, so the model trained on {result['train_images']:,} of its images. "
                f"These figures are from {after['clean']['total']:,} others."
            )
        if "stopped" in result:
            yield Finding(f"The loop stopped after round {result['rounds']}. {result['stopped']['why']}")

    def tiles(self) -> str:
        return blocks.before_and_after(self.result["before"], self.result["after"], self._measures)

    def metrics(self) -> Metrics:
        return self.result["defence"]

    def text_blocks(self) -> Iterator[list[str]]:
        result = self.result
        yield before_and_after_lines(result["before"], result["after"], self._measures)
        if "corruptions" in result:
            yield hardening.gain_lines(result["corruptions"], result["gain"], result["before"], result["after"])

    def drawers(self) -> Drawers:
        from faultlens.core.reports.charts import training_charts

        drawers: dict[str, Drawer] = {
            "corruptions": training_charts.corruptions,
            "accuracies": training_charts.accuracies,
            "blends": partial(training_charts.blends, limit=self.run.request.options.get("max_clean_drop")),
            "rounds": training_charts.rounds,
            "epochs": training_charts.epochs,
            "training": training_charts.training,
        }
        if "rounds" in self.run.table_names():
            del drawers["epochs"]  # they start again in every round
        return drawers

    def report_failures(self) -> Iterable[str]:
        from faultlens.core.reports.markup import failures

        note = "These are the original model's predictions. Replayed is the share that the new model has fixed."
        return failures.section(self.run, "Failures before hardening", note, commonest=False)

    @property
    def _is_original(self) -> bool:
        return "blend" in self.result and self.result["blend"]["share"] == 0

    @property
    def _measures(self) -> Iterable[str]:
        """The accuracies to show."""
        if "proved" in self.result["after"]:
            return ["clean", "fresh", "proved"]
        if "gain" not in self.result:
            return MEASURES
        return ["clean", *(group for group in ("unseen", "seen") if group in self.result["gain"])]

    @property
    def _main_measure(self) -> str:
        after = self.result["after"]
        if "gain" in self.result:
            return "unseen" if after["unseen"]["total"] else "corrupted"
        return "proved" if "proved" in after else "fresh"

    def _by_class(self) -> Iterator[Finding]:
        for key in self.summary.get("guarded", ())[:_MAX_CLASSES]:
            clean, main = (class_measure(measure, key) for measure in ("clean", self._main_measure))
            if main in self.result["after"]:
                where = _WHERE[self._main_measure]
                changes = f"{self._change(main)} {where}, and {self._change(clean)} on clean images"
                yield Finding(f"The recall of {key} went {changes}.")

    def _failure(self) -> Iterator[Finding]:
        if traded := self.result.get("traded"):
            change = self._change(class_measure(self._main_measure, traded[0]))
            where = _WHERE[self._main_measure]
            yield Finding(f"Hardening failed: the recall of {traded[0]} {where} fell {change}.")
            yield Finding(f"Keep the original. Try more images of {traded[0]}, or a lower --set rate.")
            return
        advice = _AGAINST_CORRUPTIONS if "corruptions" in self.result else _AGAINST_ATTACKS
        if "proved" in self.result["after"]:
            advice = FOR_PROOFS
        if self._is_original:
            yield Finding("Hardening failed: only the original kept enough clean accuracy, so the model is unchanged.")
            yield Finding(f"{advice} Or allow a larger max_clean_drop.")
            return
        yield Finding(
            f"Hardening failed: clean accuracy fell {self._change('clean')}, with no clear gain in robustness. "
            "Keep the original model."
        )
        if "blend" not in self.result and "proved" not in self.result["after"]:
            advice += " With --set max_clean_drop=0.02 the loss is held to about two points."
        yield Finding(advice)

    def _gains(self) -> Iterator[Finding]:
        if "corruptions" in self.result:
            return self._under_corruptions()
        return self._under_proofs() if "proved" in self.result["after"] else self._under_attack()

    def _under_proofs(self) -> Iterator[Finding]:
        result = self.result
        after = result["after"]
        budget = threat_text(**result["threat"])
        clean = "" if result.get("failed") else f" Clean accuracy went {self._change('clean')}."
        yield Finding(f"The share of images proved robust within {budget} went {self._change('proved')}.{clean}")
        yield Finding(
            f"Under a fresh attack, accuracy went {self._change('fresh')}. So the new model's robust accuracy on "
            f"these images lies between {percent(after['proved'])} and {percent(after['fresh'])}."
        )
        yield Finding(
            "Usual weights make bounds too wide to train on, so they were scaled down first. The model learnt its task "
            f"largely anew, from {plural(result['train_images'], 'image')}."
        )

    def _under_attack(self) -> Iterator[Finding]:
        after = self.result["after"]
        yield self._outcome(f"a fresh attack within {threat_text(**self.result['threat'])}", "fresh")
        if clearly_above(after["replayed"], after["fresh"]) and (share(after["fresh"]) or 0) < _NEAR_ZERO:
            yield Finding(
                f"The model now passes {percent(after['replayed'])} of the old failures, yet a new attack breaks it "
                "almost as before. Passing stored tests is not robustness."
            )

    def _under_corruptions(self) -> Iterator[Finding]:
        result = self.result
        seen = sum(one["seen"] for one in result["corruptions"])
        unseen = len(result["corruptions"]) - seen
        sample = f"Each change was tried at five severities on {plural(result['corrupted_images'], 'test image')}."
        if unseen:
            yield self._outcome(f"{plural(unseen, 'corruption')} that it never saw", "unseen")
            gain = result["gain"]["unseen"]
            interval = f" (95% interval {hardening.gain_interval(gain)})" if gain["low"] is not None else ""
            yield Finding(
                f"The gain under those is {hardening.gain_text(gain)} points{interval}. Under the {seen} that it "
                f"trained on, accuracy went {self._change('seen')}. {sample} No attack was run."
            )
        else:
            yield self._outcome(f"the {plural(seen, 'corruption')} that it trained on", "seen")
            yield Finding(
                "No change is left unseen, so this does not show that it copes better with new ones. To learn that, "
                f"train on fewer. {sample} No attack was run."
            )
        yield from hardening.corruption_findings(result["corruptions"])

    def _outcome(self, under: str, measure: str) -> Finding:
        clean = (
            ""
            if self.result.get("failed") and "traded" not in self.result
            else f" Clean accuracy went {self._change('clean')}."
        )
        return Finding(f"Under {under}, accuracy went {self._change(measure)}.{clean}")

    def _change(self, measure: str) -> str:
        return f"from {percent(self.result['before'][measure])} to {percent(self.result['after'][measure])}"


VIEW = HardenView
