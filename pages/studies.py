"""The papers' experiments, with their findings beside ours."""

import pandas as pd
import streamlit as st

from faultlens.core.base import Request
from faultlens.core.base.norms import threat_text
from faultlens.core.reports.charts import correlations
from faultlens.core.reports.markup import blocks, cards
from faultlens.core.reports.markup.tables import attacks as attacks_table
from faultlens.core.reports.text.findings import Finding
from faultlens.core.reports.views.experiment_view import ExperimentView, Tables
from faultlens.core.reports.views.lookup import experiment_views
from faultlens.core.reports.views.recorded import Recorded, recorded
from faultlens.core.results.experiments import Heatmap
from faultlens.core.store.run import Run
from faultlens.dashboard import page
from faultlens.dashboard.controls import (
    downloads,
    folding,
    forms,
    history,
    in_view,
    names,
    progress,
    show,
    starting,
    widgets,
)
from faultlens.dashboard.drilldown import correlation_cell, marks
from faultlens.dashboard.server import render_cache, state

PAGE = page.Page(
    title="Studies",
    icon="biotech",
    section="More",
    tab_of=page.PAPERS,
    order=106,
    question="Do the papers' findings hold for my model?",
    lead="Each study repeats an experiment from RobOT, DRTest, CovTesting or CAGFuzz, and says what we get.",
    studies=tuple(experiment_views()),
    asks_engine=True,
)
_PRESETS = {"quick": "Quick: a few minutes at most", "full": "Full: the paper's protocol"}
_SPLITS = {"data": "By data set", "family": "By model family", "": "All pooled"}
_OWN = "own"


def render() -> None:
    _follow_the_url()
    left, right = st.columns([2, 3], vertical_alignment="bottom")
    with left:
        titles = {name: forms.schema(["study"], name)["title"] for name in experiment_views()}
        study = widgets.choose("Study", "study", titles)
    with right:
        shipped = _chosen_recording(study)
    show.text(forms.schema(["study"], study)["summary"], "chart-title")
    run = None if shipped else history.current(study)
    form = _form(study, shipped or run)
    if shipped:
        st.query_params.pop("run", None)
        show.text(f"A recorded result, not computed now. It was made on {shipped.device} by:", "info")
        st.code(shipped.command, language=None, wrap_lines=True)
        _results(study, list(experiment_views()[study].findings_from(shipped.tables)), shipped.tables, shipped)
    elif run:
        st.session_state["study in URL"] = run.id
        _own(run, form)
    else:
        st.query_params.pop("run", None)
        _beside(study, [Finding("Not run yet. Press Run the study.")])


def _follow_the_url() -> None:
    """Choose the study of the run that a link names; for a link to a mark, also the result that it is in."""
    recording = next((one for one in recorded() if one.name == marks.asked("recorded")), None)
    is_linked = marks.is_asked() or in_view.AT in st.query_params
    if is_linked:
        widgets.preset("study source", recording.name if recording else _OWN)
    named = st.query_params.get("run")
    if is_linked and recording:
        widgets.preset("study", recording.study)
    elif named != st.session_state.get("study in URL") and (run := history.in_url()) and run.study in PAGE.studies:
        widgets.preset("study", run.study)
        widgets.preset("study source", _OWN)  # so that a study which was just started shows its progress


def _chosen_recording(study: str) -> Recorded | None:
    shipped = {one.name: one for one in recorded() if one.study == study}
    if not shipped:
        return None
    titles = {_OWN: "Your run"} | {name: f"Recorded: {one.title}" for name, one in shipped.items()}
    return shipped.get(widgets.switch("Results", "study source", titles, label_visibility="collapsed"))


def _form(study: str, shown: Run | Recorded | None) -> Request | None:
    with folding.form(shown, "Run it on the sidebar's model and data"):
        first, second = st.columns(2)
        with first:
            preset = widgets.choose("Size", "study preset", _PRESETS)
        with second:
            settings = {"limit": forms.limit("study", None, "Test images", "auto")}
        about = forms.schema(["study"], study)
        takes_criteria = any(option["name"] == "criteria" for option in about["options"])
        criteria = forms.criteria(study) if takes_criteria else {}
        with st.expander("More options"):
            settings |= forms.budget("study") | forms.effort("study", seconds=False)
            options = forms.options(about, "study", skip=["preset"], drawn=criteria) | {"preset": preset}
        return starting.start_button(
            "Run the study", study, state.visitor().subject | settings, options, estimate=preset == "full"
        )


