"""The robustness figure, and what lies behind it."""

import pandas as pd
import streamlit as st

from faultlens.core.base.presets import ADAPTIVE, EXHAUSTIVE, QUICK
from faultlens.core.base.request import Request
from faultlens.core.reports.charts import result_charts
from faultlens.core.reports.markup import blocks, tables
from faultlens.core.reports.text.sentences import number_text, rate_text
from faultlens.core.reports.views.lookup import view_of
from faultlens.core.reports.views.studies.evaluate import EvaluateView
from faultlens.core.store.run import Run
from faultlens.dashboard import page, sidebar
from faultlens.dashboard.behind import weak_class
from faultlens.dashboard.controls import (
    downloads,
    forms,
    history,
    in_view,
    progress,
    show,
    side_by_side,
    starting,
    widgets,
)
from faultlens.dashboard.server import render_cache, state

PAGE = page.Page(
    title="Evaluate",
    icon="verified",
    section="Break",
    order=40,
    question="How robust is the model, at worst?",
    lead="Every image is attacked, and those nearest to breaking at length. Only the survivors count as robust.",
    studies=("evaluate",),
    asks_engine=True,
)
_PRESETS = {
    ADAPTIVE: "Adaptive: the figure to report",
    EXHAUSTIVE: "Exhaustive: a slow, fixed ensemble",
    QUICK: "Quick: for exploring",
}


def render() -> None:
    form = _form()
    run = history.current("evaluate")
    if run is None:
        show.text(
            "Nothing has been evaluated yet. Press Evaluate; if it would be slow, you get an estimate first.", "info"
        )
        return
    if not progress.follow(run, form):
        return
    show.result(run)
    st.html(view_of(run).tiles())
    with st.container(horizontal=True, vertical_alignment="center"):
        downloads.report_button(run)
        if run.has_cases:
            page.link("review", "Review the failures", run=run.id)
        if not run.request.suite and EvaluateView(run).fails_at_worst:
            page.link("everyday", "Try everyday changes")
    if run.request.suite:
        replay = run.table("replay").drop(columns="digest", errors="ignore")
        st.dataframe(replay.sort_values("fixed", kind="stable"), hide_index=True)
        return
    weak_class.charts(run, render_cache.charts(run, ["curve", "by_class"]))
    in_view.draw("attacks", lambda: show.charts(render_cache.charts(run, ["stages", "attacks"]), "attacks"))
    _side_by_side(run)
    with st.expander("Every metric"):
        st.html(tables.metrics(view_of(run).metrics()))
        if "attacks" in run.table_names():
            st.html(tables.attacks(run.table("attacks")))


def _form() -> Request | None:
    subject = state.visitor().subject
    with st.container(border=True):
        first, second, third, fourth = st.columns([3.4, 4, 2.2, 3.4])
        with first:
            preset = widgets.choose("Attacks", "evaluate preset", _PRESETS)
        with second:
            settings = forms.budget("evaluate")
        with third:
            settings["limit"] = forms.limit("evaluate", 200)
        with fourth:
            others = widgets.choose_many(
                "Also evaluate", "evaluate others", sidebar.models_for(subject["data"]), [], placeholder="other models"
            )
        with st.expander("More options"):
            options = forms.options(forms.schema(["study"], "evaluate"), "evaluate", drawn={"preset": preset})
            settings |= forms.effort("evaluate")
        also = [sidebar.with_model(other) | settings for other in others]
        return starting.start_button("Evaluate", "evaluate", subject | settings, options, also=also, estimate=True)


def _side_by_side(run: Run) -> None:
    def comparable(other: Run) -> bool:
        return all(
            getattr(other.request, name) == getattr(run.request, name) for name in ("data", "norm", "budget", "suite")
        )

    if_none = "Evaluate another model on the same data and budget, or name some under Also evaluate."
    runs = side_by_side.chosen_runs(run, comparable, if_none)
    if not runs:
        return
    rows = []
    for name, one in runs.items():
        view = EvaluateView(one)
        clean = rate_text(view.result["clean"])
        robust = rate_text(view.result["robust"])
        clever = number_text(view.metrics().get("clever_l2"))
        rows.append((name, clean, robust, clever, ", ".join(view.caveats())))
    st.html(blocks.table(rows, ("Model", "Clean", "Robust", "CLEVER L2", "Caveats")))
    if curves := [one.table("curve").assign(model=name) for name, one in runs.items() if "curve" in one.table_names()]:
        show.chart(result_charts.curve(pd.concat(curves)), "side by side")
