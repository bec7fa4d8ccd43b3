"""New images beside labelled ones: drift, outliers, a guess at the accuracy, and what to label."""

from functools import partial

import pandas as pd
import streamlit as st

from faultlens.core.base import Request, UserError
from faultlens.core.base.named_sets import NAMED_SETS
from faultlens.core.base.phrases import plural
from faultlens.core.base.request import PYTHON_OBJECT
from faultlens.core.reports.charts.chart import BLUE, GREY, RED
from faultlens.core.reports.markup import blocks, gating
from faultlens.core.reports.views.lookup import view_of
from faultlens.core.reports.views.studies.monitor import MonitorView
from faultlens.core.results import monitoring
from faultlens.core.results.feature_map import within
from faultlens.core.results.labels import data_label
from faultlens.core.store import labelling
from faultlens.core.store.reviews import Verdict
from faultlens.core.store.run import MONITOR, Run
from faultlens.dashboard import page, sidebar
from faultlens.dashboard.controls import (
    actions,
    downloads,
    feature_map,
    folding,
    forms,
    gallery,
    history,
    in_view,
    own_entries,
    progress,
    rules,
    show,
    starting,
    widgets,
)
from faultlens.dashboard.server import engine_client, render_cache, state
from faultlens.dashboard.setup import file_fields

PAGE = page.Page(
    title="Monitor",
    icon="monitor_heart",
    section="Fix and ship",
    order=90,
    question="Does the model still work on new images?",
    lead="New images need no labels. They are compared with the labelled images in the sidebar, the reference.",
    studies=(MONITOR,),
    asks_engine=True,
)
_CASE_STUDY = {"model": "minicnn", "data": "washers"}
_NIGHT_SHIFT = "washers-night"
_OTHER = "other"
_BATCH = "monitor batch"
_ON_A_PAGE = 24
_RULES_HELP = (
    "Separate them by commas. A rule can name `drift`, `outliers`, `predicted[CLASS]` or, with labels, `clean`."
)


def render() -> None:
    run = history.current(MONITOR)
    form = _form(run)
    if run is None:
        show.text("Nothing has been compared yet. Give some new images, and press Compare.", "info")
        actions.button("Try it on the case study", "monitor case study", _start_case_study, icon=":material/school:")
        return
    if not progress.follow(run, form):
        return
    view = MonitorView(run)
    rules.gate(run)
    show.html(blocks.text(view.headline(), "headline") + blocks.findings([], view.warnings()))
    show.html(view.tiles())
    left, right = st.columns([8, 5], gap="medium")
    with left:
        for html in render_cache.once("pictures", lambda: [view.side_by_side(), *view.finding_cards()], run):
            with st.container(border=True):
                show.html(html)
    with right:
        _next_steps(view)
    st.header("Where they lie among the known images")
    in_view.draw("map", partial(_map, view), now=feature_map.LASSO in st.query_params)
    st.header("What has changed")
    in_view.draw("charts", lambda: show.charts(render_cache.charts(run)))
    for table in view.report_tables():
        show.html(gating.table(table))


def _start_case_study() -> None:
    sidebar.use(_CASE_STUDY)
    widgets.preset(_BATCH, _NIGHT_SHIFT)
    settings = state.visitor().subject | {"data": _NIGHT_SHIFT, "reference": _CASE_STUDY["data"]}
    starting.open_run(starting.submit(engine_client.request_for(MONITOR, settings)))


def _form(shown: Run | None) -> Request | None:
    subject = state.visitor().subject
    offered = _batches(subject["data"])
    if handed := st.query_params.pop("new", None):
        widgets.preset(_BATCH, handed if handed in offered else _OTHER)
        widgets.preset(f"{_BATCH} path", "" if handed in offered else handed)
        folding.unfold()
    with folding.form(shown, "Compare other images, or change the settings"):
        first, second, third = st.columns([5, 6, 2])
        with first:
            data = widgets.choose("New images", _BATCH, history.distinct(offered))
        with second:
            required = rules.typed_rules(MONITOR, "such as drift<=0, outliers<=0.05", _RULES_HELP)
        with third:
            settings = {"limit": forms.limit(MONITOR, None)}
        if data == _OTHER:
            data = file_fields.one_file("A zip of images, or an .npz", _BATCH, ["zip", "npz"])
        with st.expander("More options"):
            options = forms.options(forms.schema(["study"], MONITOR), MONITOR, drawn=required)
            settings |= forms.effort(MONITOR, seconds=False)
        if not data:
            st.button("Compare", type="primary", disabled=True, help="Give the new images first.")
            return None
        settings = subject | settings | {"data": data, "reference": subject["data"]}
        return starting.start_button("Compare", MONITOR, settings, options, estimate=True)


