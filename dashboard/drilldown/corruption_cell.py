"""Behind the charts of corruptions: the failures in a cell of the heatmap, or of a weak class."""

from collections.abc import Sequence
from functools import partial

import pandas as pd

from faultlens.core.base.phrases import plural
from faultlens.core.base.titles import method_title
from faultlens.core.reports.charts.chart import Chart
from faultlens.core.reports.charts.marks import CorruptionCell, WeakClass
from faultlens.core.results.per_image import variant_column
from faultlens.core.store.run import Run
from faultlens.dashboard.controls import gallery, reviewed, show
from faultlens.dashboard.drilldown import marks


def charts(run: Run, some: Sequence[Chart]) -> None:
    show.charts(some, run.id, partial(chart, run))


def chart(run: Run, one: Chart, key: str = "") -> None:
    marks.chart(one, key, marks.Behind("The failures here", "Click to see the failures.", partial(_failures, run)))


def _failures(run: Run, mark: CorruptionCell | WeakClass) -> None:
    if isinstance(mark, WeakClass):
        _of_class(run, mark)
    else:
        _of_cell(run, mark)


def _of_cell(run: Run, cell: CorruptionCell) -> None:
    wrong = cell.total - cell.right
    where = f"{method_title(cell.corruption)}, severity {cell.severity}"
    show.text(f"{where}: {wrong:,} of {plural(cell.total, 'image')} wrong", "headline")
    variants = run.table("variants")
    failing = variants.loc[~variants[variant_column(cell.corruption, cell.severity)], "image"]
    cases = _stored(run)
    cases = cases[(cases["corruption"] == cell.corruption) & cases["seed"].isin(failing)]
    first_here = cases.index[cases["severity"] == cell.severity]
    milder = cases.index[cases["severity"] < cell.severity]
    _gallery(run, "Failing first at this severity", first_here, f"{cell.key} here")
    _gallery(run, "Failing already at a milder severity, and shown at that", milder, f"{cell.key} milder")

    images = run.table("images")
    from_the_start = int((~images["clean"] & images["image"].isin(failing)).sum())
    too_close = wrong - len(first_here) - len(milder) - from_the_start
    if from_the_start:
        show.text(f"Not shown: {plural(from_the_start, 'image')} that the model also gets wrong untouched.", "note")
    if too_close:
        show.text(f"Not stored: {plural(too_close, 'image')} with no clear answer, such as a tie.", "note")


def _of_class(run: Run, weak: WeakClass) -> None:
    cases = _stored(run)
    cases = cases[cases["seed_label"] == weak.label]
    show.text(f"{weak.name}: {plural(len(cases), 'stored failure')}", "headline")
    _gallery(run, "The mildest first", cases.sort_values("severity", kind="stable").index, weak.key)
    images = run.table("images")
    clean = images.loc[images["label"] == weak.label, "clean"]
    if not clean.all():
        show.text(
            f"Wrong even untouched, and so not shown: {(~clean).sum():,} of {plural(len(clean), 'image')}.", "note"
        )


def _stored(run: Run) -> pd.DataFrame:
    """Return the cases in their stored places. Those that no corruption made have none named."""
    columns = ["seed", "seed_label", "corruption", "severity"]
    if not run.has_cases:
        return pd.DataFrame(columns=columns)
    return reviewed.marked(run).table.reindex(columns=columns).dropna(subset="corruption")


def _gallery(run: Run, title: str, rows: "pd.Index[int]", key: str) -> None:
    if len(rows):
        show.text(f"{title} ({len(rows):,})", "chart-title")
        gallery.gallery(reviewed.marked(run), rows.tolist(), key, gallery.ONE_ROW)
