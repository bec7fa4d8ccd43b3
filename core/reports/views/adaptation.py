"""What is said of a run of `harden --method adapt`."""

from collections.abc import Iterable, Iterator

from faultlens.core.base.phrases import counts, percent, plural
from faultlens.core.reports.markup import blocks
from faultlens.core.reports.text import hardening
from faultlens.core.reports.text.facts import Table
from faultlens.core.reports.text.findings import Finding
from faultlens.core.reports.views.study_view import StudyView
from faultlens.core.results.measures import class_measure
from faultlens.core.results.studies import NEW_IMAGES, HardenResult

_SETS = {NEW_IMAGES: "new images", "clean": "old images"}
_MAX_CLASSES = 3


class AdaptationView(StudyView[HardenResult]):
    def title(self) -> str:
        return f"Adapted {self.model_name}"

    def findings(self) -> Iterator[Finding]:
        result = self.result
        yield Finding(self._outcome())
        for key in self._guarded:
            if (name := class_measure(NEW_IMAGES, key)) in result["after"]:
                found = f"{counts(result['before'][name])} to {counts(result['after'][name])}"
                yield Finding(f"Among them, the images of {key} that it finds went from {found}.")
        if "clean" not in result["after"]:
            yield Finding("It was not judged on the old images, since a stored reference holds none.")
        elif (result["adapt"]["gains"]["clean"]["high"] or 0) < 0:
            yield Finding(f"On the old images accuracy fell {self._change('clean')}. Keep the original for those.")
        else:
            yield Finding(f"On the old images accuracy went {self._change('clean')}.")
        if "blend" in result:
            yield from hardening.blend_findings(result["blend"], result["before"], result["after"])
        yield Finding(self._what_was_done())

    def tiles(self) -> str:
        before, after = self.result["before"], self.result["after"]
        tiles = [
            blocks.tile(
                title,
                f"{percent(before[name])} → {percent(after[name])}",
                f"{counts(before[name])} → {counts(after[name])}",
                key=name == NEW_IMAGES,
            )
            for name, title in self._measures().items()
        ]
        return blocks.grid(tiles, "tiles") if tiles else ""

    def text_tables(self) -> Iterator[Table]:
        result = self.result
        rows = []
        for name, title in self._measures().items():
            gain = result["adapt"]["gains"].get(name)
            sides = [f"{percent(side[name])} ({counts(side[name])})" for side in (result["before"], result["after"])]
            rows.append(
                [title, *sides, *((hardening.gain_text(gain), hardening.gain_interval(gain)) if gain else ("", ""))]
            )
        if rows:
            yield Table(
                "On labelled images that it did not use", ["Measure", "Before", "After", "Gain", "95% interval"], rows
            )

    def report_failures(self) -> Iterable[str]:
        return ()

    @property
    def _guarded(self) -> list[str]:
        return list(self.summary.get("guarded", ())[:_MAX_CLASSES])

    def _measures(self) -> dict[str, str]:
        titles = {}
        for name, images in _SETS.items():
            titles[name] = f"Accuracy on {images}"
            titles |= {class_measure(name, key): f"Recall of {key} on {images}" for key in self._guarded}
        return {name: title for name, title in titles.items() if name in self.result["after"]}

    def _outcome(self) -> str:
        result = self.result
        if NEW_IMAGES not in result["after"]:
            return "Whether adapting helped is not known. Label a fair sample of the new images, and adapt again."
        images = plural(result["after"][NEW_IMAGES]["total"], "new image")
        change = f"on {images} that it did not use, accuracy went {self._change(NEW_IMAGES)}"
        if traded := result.get("traded"):
            return f"Adapting failed, since it lowered the recall of {traded[0]}: {change}. Keep the original."
        if result["failed"]:
            return f"Adapting made it worse: {change}. Keep the original."
        return (
            f"Adapting helped: {change}."
            if result["helped"]
            else f"Adapting is not shown to help: {change}, which may be chance."
        )

    def _what_was_done(self) -> str:
        done = self.result["adapt"]
        refitted = "The model has no batch norm to refit."
        if done["refitted_layers"]:
            layers = plural(done["refitted_layers"], "batch-norm layer")
            refitted = f"It refitted {layers} to {plural(done['refitted_on'], 'new image')}."
        if not self.result["train_images"]:
            return f"{refitted} There was no labelled image to fine-tune on."
        return f"{refitted} It was fine-tuned on {plural(self.result['train_images'], 'labelled new image')}."

    def _change(self, measure: str) -> str:
        return f"from {percent(self.result['before'][measure])} to {percent(self.result['after'][measure])}"
