"""The papers' experiments, with their findings beside ours."""

from collections.abc import Mapping

import pandas as pd
import streamlit as st

from faultlens.core.base.norms import threat_text
from faultlens.core.base.request import Request
from faultlens.core.reports.charts import correlations
from faultlens.core.reports.markup import blocks, cards
from faultlens.core.reports.markup.tables import attacks as attacks_table
from faultlens.core.reports.text.figures import Heatmap
from faultlens.core.reports.text.findings import Finding
from faultlens.core.reports.views.experiment_view import ExperimentView
from faultlens.core.reports.views.lookup import experiment_views
from faultlens.core.reports.views.recorded import recorded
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
    studies=tuple(experiment_views()),
    asks_engine=True,
)
_PRESETS = {"quick": "Quick: a few minutes at most", "full": "Full: the paper's protocol"}


def render() -> None:
    named = st.query_params.get("run")
    if (
        named
        and named != st.session_state.get("study in URL")
        and (study := state.workspace().find(named).study) in experiment_views()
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
        _results(study, list(experiment_views()[study].findings_from(one.tables)), one.tables, None)
    elif run := history.current(study):
        st.session_state["study in URL"] = run.id
        _own(run, form)
    else:
        st.query_params.pop("run", None)
        _beside(study, [Finding("Not run yet. Press Run the study.")])


def _form() -> tuple[str, Request | None]:
    with st.container(border=True):
        first, second, third = st.columns([3, 3, 2])
        with first:
            study = widgets.choose(
                "Study", "study", {name: forms.schema(["study"], name)["title"] for name in experiment_views()}
            )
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
    done = progress.follow(run, form)
    if done:
        result = ExperimentView(run).result
        sizes = f"{result['train_images']:,} training and {result['test_images']:,} test images"
        st.html(
            blocks.findings([], run.summary["warnings"])
            + blocks.text(f"{sizes}, within {threat_text(**result['threat'])}.", "note")
        )
    _results(
        run.study,
        render_cache.findings(run) if done else [Finding("Not finished. The charts show the parts done so far.")],
        run.tables(),
        run,
    )
    if done:
        downloads.report_button(run)


def _beside(study: str, ours: list[Finding]) -> None:
    left, right = st.columns([2, 3], gap="medium")
    left.html(blocks.text("The paper's finding", "chart-title") + blocks.text(experiment_views()[study].claim))
    right.html(blocks.text("Ours", "chart-title") + _paragraphs(ours))


def _results(study: str, ours: list[Finding], tables: Mapping[str, pd.DataFrame], run: Run | None) -> None:
    view = experiment_views()[study]
    _beside(study, [finding for finding in ours if not finding.is_detail])
    show.charts(view.charts_from(tables))
    if "gallery" in tables:
        st.html(cards.gallery(tables["gallery"]) + attacks_table(tables["attacks"]))
    if heatmaps := [heatmap for heatmap in view.heatmaps if heatmap.table in tables]:
        _heatmaps(study, heatmaps, tables, run)
    if details := [finding for finding in ours if finding.is_detail]:
        with st.expander("Every view, in words"):
            st.html(_paragraphs(details))


def _paragraphs(findings: list[Finding]) -> str:
    return "".join(blocks.text(finding.text) for finding in findings)


def _heatmaps(study: str, heatmaps: list[Heatmap], tables: Mapping[str, pd.DataFrame], run: Run | None) -> None:
    views = {heatmap.title: heatmap for heatmap in heatmaps}
    first, second, third, fourth = st.columns([4, 2, 2, 4])
    with first:
        view = views[widgets.choose("View", "heatmap view", {title: title for title in views})]
    with second:
        coefficient = widgets.choose("Coefficient", "heatmap coefficient", correlations.COEFFICIENTS)
    with third:
        splits = {"data": "By data set", "family": "By model family", "": "All pooled"}
        split = widgets.choose(
            "Rows", "heatmap split", splits, help="Pooling data sets can make a correlation out of nothing."
        )
    with fourth:
        others = history.runs(
            lambda one: one.study == study and one.is_done and one.request.data != (run and run.request.data)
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
