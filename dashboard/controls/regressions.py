"""A comparison's figures, and the images that regressed."""

import streamlit as st

from faultlens.core.reports.markup import blocks, gating
from faultlens.core.reports.text import changes as words
from faultlens.core.results.comparison import CHANGES, FLIPPED, Comparison
from faultlens.core.results.measures import PAIRED_MEASURES, paired_measure
from faultlens.core.store.run import Run
from faultlens.dashboard.controls import gallery, show, widgets
from faultlens.dashboard.server import render_cache

_ON_A_PAGE = 16


def draw(run: Run, comparison: Comparison) -> None:
    st.html(gating.change_tiles(comparison))
    if comparison["measures"]:
        _images(run, comparison)
    if FLIPPED in run.table_names():
        _flips(run, comparison)
    if any("[" in name for name in comparison["measures"]):
        with st.expander("Each measure, with each class's recall and precision"):
            st.html("".join(map(gating.table, words.measures_table(comparison, "", main=True))))
    for table in words.measures_table(comparison, "", main=False):
        with st.expander("Each corruption"):
            st.html(gating.table(table))
    if comparison["measures"]:
        show.text(words.tests_explained(comparison), "note")


def _flips(run: Run, comparison: Comparison) -> None:
    rows = render_cache.once(FLIPPED, lambda: run.table(FLIPPED), run)
    with st.expander(f"Predictions that flip ({len(rows):,})", expanded=not comparison["measures"]):
        show.text(gating.FLIPS_EXPLAINED, "note")
        place = st.container()
        shown = rows.iloc[gallery.page_of(len(rows), _ON_A_PAGE, f"flipped {run.id}")]
        place.html(gating.regressed_images(run, comparison, shown))


def _images(run: Run, comparison: Comparison) -> None:
    changes = render_cache.once(CHANGES, lambda: run.table(CHANGES), run)
    found = {measure: words.regressed_rows(changes, measure) for measure in PAIRED_MEASURES}
    titles = {
        name: f"{paired_measure(name).paired_where.capitalize()} ({len(rows):,})"
        for name, rows in found.items()
        if len(rows)
    }
    if not titles:
        show.text("No image regressed.", "note")
        return
    with st.container(horizontal=True, vertical_alignment="center"):
        st.html(blocks.text("Images that regressed", "chart-title"), width="content")
        measure = widgets.switch("Images that regressed", f"regressed {run.id}", titles, label_visibility="collapsed")
    place = st.container()
    rows = found[measure]
    shown = rows.iloc[gallery.page_of(len(rows), _ON_A_PAGE, f"regressed {run.id} {measure}")]
    place.html(gating.regressed_images(run, comparison, shown))