def _batches(reference: str) -> dict[str, str]:
    """Offer the case study's own batch, those that were compared before, and any other data."""
    is_case_study = reference == _CASE_STUDY["data"]
    offered = {_NIGHT_SHIFT: f"{_NIGHT_SHIFT}, from a dimmer camera"} if is_case_study else {}
    offered[_OTHER] = "A folder, a sheet or an upload"
    earlier = history.offered(lambda run: run.study == MONITOR and run.request.data not in (*NAMED_SETS, PYTHON_OBJECT))
    offered |= {run.request.data: data_label(run) for run in earlier}
    entries = own_entries.listed("data")
    offered |= {entry.settings["data"]: own_entries.title(entry, entries) for entry in entries}
    offered |= {name: name for name, named in NAMED_SETS.items() if not named.is_download and name not in offered}
    return {data: title for data, title in offered.items() if data != reference}


def _next_steps(view: MonitorView) -> None:
    run = view.run
    given = labelling.every_label(run)
    if view.result["to_label"]:
        with st.container(border=True, gap="xsmall"):
            show.text("Label a few, and know", "chart-title")
            show.text(view.accuracy_sentence())
            page.link("review", "Go on labelling" if view.measured else "Label a fair sample", run=run.id, view="one")
    with st.container(border=True, gap="xsmall"):
        _picking(run)
    with st.container(border=True, gap="xsmall"):
        _adapting(run)
    with st.container(horizontal=True, vertical_alignment="center"):
        downloads.report_button(run)
        downloads.other_reports(run)
        if (given["review"] == Verdict.RELABELLED).any():
            downloads.new_labels_button(run)
    for note in view.result["notes"]:
        show.text(note, "note")


def _picking(run: Run) -> None:
    show.text("Find its mistakes", "chart-title")
    show.text("A strategy picks the images that are likeliest to be wrong, of every kind. Label them to train on.")
    first, second = st.columns([3, 2])
    with first:
        strategies = forms.option_of("select", "method")["choices"] or []
        titles = {name: forms.schema(["selector"], name)["title"] for name in strategies}
        method = widgets.choose("Strategy", "monitor strategy", titles, "deepgini")
    with second:
        count = widgets.typed("How many", "monitor picks", 50)
    starting.start_button("Pick images", "select", {"cases": run.id}, {"method": method, "count": count}, opens=False)
    for picks in history.runs_of("select", lambda one: one.request.cases == run.id)[:1]:
        if picks.is_done or progress.follow(picks):
            page.link("review", f"Label the {plural(picks.summary['selected'], 'pick')}", run=picks.id, view="one")


def _adapting(run: Run) -> None:
    show.text("Adapt the model", "chart-title")
    show.text("This refits batch norm to the new images, and fine-tunes a copy on those that you have labelled.")
    starting.start_button("Adapt", "harden", {"cases": run.id}, {"method": "adapt"}, opens=False)
    for adapted in history.runs_of("harden", lambda one: one.request.cases == run.id)[:1]:
        if adapted.is_done or progress.follow(adapted):
            show.text(next(iter(view_of(adapted).findings())).text)
            page.link("harden", "Open the adapted model", run=adapted.id)


@st.fragment
def _map(view: MonitorView) -> None:
    run = view.run
    try:
        with st.spinner("Laying out the map"):
            places: pd.DataFrame = engine_client.ask("map_of_new_images", run.request, run=run.id)
    except UserError as error:
        show.text(str(error), "warning")
        return
    table = render_cache.once("mapped", partial(_mapped, run), run).join(places)
    codes = (table["image"] != "").astype(int) + table["outlier"].eq(True).astype(int)
    colouring = feature_map.Colouring(codes.tolist(), ["reference", "new", "new, and an outlier"], [GREY, BLUE, RED])
    left, right = st.columns([7, 6], gap="medium")
    with left:
        lasso = feature_map.draw(run.id, table, colouring, None)
    with right:
        if (chosen := within(lasso, table)) is None:
            show.text("Drag around some points to see the new images among them.", "info")
            show.text("The map has a sample of each set, laid out by the model's features, as on Explore.", "note")
            return
        new = table[chosen & (table["image"] != "")].sort_values("outlier_score", ascending=False, kind="stable")
        show.text(
            f"{plural(len(new), 'new image')}, and {int(chosen.sum()) - len(new):,} of the reference.", "headline"
        )
        st.button("Clear", type="tertiary", icon=":material/close:", on_click=feature_map.clear)
        place = st.container()
        if len(shown := new.iloc[gallery.page_of(len(new), _ON_A_PAGE, lasso)]):
            pictures = run.pictures(monitoring.MAP_PICTURES, shown.index.tolist())
            place.html(
                view.predicted_strip(pictures, shown["image"].tolist(), "six")
                + blocks.text("The strangest come first, each above the model's prediction.", "note")
            )


def _mapped(run: Run) -> pd.DataFrame:
    scores = run.table("images").set_index("image")[["outlier", "outlier_score"]]
    return run.table(monitoring.MAP_FEATURES)[["image"]].join(scores, on="image")
