"""What is said of a run of `monitor`."""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING

from faultlens.core.base import Rate
from faultlens.core.base.commands import command_line
from faultlens.core.base.phrases import counts, interval, percent, plural, rate_text
from faultlens.core.reports.markup import blocks
from faultlens.core.reports.text.facts import Fact, Table
from faultlens.core.reports.text.findings import Finding
from faultlens.core.reports.views.audit_subsets import named_images
from faultlens.core.reports.views.study_view import Drawers, StudyView
from faultlens.core.results import monitoring
from faultlens.core.results.audit import EXAMPLES
from faultlens.core.results.measures import Measure, class_measure
from faultlens.core.results.monitoring import Guess, MonitorResult, Signal, signal_title

if TYPE_CHECKING:
    from faultlens.core.store.cases import Pixels

_MAX_NAMED = 5
_MAX_CLASSES = 2
_MAX_ROWS = 20
_NO_COUNTERPART = "A part that the reference lacks is compared with all of it, and may always have differed."
_SIGNALS_NOTE = (
    "An effect runs from 0, for sets that are alike, to 1, for sets that do not overlap. With many images, even a "
    "small one is significant."
)


class MonitorView(StudyView[MonitorResult]):
    has_own_failures = True

    def title(self) -> str:
        return f"{self.data_name}, as new images for {self.model_name}"

    @property
    def signals(self) -> list[Signal]:
        return self.result["drift"]["signals"] if self.result["drift"] else []

    @property
    def measured(self) -> Rate | None:
        found: Rate | None = self.result["scores"].get("clean")
        return found

    def findings(self) -> Iterator[Finding]:
        yield Finding(self.headline())
        for finding in self.result["findings"]:
            if finding["subset"] != monitoring.DRIFT_FINDING:
                yield Finding(finding["sentence"])
        yield Finding(self.accuracy_sentence())

    def headline(self) -> str:
        result = self.result
        if result["drift"] is None:
            return f"Drift was not measured. {result['not_measured']['drift']}"
        drifted = [one["sentence"] for one in result["findings"] if one["subset"] == monitoring.DRIFT_FINDING]
        return (
            drifted[0] if drifted else f"No drift shows between the {result['images']:,} new images and the reference."
        )

    def accuracy_sentence(self) -> str:
        result = self.result
        before = f"On the reference it was {percent(result['reference']['clean'])}."
        if self.measured:
            which = "a fair sample" if result["to_label"] else "the new images"
            recalls = "".join(f" The model finds {counts(value)} images of {key}." for key, value in self._recalls())
            return f"By the labels of {which}, the accuracy is {rate_text(self.measured)}. {before}{recalls}"
        if result["estimated"] is None:
            return f"There is no guess at the accuracy. {result['not_measured']['estimated']}"
        return f"As a guess, the accuracy is {_range(result['estimated'])}. {before} Only labels can settle it."

    def tiles(self) -> str:
        result = self.result
        tiles = []
        if drift := result["drift"]:
            drifted = sum(signal["drifted"] for signal in self.signals)
            detail = f"{drifted} of {plural(len(self.signals), 'signal')} differ from the reference"
            tiles.append(blocks.tile("Drift", "Yes" if drift["detected"] else "None found", detail, key=True))
        if outliers := result["scores"].get("outliers"):
            tiles.append(
                blocks.tile(
                    "Outliers", percent(outliers), counts(outliers), "Images unlike any known one. 1% is usual."
                )
            )
        if guess := result["estimated"]:
            before = f"It was {percent(result['reference']['clean'])} on the reference"
            tiles.append(
                blocks.tile("Accuracy, guessed", _range(guess), before, "Made without labels. No rule passes on it.")
            )
        if self.measured:
            detail = f"{counts(self.measured)} ({interval(self.measured)})"
            tiles.append(
                blocks.tile("Accuracy, measured", percent(self.measured), detail, "From labels, with its 95% interval.")
            )
        else:
            tiles.append(
                blocks.tile("Accuracy, measured", "No labels yet", "", "100 labels give it to about 8 points.")
            )
        return blocks.grid(tiles, "tiles")

    def facts(self) -> Iterator[Fact]:
        result = self.result
        scores = result["scores"]
        if "outliers" in scores:
            yield "Outliers", rate_text(scores["outliers"])
        for key in self.summary.get("guarded", ())[:_MAX_CLASSES]:
            if (name := class_measure("predicted", key)) in scores:
                yield f"Predicted as {key}", rate_text(scores[name])
        yield from self._of_plug_ins()
        yield "Reference", f"{result['reference']['name']}, {plural(result['reference']['clean']['total'], 'image')}"

    def text_blocks(self) -> Iterator[list[str]]:
        run = self.run
        for finding in self.result["findings"]:
            if images := named_images(self.run, finding["subset"]):
                more = f" and {len(images) - _MAX_NAMED:,} more" if len(images) > _MAX_NAMED else ""
                yield [finding["advice"], f"Images: {', '.join(images[:_MAX_NAMED])}{more}"]
        yield self.result["notes"]
        if self.result["to_label"] and self.result["drift"] and self.result["drift"]["detected"]:
            picking = command_line(["select", run.id, "--count", "50"], run.workspace_root)
            adapting = command_line(["harden", "--method", "adapt", "--cases", run.id], run.workspace_root)
            yield [
                "What to do next",
                "  To measure the accuracy, label this run's fair sample on the dashboard's Review page.",
                f"  To find the mistakes: {picking}",
                f"  To adapt the model: {adapting}",
            ]

    def text_tables(self) -> Iterator[Table]:
        if self.signals:
            rows = [_signal_row(signal) for signal in sorted(self.signals, key=lambda one: -one["effect"])]
            yield Table(
                "Each signal", ["Signal", "Reference", "New", "Effect", "Holm's p", "Drifted"], rows, _SIGNALS_NOTE
            )
        yield from self.part_tables()
        for name, title in self.result["check_tables"].items():
            table = self.run.table(name).head(_MAX_ROWS)
            yield Table(title, list(table.columns), table.astype(str).to_numpy().tolist())

    def report_tables(self) -> Iterator[Table]:
        yield from self.text_tables()
        if facts := list(self._of_plug_ins()):
            yield Table("Checks of your own", ["Measure", "Value"], facts)

    def part_tables(self) -> Iterator[Table]:
        if monitoring.BY_COLUMN not in self.run.table_names():
            return
        for column, parts in self.run.table(monitoring.BY_COLUMN).groupby("column", sort=False):
            rows = []
            for part in parts.to_dict("records"):
                guess = (
                    _range(Guess(value=0, low=part["guess_low"], high=part["guess_high"]))
                    if "guess_low" in part
                    else ""
                )
                untested = "too few images to test" if math.isnan(part["p_value"]) else "no drift"
                rows.append(
                    [part["part"], f"{part['images']:,}", f"{part['outliers']:.1%}", guess, part["words"] or untested]
                )
            note = "" if parts["is_comparable"].all() else _NO_COUNTERPART
            yield Table(f"By {column}", ["Part", "Images", "Outliers", "Guessed accuracy", "What differs"], rows, note)

    def drawers(self) -> Drawers:
        from faultlens.core.reports.charts import drift_charts

        if not self.run.is_done or not self.signals:
            return {}
        return {
            monitoring.DISTRIBUTIONS: partial(drift_charts.distributions, signals=self.signals),
            monitoring.BY_COLUMN: partial(drift_charts.by_column, signals=self.signals),
            monitoring.SHARES: drift_charts.shares,
        }

    def report_opening(self) -> Iterator[str]:
        if self.run.is_done:
            yield self.side_by_side()
            yield from (f'<div class="fl-card">{html}</div>' for html in self.finding_cards())
            yield from (blocks.text(note, "note") for note in self.result["notes"])

    def report_failures(self) -> Iterable[str]:
        return ()

    def side_by_side(self) -> str:
        """Return some images of each set, drawn at random."""
        from faultlens.core.reports.markup import cards

        rows = []
        for name, title in (
            (monitoring.REFERENCE_EXAMPLES, "The reference"),
            (monitoring.NEW_EXAMPLES, "The new images"),
        ):
            if (self.run.folder / "pictures" / f"{name}.safetensors").exists():
                figures = (cards.figure(pixels, "", is_input=False) for pixels in self.run.pictures(name))
                rows.append(blocks.text(f"{title}, at random", "note") + blocks.grid(figures, "eight"))
        return f'<div class="fl-finding">{"".join(rows)}</div>'

    def finding_cards(self) -> Iterator[str]:
        for finding in self.result["findings"]:
            if finding["subset"] != monitoring.DRIFT_FINDING:
                words = blocks.text(finding["sentence"], "chart-title") + blocks.text(finding["advice"], "note")
                named = named_images(self.run, finding["subset"])[:EXAMPLES]
                pictures = self.predicted_strip(self.run.pictures(finding["subset"]), named, "eight") if named else ""
                yield f'<div class="fl-finding">{words}{pictures}</div>'

    def predicted_strip(self, pictures: "Pixels", images: list[str], grid: str) -> str:
        from faultlens.core.reports.markup import cards

        names = (*self.result["classes"], "NaN")
        rows = self.run.table("images").set_index("image").loc[images].to_dict("records")
        figures = [
            cards.figure(pixels, image, f"{names[row['prediction']]} {cards.sureness(row['confidence'])}", image=image)
            for pixels, image, row in zip(pictures, images, rows, strict=True)
        ]
        return blocks.grid(figures, grid)

    def _recalls(self) -> Iterator[tuple[str, Rate]]:
        for key in self.summary.get("guarded", ())[:_MAX_CLASSES]:
            if value := self.result["scores"].get(class_measure("recall", key)):
                yield key, value

    def _of_plug_ins(self) -> Iterator[Fact]:
        own = {measure.name for measure in monitoring.monitor_measures(())}
        for name, fields in self.result["measures"].items():
            if name not in own and (value := self.result["scores"].get(name)):
                yield fields["title"], rate_text(value) if "total" in value else Measure(**fields).text(value["value"])


def _range(guess: Guess) -> str:
    """Round outwards, so that it claims no more than it is."""
    return f"{math.floor(100 * guess['low'])}% to {math.ceil(100 * guess['high'])}%"


def _signal_row(signal: Signal) -> list[str]:
    is_share = signal["name"] in ("confidence", "outliers") or signal["name"].startswith("predicted[")
    means = [
        "" if mean is None else format(mean, ".1%" if is_share else ".2f")
        for mean in (signal["reference"], signal["new"])
    ]
    p_value = "<0.001" if signal["p_value"] < 0.001 else f"{signal['p_value']:.2g}"
    return [
        signal_title(signal["name"]),
        *means,
        f"{signal['effect']:.2f}",
        p_value,
        "yes" if signal["drifted"] else "no",
    ]


VIEW = MonitorView