def _own(run: Run, form: Request | None) -> None:
    done = progress.follow(run, form)
    if done:
        result = ExperimentView(run).result
        sizes = f"{result['train_images']:,} training and {result['test_images']:,} test images"
        show.html(
            blocks.findings([], run.summary["warnings"])
            + blocks.text(f"{sizes}, within {threat_text(**result['threat'])}.", "note")
        )
    ours = render_cache.findings(run) if done else [Finding("Not finished. The charts show the parts done so far.")]
    _results(run.study, ours, run.tables(), run)
    if done:
        downloads.report_button(run)


def _beside(study: str, ours: list[Finding]) -> None:
    left, right = st.columns([2, 3], gap="medium")
    left.html(blocks.text("The paper's finding", "chart-title") + blocks.text(experiment_views()[study].claim))
    right.html(blocks.text("Ours", "chart-title") + _paragraphs(ours))


def _results(study: str, ours: list[Finding], tables: Tables, source: Run | Recorded) -> None:
    view = experiment_views()[study]
    main = [finding for finding in ours if not finding.is_detail] or ours
    _beside(study, main)
    show.charts(view.charts_from(tables))
    if "gallery" in tables:
        st.html(cards.gallery(tables["gallery"]) + attacks_table(tables["attacks"]))
    if heatmaps := [heatmap for heatmap in view.heatmaps if heatmap.table in tables]:
        in_view.draw("heatmaps", lambda: _heatmaps(study, heatmaps, tables, source), now=True)
    if details := [finding for finding in ours if finding not in main]:
        with st.expander("Every view, in words"):
            show.html(_paragraphs(details))


def _paragraphs(findings: list[Finding]) -> str:
    return "".join(blocks.text(finding.text) for finding in findings)


def _heatmaps(study: str, heatmaps: list[Heatmap], tables: Tables, source: Run | Recorded) -> None:
    if marks.is_asked():
        for name in ("view", "coefficient", "split"):
            widgets.preset(f"heatmap {name}", marks.asked(name))
        widgets.preset("heatmap others", marks.asked("others").split())
    views = {heatmap.title: heatmap for heatmap in heatmaps}
    first, second, third, fourth = st.columns([4, 2, 2, 4])
    with first:
        view = views[widgets.choose("View", "heatmap view", {title: title for title in views})]
    with second:
        coefficient = widgets.choose("Coefficient", "heatmap coefficient", correlations.COEFFICIENTS)
    with third:
        warning = "Pooling data sets can make a correlation out of nothing."
        split = widgets.choose("Rows", "heatmap split", _SPLITS, help=warning)
    with fourth:
        others = _on_other_data(study, source)
    more = [one.table(view.table) for one in others if view.table in one.table_names()]
    table = pd.concat([tables[view.table], *more], ignore_index=True)
    in_url = {
        "recorded": source.name if isinstance(source, Recorded) else "",
        "view": view.title,
        "coefficient": coefficient,
        "split": split,
        "others": " ".join(one.id for one in others),
    }
    for scope, rows in _scopes(table, split).items():
        correlation_cell.chart(rows, view, coefficient, scope, in_url)


def _on_other_data(study: str, source: Run | Recorded) -> list[Run]:
    data = source.request.data if isinstance(source, Run) else None
    offered = history.runs_of(study, lambda one: one.is_done and one.request.data != data)
    titles = names.titles(offered)
    added = widgets.choose_many("Add other data sets", "heatmap others", titles, [], placeholder="Runs on other data")
    return [one for one in offered if one.id in added]


def _scopes(table: pd.DataFrame, split: str) -> dict[str, pd.DataFrame]:
    if split not in table:
        return {"": table}
    return {" ".join(map(str, key)): rows for key, rows in table.groupby(sorted({"data", split}))}
