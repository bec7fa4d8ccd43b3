"""Rules and comparisons as HTML, for a page and a report."""

from collections.abc import Iterator, Sequence
from html import escape
from typing import TYPE_CHECKING

from faultlens.core.base.caveats import base_name
from faultlens.core.base.file_names import storable
from faultlens.core.reports.markup import blocks
from faultlens.core.reports.text import changes as words
from faultlens.core.reports.text.facts import Table
from faultlens.core.reports.text.requirements import RuleOutcome, gate_headline
from faultlens.core.results.comparison import CHANGES, FLIPPED, NO_PICTURE, Comparison, pictures_name
from faultlens.core.results.measures import PAIRED_MEASURES, is_main, paired_measure
from faultlens.core.store.run import Run

if TYPE_CHECKING:
    import pandas as pd

FLIPS_EXPLAINED = "Above each image is the earlier model's prediction, and below it the later one's."
_IN_A_REPORT = 24


def gate(outcomes: Sequence[RuleOutcome]) -> str:
    """Return the gate's answer and each rule's, those that failed first."""
    if not outcomes:
        return ""
    rows = []
    for outcome in sorted(outcomes, key=lambda outcome: outcome.passed):
        mark = '<b class="fl-right">✓ Pass</b>' if outcome.passed else '<b class="fl-wrong">✗ Fail</b>'
        rows.append(f"{mark}<code>{escape(outcome.rule)}</code><span>{escape(storable(outcome.why))}</span>")
    tone = "passed" if all(outcome.passed for outcome in outcomes) else "failed"
    headline = blocks.text(gate_headline(outcomes), "headline")
    return f'<div class="fl-gate fl-gate-{tone}">{headline}{blocks.grid(rows, "rules")}</div>'


def change_tiles(comparison: Comparison) -> str:
    tiles = []
    for name, change in comparison["measures"].items():
        if is_main(name) and base_name(name) != "precision":
            counted = f"{change['regressed']:,} regressed, {change['fixed']:,} fixed\nof {words.out_of(name, change)}"
            judged = words.outcome_with_p(change)
            title = paired_measure(name).title
            tile = blocks.tile(title, words.moved(change), counted, judged)
            tone = words.outcome(change) if change["beyond_chance"] else "level"
            tone = "worse" if "at_the_cost_of" in change else tone
            tiles.append(f'<div class="fl-change fl-{tone}">{tile}</div>')
    return blocks.grid(tiles, "tiles")


def table(shown: Table) -> str:
    note = blocks.text(shown.note, "note") if shown.note else ""
    title = blocks.text(shown.title, "chart-title") if shown.title else ""
    return title + blocks.table(shown.rows, shown.header) + note


def regressed_images(run: Run, comparison: Comparison, rows: "pd.DataFrame") -> str:
    """Return these rows of one measure as pictures; as names where none is stored."""
    from faultlens.core.reports.markup import cards

    classes = comparison["classes"]
    figures = []
    named = []
    is_stored = rows["picture"] != NO_PICTURE
    if is_stored.any():
        pictures = run.pictures(pictures_name(rows["measure"].iloc[0]))
        for row in rows[is_stored].to_dict("records"):
            caption = f"✗ {words.what_happened(row, classes)}"
            figure = cards.figure(pictures[row["picture"]], classes[row["label"]], caption, "wrong")
            name = escape(row["image"])
            figures.append(
                f'<div class="fl-figure">{figure}<div class="fl-figure-title" title="{name}">{name}</div></div>'
            )
    for row in rows[~is_stored].to_dict("records"):
        named.append((row["image"], classes[row["label"]], words.what_happened(row, classes)))
    html = blocks.grid(figures, "eight") if figures else ""
    if named:
        why = comparison.get("no_pictures", "Pictures are kept of the first ones only.")
        html += blocks.text(why, "note") + blocks.table(named, words.IMAGE_COLUMNS)
    return html


def report_section(run: Run, comparison: Comparison) -> Iterator[str]:
    if comparison["measures"]:
        yield blocks.text(words.tests_explained(comparison), "note")
    if any("[" in name for name in comparison["measures"]):
        yield from map(table, words.measures_table(comparison, "Each measure", main=True))
    changes = run.table(CHANGES)
    for measure in PAIRED_MEASURES:
        rows = words.regressed_rows(changes, measure)
        if len(rows):
            yield blocks.heading(words.regressed_title(measure, _IN_A_REPORT, len(rows)))
            yield regressed_images(run, comparison, rows.head(_IN_A_REPORT))
    if FLIPPED in run.table_names():
        rows = run.table(FLIPPED)
        yield blocks.heading(words.regressed_title(FLIPPED, _IN_A_REPORT, len(rows)))
        yield blocks.text(FLIPS_EXPLAINED, "note") + regressed_images(run, comparison, rows.head(_IN_A_REPORT))
    yield from map(table, words.measures_table(comparison, "Each corruption", main=False))
