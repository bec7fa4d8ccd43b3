"""What is said of a run of `harden --method repair`."""

from collections.abc import Iterable, Iterator

from faultlens.core.base import Code, share
from faultlens.core.base.phrases import counts, percent, plural
from faultlens.core.base.rates import clearly_above
from faultlens.core.reports.markup import blocks, gating
from faultlens.core.reports.text import hardening
from faultlens.core.reports.text.facts import Table
from faultlens.core.reports.text.findings import Finding
from faultlens.core.reports.views.study_view import Drawers, StudyView
from faultlens.core.results.studies import HardenResult, Metrics, RepairTarget

_MAX_TILES = 3
_NOTE = (
    "All figures are of test images, which neither trained nor steered the repair. The control trained as long on the "
    "images as they are. A repair helped if it beats the original, and the control by more than chance."
)
_WITHOUT_CUE = " Slices and corruptions are measured with the cue removed."


class RepairView(StudyView[HardenResult]):
    def title(self) -> str:
        return f"Repaired {self.model_name}"

    def findings(self) -> Iterator[Finding]:
        result = self.result
        if traded := result.get("traded"):
            yield Finding(f"The repair failed: it lowered the recall of {traded[0]}. Keep the original.")
        elif any(one["code"] == Code.SHORTCUT.word for one in self.summary["caveats"]):
            yield Finding("The repair did not help: the model still takes a shortcut, as the warning says.")
        elif not result["helped"]:
            yield Finding("The repair did not help: nothing is clearly better than for the original and the control.")
        for place, target in enumerate(sorted(result["repair"], key=lambda one: not one["helped"])):
            is_perfect = target["after"]["count"] == target["after"]["total"]
            if place == 0 or not (target["helped"] or is_perfect):  # the table has the others
                yield Finding(_sentence(target))
        if (effect := result.get("side_effect")) and (effect["gain"]["high"] or 0) < 0:
            yield Finding(
                f"The repair has a cost. {effect['title']} fell from {percent(effect['before'])} to "
                f"{percent(effect['after'])}. An audit of the new model shows which corruptions hurt it."
            )
        yield Finding(self._clean_sentence())
        if "blend" in result:
            measure = "without_cue" if "without_cue" in result["after"] else "clean"
            before, after = ({"clean": side[measure]} for side in (result["before"], result["after"]))
            yield from hardening.blend_findings(result["blend"], before, after)
        yield Finding(
            f"It trained on {plural(result['train_images'], 'image')}, none of them audited, and stopped after round "
            f"{result['rounds']}. {result['stopped']['why']}"
        )

    def tiles(self) -> str:
        tiles = [
            blocks.tile(
                target["title"],
                f"{percent(target['before'])} → {percent(target['after'])}",
                f"{counts(target['before'])} → {counts(target['after'])}\nControl: {percent(target['control'])}",
                key=place == 0,
            )
            for place, target in enumerate(self.result["repair"][:_MAX_TILES])
        ]
        return blocks.grid(
            [blocks.grid(tiles, "tiles"), *(f"<div>{gating.table(one)}</div>" for one in self.text_tables())], "rows"
        )

    def metrics(self) -> Metrics:
        return self.result["defence"]

    def text_tables(self) -> Iterator[Table]:
        result = self.result
        rows = [
            [
                one["title"],
                *map(percent, (one["before"], one["control"], one["after"])),
                f"{hardening.gain_text(one['gain'])} ({hardening.gain_interval(one['gain']) or 'no interval'})",
                "yes" if one["helped"] else "no",
            ]
            for one in result["repair"]
        ]
        for measure, title in (
            ("without_cue", "Accuracy without the cue"),
            ("clean", "Accuracy on the images as they are"),
        ):
            if measure in result["after"]:
                sides = (result["before"], result["control"], result["after"])
                rows.append([title, *(percent(side[measure]) for side in sides), "", ""])
        if effect := result.get("side_effect"):
            rates = (effect["before"], effect["control"], effect["after"])
            rows.append([effect["title"], *map(percent, rates), "", ""])
        header = ["Measure", "Original", "Control", "Repaired", "Points over the control", "Helped"]
        yield Table(
            "Beside a control", header, rows, _NOTE + (_WITHOUT_CUE if "without_cue" in result["after"] else "")
        )

    def drawers(self) -> Drawers:
        from faultlens.core.reports.charts import training_charts

        return {"repair": training_charts.repair}

    def report_failures(self) -> Iterable[str]:
        return ()

    def _clean_sentence(self) -> str:
        before, after = self.result["before"], self.result["after"]
        as_they_are = f"from {percent(before['clean'])} to {percent(after['clean'])}"
        if "without_cue" not in after:
            return f"Clean accuracy went {as_they_are}."
        flattered = ", which the cue flattered," if (share(after["clean"]) or 0) < (share(before["clean"]) or 0) else ""
        return (
            f"With the cue removed, accuracy went from {percent(before['without_cue'])} to "
            f"{percent(after['without_cue'])}. On the images as they are{flattered} it went {as_they_are}."
        )


def _sentence(target: RepairTarget) -> str:
    change = f"{target['title']} went from {percent(target['before'])} to {percent(target['after'])}"
    control = f"The control reached {percent(target['control'])}"
    if clearly_above(target["before"], target["after"]):
        return f"{change}, which is worse. {control}."
    return f"{change}. {control}{'' if target['helped'] else ', so the repair is not shown to help here'}."
