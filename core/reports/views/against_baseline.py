"""What a run that had a baseline says of it."""

from collections.abc import Iterator

from faultlens.core.reports.markup import blocks, gating
from faultlens.core.reports.text import changes
from faultlens.core.reports.text.facts import Table
from faultlens.core.results.comparison import CHANGES, Comparison
from faultlens.core.store.run import Run

HEADING = "What changed since the baseline"


def headline(comparison: Comparison) -> str:
    return changes.headline(comparison, f"the baseline, {changes.side_names(comparison)[0]}", "this model").text


def text_tables(run: Run, comparison: Comparison | None) -> Iterator[Table]:
    if comparison:
        yield from changes.measures_table(comparison, headline(comparison), main=True)
        yield from changes.measures_table(comparison, "Each corruption, since the baseline", main=False)
        yield from changes.regressed_table(comparison, run.table(CHANGES))


def report_section(run: Run, comparison: Comparison | None) -> Iterator[str]:
    if comparison:
        yield blocks.heading(HEADING)
        yield blocks.text(headline(comparison))
        yield gating.change_tiles(comparison)
        yield from gating.report_section(run, comparison)
