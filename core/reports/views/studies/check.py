"""What is said of a run of `check`."""

from collections.abc import Iterator
from functools import partial

from faultlens.core.base.numbers import eps_text
from faultlens.core.reports.markup import blocks
from faultlens.core.reports.text.facts import Fact, rate_facts
from faultlens.core.reports.text.findings import Finding, clean_finding
from faultlens.core.reports.views.study_view import Drawers, StudyView
from faultlens.core.results.labels import decision_text
from faultlens.core.results.studies import CheckResult

_SKIPPED_SHOWN = 20
_CLASSES_SHOWN = 12
_OUTPUTS = {
    "logits": "Raw scores, used as they are.",
    "log-probabilities": "Used as they are.",
    "softmax": "Attacks use the scores before it.",
    "sigmoid": "Attacks use the scores before it.",
    "probabilities": "Attacks use their logarithms.",
    "classes": "There are no scores.",
}


class CheckView(StudyView[CheckResult]):
    def findings(self) -> Iterator[Finding]:
        if self.labelled:
            yield clean_finding(self.result["clean"])
            yield from self.class_findings()
        else:
            yield Finding("The model runs on these images. They have no labels, so its accuracy is not defined.")

    def tiles(self) -> str:
        result = self.result
        seen = result["input"]
        output = result["output"]
        tiles = (
            blocks.rate_tile("clean", result["clean"], key=True),
            blocks.tile(
                "Input",
                "×".join(map(str, seen["shape"])),
                f"Pixels from {seen['low']:.2g} to {seen['high']:.2g}",
                "; ".join(self._preprocessing_steps()) or "No preprocessing.",
            ),
            blocks.tile("Output", output.capitalize(), f"{len(result['classes']):,} classes", _OUTPUTS[output]),
            blocks.tile("Gradients", "Usable" if result["gradients"] else "Missing", "", "Most attacks follow them."),
        )
        return blocks.grid(tiles, "tiles")

    def facts(self) -> Iterator[Fact]:
        seen = self.result["input"]
        classes = self.result["classes"]
        if decision := self.summary.get("decision"):
            yield "Decision rule", decision_text(decision)
        yield from rate_facts({"Clean accuracy": self.result["clean"]})
        yield "Input", f"{'x'.join(map(str, seen['shape']))}, pixels from {seen['low']:.2g} to {seen['high']:.2g}"
        if steps := "; ".join(self._preprocessing_steps()):
            yield "Preprocessing", steps
        yield "Output", f"{self.result['output']}, {len(classes):,} classes"
        names = [name if name == str(index) else f"{index} {name}" for index, name in enumerate(classes)]
        if len(names) > _CLASSES_SHOWN:
            names[_CLASSES_SHOWN:] = [f"... ({len(names):,} in all)"]
        yield "Classes", ", ".join(names)

    def text_blocks(self) -> Iterator[list[str]]:
        skipped = list(self.result["skipped"])
        if len(skipped) > _SKIPPED_SHOWN:
            skipped[_SKIPPED_SHOWN:] = [f"and {len(skipped) - _SKIPPED_SHOWN:,} more, which --json lists"]
        if skipped:
            yield ["Skipped", *(f"  {line}" for line in skipped)]

    def drawers(self) -> Drawers:
        from faultlens.core.reports.charts.confusion import confusion

        if not (self.run.is_done and self.labelled):
            return {}
        return {"confusion": partial(confusion, names=self.answer_names)}

    def report_opening(self) -> Iterator[str]:
        if self.run.is_done:
            yield blocks.heading("What the model sees")
            yield self.samples()

    def samples(self) -> str:
        """Return some images as the model sees them, each with its answer."""
        from faultlens.core.reports.markup import cards

        names = self.answer_names
        figures = []
        for pixels, row in zip(self.run.pictures("samples"), self.run.table("samples").to_dict("records"), strict=True):
            said = names[row["prediction"]]
            if self.labelled:
                caption, tone = cards.answer(said, row["confidence"], row["label"] == row["prediction"])
                figures.append(cards.figure(pixels, names[row["label"]], caption, tone))
            else:
                figures.append(cards.figure(pixels, row["image"], f"{said} {cards.sureness(row['confidence'])}"))
        return blocks.grid(figures, "strip")

    @property
    def answer_names(self) -> tuple[str, ...]:
        return (*self.result["classes"], "NaN")  # which is the answer -1

    def _preprocessing_steps(self) -> Iterator[str]:
        steps = self.result["preprocessing"]
        for name in ("resize", "crop"):
            if steps[name]:
                yield f"{name} {steps[name]}"
        if steps["resize"]:
            yield steps["interpolation"]
        if steps["bgr"]:
            yield "BGR"
        for name in ("mean", "std"):
            if steps[name]:
                yield f"{name} {', '.join(eps_text(round(value, 5)) for value in steps[name])}"


VIEW = CheckView
