"""The papers' experiments, with their findings beside ours."""

from collections.abc import Mapping

import pandas as pd
import streamlit as st

from faultlens.core.base.request import Request
from faultlens.core.reports.charts import correlations
from faultlens.core.reports.markup import blocks
from faultlens.core.reports.text.papers import CLAIMS
from faultlens.core.reports.text.sentences import bound
from faultlens.core.reports.views import overview, study_results
from faultlens.core.reports.views.recorded import recorded
from faultlens.core.reports.views.run_charts import charts_from
from faultlens.core.store.run import Run
from faultlens.dashboard import page
from faultlens.dashboard.controls import downloads, forms, history, progress, show, widgets
from faultlens.dashboard.server import render_cache, state

PAGE = page.Page(
    title="Studies",
    icon="biotech",
    section="More",
    order=90,
    question="Do the papers' findings hold for my model?",
    lead="Each study repeats an experiment from RobOT, DRTest, CovTesting or CAGFuzz, and says what we get.",
    studies=tuple(CLAIMS),
)
_PRESETS = {"quick": "Quick: a few minutes at most", "full": "Full: the paper's protocol"}
_DRAWN_APART = {view.table for view in correlations.VIEWS.values()}


def render() -> None:
    named = st.query_params.get("run")
    if (
        named
        and named != st.session_state.get("study in URL")
        and (study := state.workspace().find(named).study) in CLAIMS
    ):
        widgets.preset("study", study)
    study, form = _form()
    shipped = {one.name: one for one in recorded() if one.study == study}
    source = (
        widgets.switch(
            "Results",
            "study source",
            {"own": "Your run", **{name: f"Recorded: {one.title}" for name, one in shipped.items()}},
            label_visibility="collapsed",
        )
        if shipped
        else "own"
    )
    if source in shipped:
        one = shipped[source]
        show.text(f"A recorded result, not computed now. It was made on {one.device} by:", "info")
        st.code(one.command, language=None, wrap_lines=True)
        _results(study, study_results.findings(one.tables), one.tables, None)
    elif run := history.current(study):
        st.session_state["study in URL"] = run.id
        _own(run, form)
    else:
        st.query_params.pop("run", None)
        _beside(study, ["Not run yet. Press Run the study."])


def _form() -> tuple[str, Request | None]:
    with st.container(border=True):
        first, second, third = st.columns([3, 3, 2])
        with first:
            study = widgets.choose("Study", "study", {name: forms.schema(["study"], name)["title"] for name in CLAIMS})
        with second:
            preset = widgets.choose("Size", "study preset", _PRESETS)
        with third:
            settings = {"limit": forms.limit("study", None, "Test images", "auto")}
        about = forms.schema(["study"], study)
        show.text(about["summary"], "chart-title")
        takes_criteria = any(option["name"] == "criteria" for option in about["options"])
        criteria = forms.criteria(study) if takes_criteria else {}
        with st.expander("More options"):
            settings |= forms.budget("study") | forms.effort("study", seconds=False)
            options = forms.options(about, "study", skip=["preset"], drawn=criteria) | {"preset": preset}
        return study, progress.start_button(
            "Run the study", study, state.visitor().subject | settings, options, estimate=preset == "full"
        )


def _own(run: Run, form: Request | None) -> None:
    done, summary = progress.follow(run, form), run.summary
    if done:
        st.html(
            blocks.findings([], summary["warnings"])
            + blocks.text(
                f"{summary['train_images']:,} training and {summary['test_images']:,} test images, within "
                f"{bound(summary)}.",
                "note",
            )
        )
    _results(
        run.study,
        render_cache.findings(run) if done else ["Not finished. The charts show the parts done so far."],
        run.tables(),
        run,
    )
    if done:
        downloads.report_button(run)


def _beside(study: str, ours: list[str]) -> None:
    left, right = st.columns([2, 3], gap="medium")
    left.html(blocks.text("The paper's finding", "chart-title") + blocks.text(CLAIMS[study]))
    right.html(blocks.text("Ours", "chart-title") + "".join(map(blocks.text, ours)))


def _results(study: str, ours: list[str], tables: Mapping[str, pd.DataFrame], run: Run | None) -> None:
    headline = ours[:2] if study == "correlation" else ours
    _beside(study, headline)
    show.charts(charts_from({name: table for name, table in tables.items() if name not in (*_DRAWN_APART, "attacks")}))
    if "gallery" in tables:
        st.html(study_results.gallery(tables["gallery"]) + overview.attacks(tables["attacks"]))
    if _DRAWN_APART & tables.keys():
        _heatmaps(tables, run)
    if rest := ours[len(headline) :]:
        with st.expander("Every view, in words"):
            st.html("".join(map(blocks.text, rest)))


def _heatmaps(tables: Mapping[str, pd.DataFrame], run: Run | None) -> None:
    views = {key: view for key, view in correlations.VIEWS.items() if view.table in tables}
    first, second, third, fourth = st.columns([4, 2, 2, 4])
    with first:
        view = views[widgets.choose("View", "heatmap view", {key: view.title for key, view in views.items()})]
    with second:
        coefficient = widgets.choose("Coefficient", "heatmap coefficient", correlations.COEFFICIENTS)
    with third:
        splits = {"data": "By data set", "family": "By model family", "": "All pooled"}
        split = widgets.choose(
            "Rows", "heatmap split", splits, help="Pooling data sets can make a correlation out of nothing."
        )
    with fourth:
        others = history.runs(
            lambda one: (
                one.study == "correlation" and one.status == "done" and one.request.data != (run and run.request.data)
            )
        )
        added = widgets.choose_many(
            "Add other data sets", "heatmap others", history.titles(others), [], placeholder="Runs on other data"
        )
    parts = [
        tables[view.table],
        *(one.table(view.table) for one in others if one.id in added and view.table in one.table_names()),
    ]
    table = pd.concat(parts, ignore_index=True)
    groups = (
        {" ".join(map(str, key)): rows for key, rows in table.groupby(sorted({"data", split}))}
        if split in table
        else {"": table}
    )
    for scope, rows in groups.items():
        chosen = show.chart(
            correlations.heatmap(rows, view, coefficient, scope),
            coefficient,
            on_select="rerun",
            selection_mode="points",
        )
        if points := [point for point in chosen["selection"]["points"] if "customdata" in point]:
            row, column = points[0]["customdata"][:2]
            show.chart(correlations.scatter(rows, view, row, column, coefficient), scope)
        else:
            show.text("Click a cell to see its scatter.", "note")
