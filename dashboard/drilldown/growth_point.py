"""Behind a point of a coverage curve: the images measured up to there, and what each added."""

from functools import partial

import pandas as pd
import streamlit as st

from faultlens.core.base import UserError
from faultlens.core.base.phrases import plural
from faultlens.core.base.titles import method_title, traits_of
from faultlens.core.reports.charts.chart import Chart, name_of
from faultlens.core.reports.charts.marks import GrowthPoint
from faultlens.core.reports.views.studies.coverage import CoverageView
from faultlens.core.store.run import Run
from faultlens.dashboard.controls import gallery, history, show
from faultlens.dashboard.drilldown import clean_images, marks
from faultlens.dashboard.drilldown.clean_images import Entry
from faultlens.dashboard.server import state


def chart(run: Run, one: Chart, key: str = "") -> None:
    behind = marks.Behind("The images up to this point", "Click a point to see its images.", partial(_images, run))
    marks.chart(one, f"{run.id} {key}", behind)


def _images(run: Run, point: GrowthPoint) -> None:
    is_count = bool(traits_of(point.criterion).get("is_count"))
    reached = f"{point.value:,.0f}" if is_count else f"{point.value:.1%}"
    so_far = f"{reached} {method_title(point.criterion)} after {plural(point.images, 'image')}"
    show.text(f"{name_of(point.source)}: {so_far}", "headline")
    if "contributions" not in run.table_names():
        show.text("This run is from a release that did not store the images' order. Measure again to see them.", "info")
        return
    table = run.table("contributions")
    table = table[table["source"] == point.source].head(point.images)
    table = table.assign(number=range(1, len(table) + 1), helped=table[point.criterion] > 0)
    table = table.sort_values(["helped", "number"], ascending=False)
    show.text(f"{table['helped'].sum():,} of them added to it. Those come first, from this point backwards.", "note")
    entries = _entries(table, point.criterion, CoverageView(run).result["classes"], is_count)
    if cases_run := table["run"].iloc[0]:
        _cases(cases_run, entries, point.key)
    else:
        clean_images.strip(run, entries, point.key)


def _entries(table: pd.DataFrame, criterion: str, names: tuple[str, ...], is_count: bool) -> list[Entry]:
    def caption(added: float) -> str:
        if not added:
            return "nothing new"
        return f"+{added:,.0f}" if is_count else f"+{100 * added:.3g}%"

    rows = zip(table["image"], table["number"], table["label"], table[criterion], strict=True)
    return [Entry(image, f"{number:,}. {names[label]}", caption(added)) for image, number, label, added in rows]


def _cases(run_id: str, entries: list[Entry], key: str) -> None:
    try:
        cases = history.cases(state.workspace().find(run_id))
    except UserError as error:
        raise UserError(f"These are cases of another run, and cannot be shown. {error}") from error
    place = st.container()
    shown = entries[gallery.page_of(len(entries), clean_images.ON_A_PAGE, key)]
    kept = [entry for entry in shown if entry.image in cases.index]
    pictures = cases.images(cases.index.get_indexer(pd.Index([entry.image for entry in kept])))
    place.html(clean_images.figures(list(pictures), kept))
    if len(kept) < len(shown):
        show.text(f"{len(shown) - len(kept):,} on this page are no longer among the cases of run {run_id}.", "info")
