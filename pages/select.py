"""Pick cases by their scores, and see what the picking is worth."""

from dataclasses import replace
from functools import partial

import streamlit as st

from faultlens.core.base import Request
from faultlens.core.reports.charts import score_charts
from faultlens.core.reports.markup import blocks
from faultlens.core.reports.views.studies.select import SelectView
from faultlens.core.store.run import Run
from faultlens.dashboard import page
from faultlens.dashboard.controls import (
    folding,
    forms,
    gallery,
    history,
    in_view,
    names,
    progress,
    reviewed,
    show,
    starting,
    widgets,
)
from faultlens.dashboard.drilldown import fol_bar, marks
from faultlens.dashboard.server import render_cache, state

PAGE = page.Page(
    title="Select",
    icon="filter_alt",
    section="More",
    tab_of=page.PAPERS,
    order=102,
    question="Which test cases are worth training on?",
    lead="A strategy ranks failures by a score and keeps a few. Picking at random is the control that it has to beat.",
    studies=("select",),
)


def render() -> None:
    if (named := history.in_url()) and named.is_for_labelling:
        page.go_to("review", run=named.id)
    pools = history.pools()
    if not pools:
        show.text("There are no cases to pick from yet.", "info")
        page.link("generate", "Generate some")
        return
    opened = history.current("select") if "run" in st.query_params else None
    if opened and "cases" not in st.query_params and any(pool.id == opened.request.cases for pool in pools):
        st.query_params["cases"] = str(opened.request.cases)
    with folding.form(
        opened or _latest_picks(st.query_params.get("cases")), "Pick from other cases, or in another way"
    ):
        source, form = _form(pools)
    run = opened if opened and opened.request.cases == source.id else _latest_picks(source.id)
    if run is None:
        st.query_params.pop("run", None)
        folding.unfold()
        show.text("Nothing has been picked from these cases yet. Press Pick cases.", "info")
    else:
        st.query_params["run"] = run.id
        if progress.follow(run, form):
            _picks(run, source)
    _distributions(source, pools)
    _comparison(source)


def _form(pools: list[Run]) -> tuple[Run, Request | None]:
    first, second, third = st.columns([6, 3, 2])
    with first:
        best = next((pool.id for pool in pools if pool.request.split == "train"), None)
        source = names.choose_run("Cases", "select cases", pools, "cases", best)
    with second:
        method = forms.method("select", "Strategy", "select method")
    with third:
        count = widgets.typed("How many", "select count", placeholder="a tenth")
    show.text(method["summary"], "note")
    options = {"method": method["name"], "count": count}
    if method["options"]:
        with st.expander("More options"):
            options |= forms.options(method, "select", "method.")
    return source, starting.start_button("Pick cases", "select", {"cases": source.id}, options)


def _latest_picks(cases: str | None) -> Run | None:
    return next(iter(history.runs_of("select", lambda run: cases in (None, run.request.cases))), None)


def _picks(run: Run, source: Run) -> None:
    show.result(run)
    page.link("harden", "Retrain on these picks", cases=run.id)
    picks = reviewed.failures(run)
    gallery.gallery(picks, range(len(picks)), run.id, gallery.ONE_ROW)
    st.html(render_cache.once("maps", lambda: score_charts.loss_pictures(run.table("pool")), run))
    in_view.draw("scatter", partial(_scatter, run, source))
    st.html(blocks.glossary(("fol", "zol")))


def _scatter(run: Run, source: Run) -> None:
    pool = run.table("pool")
    strategy = SelectView(run).result["method"]
    scatter = render_cache.once("scatter", lambda: score_charts.fol_against_loss(pool, strategy), run)
    scatter = replace(scatter, note=f"{scatter.note} Drag a box or a lasso around some to see their images.")
    chosen = show.chart(scatter, run.id, on_select="rerun", selection_mode=("points", "box", "lasso"))
    marked = pool["case"].iloc[[point["customdata"][0] for point in chosen["selection"]["points"]]]
    if len(marked):
        cases = reviewed.marked(source)
        show.text(f"{len(marked):,} cases in the marked area", "chart-title")
        gallery.gallery(cases, cases.rows_of(marked), "marked", gallery.ONE_ROW)


def _distributions(source: Run, pools: list[Run]) -> None:
    st.header("FOL by attack and by model")
    if marks.is_asked():
        widgets.preset("select overlay", marks.asked("overlay") or "attack")
        widgets.preset("select others", marks.asked("others").split())
    left, right = st.columns([1, 3])
    with left:
        overlay = widgets.switch("Overlay", "select overlay", {"attack": "By attack", "model": "By model"})
    if overlay == "attack":
        in_view.draw("fol", partial(fol_bar.by_attack, source), now=marks.is_asked())
        return
    with right:
        added = _others(source, pools)
    runs = [source, *map(state.workspace().find, added)]
    in_url = {"overlay": overlay, "others": " ".join(added)}
    in_view.draw("fol", partial(fol_bar.by_model, runs, in_url), now=True)


def _others(source: Run, pools: list[Run]) -> list[str]:
    """Offer the runs with the same budget: FOL scales with it, and has another form for each norm."""
    threat = history.cases(source).about["threat"]
    alike = [pool for pool in pools if pool.id != source.id and pool.cases().about["threat"] == threat]
    titles = names.titles([source, *alike])
    others = {pool.id: titles[pool.id] for pool in alike}
    hint = "Runs with the same budget" if others else "Generate cases against another model, at this budget"
    return widgets.choose_many("Compare with", "select others", others, [], placeholder=hint)


def _comparison(source: Run) -> None:
    st.header("Does the strategy matter?")
    found = history.runs_of("selection", lambda run: run.request.cases == source.id)
    if not found:
        show.text("Retrain once for each strategy and share, then test every model. On the default it takes a minute.")
    elif progress.follow(found[0]):
        show.result(found[0])
    if found:
        in_view.draw("comparison", lambda: show.charts(render_cache.charts(found[0], ["results"])))
    settings = {"cases": source.id, "device": state.visitor().subject["device"]}
    starting.start_button("Compare by retraining", "selection", settings, {}, opens=False)
