"""Behind an audit's slice, class or cell of the confusion matrix: its mistakes, and the way to review them."""

from collections.abc import Callable, Sequence
from functools import partial

import streamlit as st

from faultlens.core.base.phrases import plural
from faultlens.core.reports.charts.chart import Chart
from faultlens.core.reports.charts.marks import ConfusionCell, Mark
from faultlens.core.reports.markup import strips
from faultlens.core.reports.views.studies.audit import HOW_TO_READ, AuditView
from faultlens.core.store.run import Run
from faultlens.dashboard.controls import gallery, reviewed, show
from faultlens.dashboard.drilldown import clean_images, confusion_cell, marks


def charts(run: Run, some: Sequence[Chart], review_link: Callable[[str, int], None]) -> None:
    """`review_link` draws the link to a subset's cases, from its key and their number."""
    behind = marks.Behind("The images behind it", "Click for the images.", partial(_images, run, review_link))
    show.charts(some, run.id, partial(marks.chart, behind=behind))


def _images(run: Run, review_link: Callable[[str, int], None], mark: Mark) -> None:
    if isinstance(mark, ConfusionCell) and mark.label == mark.prediction:
        confusion_cell.images(run, mark)
        return
    cases = reviewed.marked(run)
    found = AuditView(run).subset(mark.key, cases.table)
    assert found is not None and found.images is not None  # its chart was drawn from the same tables
    wrong = found.images[~found.images["clean"]]
    of_all = "" if isinstance(mark, ConfusionCell) else f"{len(wrong):,} of "
    show.text(f"{found.title}: {of_all}{plural(len(found.images), 'image')}", "headline")
    if len(found.rows):
        with st.container(horizontal=True, vertical_alignment="center"):
            show.text(f"{HOW_TO_READ} The most suspect labels come first.", "note")
            review_link(mark.key, len(found.rows))
        place = st.container()
        rows = found.rows[gallery.page_of(len(found.rows), clean_images.ON_A_PAGE, mark.key)]
        place.html(strips.case_strip(cases, rows.tolist()))
    unstored = wrong.loc[~wrong["image"].isin(cases.table["seed"].iloc[found.rows]), "image"]
    if len(unstored):
        show.text(f"Not stored as cases ({len(unstored):,})", "chart-title")
        clean_images.strip(run, [clean_images.Entry(image, image) for image in unstored], f"{mark.key} unstored")
