"""How much of the model do the tests exercise?"""

from dataclasses import replace
from functools import partial

import streamlit as st

from faultlens.core.base import Request
from faultlens.core.base.named_sets import NAMED_SETS
from faultlens.core.reports.charts import result_charts
from faultlens.core.reports.markup import blocks, cards
from faultlens.core.reports.views.lookup import view_of
from faultlens.core.reports.views.studies.coverage import CoverageView
from faultlens.core.store.run import Run
from faultlens.dashboard import page
from faultlens.dashboard.controls import (
    downloads,
    folding,
    forms,
    history,
    in_view,
    names,
    own_entries,
    owners,
    progress,
    show,
    starting,
    widgets,
)
from faultlens.dashboard.drilldown import growth_point, marks
from faultlens.dashboard.server import render_cache, state

PAGE = page.Page(
    title="Coverage",
    icon="grid_on",
    section="More",
    tab_of=page.PAPERS,
    order=104,
    question="How much of the model do the tests exercise?",
    lead="Coverage counts how many of the model's inner states a set of images brings out.",
    studies=("coverage",),
)
_CLEAN_IMAGES = 2000
_GROWTH_HEIGHT = 620
_NEURONS_HEIGHT = 520


def render() -> None:
    run = history.current("coverage")
    form = _form(run)
    if run is None:
        show.text(
            "Nothing has been measured yet. Press Measure; add an attack's and a fuzzer's cases to compare.", "info"
        )
        return
    if not progress.follow(run, form):
        return
    show.result(run)
    st.html(view_of(run).tiles())
    in_view.draw("growth", partial(_growth, run), _GROWTH_HEIGHT, now=marks.is_asked())
    in_view.draw("layers", partial(_charts, run, "layers"))
    in_view.draw("neurons", partial(_neurons, run), _NEURONS_HEIGHT)
    if "surprise" in run.table_names():
        in_view.draw("surprise", partial(_charts, run, "surprise"))
    with st.expander("What counted as a neuron"):
        rows = [(layer["name"], layer["kind"], layer["size"]) for layer in CoverageView(run).result["layers"]]
        st.html(blocks.table(rows, ("Layer", "Kind", "Neurons")))
    downloads.report_button(run)


def _form(shown: Run | None) -> Request | None:
    subject = state.visitor().subject
    found = history.pools(lambda run: run.request.data == subject["data"])
    with folding.form(shown):
        left, middle, right = st.columns([5, 2.4, 1.6])
        with left:
            hint = "None: clean images only" if found else "Generate some cases first"
            cases = widgets.choose_many("Cases to add", "coverage cases", names.titles(found), [], placeholder=hint)
        with right:
            settings = {"limit": forms.limit("coverage", _CLEAN_IMAGES, "Clean images")}
        with middle:
            settings["reference"] = _reference(subject["data"]) or subject.get("reference")
        criteria = forms.criteria("coverage")
        with st.expander("More options"):
            about = forms.schema(["study"], "coverage")
            options = forms.options(about, "coverage", skip=["more_cases"], drawn=criteria)
        return starting.start_button("Measure", "coverage", subject | settings, options | {"more_cases": cases or None})


def _reference(data: str) -> str | None:
    entries = own_entries.listed("data")
    offered = {name: name for name in NAMED_SETS}
    offered |= {entry.settings["data"]: own_entries.title(entry, entries) for entry in entries}
    titles = {"": "The data's training images"} | {name: title for name, title in offered.items() if name != data}
    explanation = "The images that the model was trained on, which most criteria need. Add your own on Set-up."
    return (
        widgets.choose("Reference", "coverage reference", titles, help=explanation, owner=owners.in_sidebar()) or None
    )


def _growth(run: Run) -> None:
    state.server().answers.warm_up()  # it reads the images behind a point
    show.charts(render_cache.charts(run, ["growth"]), draw=partial(growth_point.chart, run))


def _charts(run: Run, table: str) -> None:
    show.charts(render_cache.charts(run, [table]), table)


def _neurons(run: Run) -> None:
    table = run.table("neurons")
    every = render_cache.once("neurons", lambda: result_charts.neuron_map(table), run)
    chosen = show.chart(
        replace(every, note=f"Click one to see what excites it most. {every.note}"),
        run.id,
        on_select="rerun",
        selection_mode="points",
    )
    points = chosen["selection"]["points"]
    neuron = table.iloc[points[0]["customdata"][0] if points else 0]
    show.text(f"The images that excite neuron {neuron['neuron']} of {neuron['layer']} most", "chart-title")
    classes = CoverageView(run).result["classes"]
    pictures = run.pictures("neurons")
    shown = zip(neuron["pictures"], neuron["labels"], neuron["values"], strict=True)
    figures = [cards.figure(pictures[row], classes[label], f"{value:.3g}") for row, label, value in shown]
    st.html(blocks.grid(figures, "strip"))
