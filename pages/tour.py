"""The tour: the whole loop, computed live."""

from collections.abc import Callable
from functools import partial

import pandas as pd
import streamlit as st

from faultlens.core.base.phrases import coverage_text
from faultlens.core.reports.charts import result_charts, score_charts
from faultlens.core.reports.charts.chart import Chart
from faultlens.core.reports.markup import blocks, cards
from faultlens.core.reports.text.findings import Finding
from faultlens.core.reports.views.lookup import view_of
from faultlens.core.reports.views.studies.coverage import CoverageView
from faultlens.core.reports.views.studies.select import SelectView
from faultlens.core.store.cases import CaseSet
from faultlens.core.store.run import Run
from faultlens.dashboard import page
from faultlens.dashboard.controls import gallery, history, in_view, own_entries, progress, reviewed, show, starting
from faultlens.dashboard.drilldown import fol_bar, growth_point, marks
from faultlens.dashboard.server import render_cache, state
from faultlens.dashboard.teaching import first_tour

PAGE = page.Page(
    title="Tour",
    icon="route",
    section="More",
    tab_of=page.PAPERS,
    order=100,
    question="How easily is an image classifier fooled, and what fixes it?",
    lead="The tour breaks a real model, picks test cases, and tries two fixes. All of it is computed here and now.",
    studies=("tour",),
)
_CRITERIA = ("nc", "kmnc", "nbc", "tknp")


def render() -> None:
    if in_view.AT in st.query_params and not history.runs_of("tour"):
        starting.open_run(first_tour.start())
    tour = history.current("tour") or next(iter(history.runs_of("tour")), None)
    if tour is None:
        own = "The tour would run on your model and data. It trains several times, so it can be slow."
        show.text(
            own if own_entries.is_in_sidebar() else "The tour takes under a minute on the built-in model and data.",
            "info",
        )
        starting.start_button("Start the tour", "tour", state.visitor().subject, {})
        page.link("generate", "Or go straight to breaking the model")
        return
    done = progress.follow(tour)
    parts = tour.parts()
    steps: list[tuple[str, str, Callable[[Run], None]]] = [
        ("attack", "1. Break it", _broken),
        ("picks", "2. Pick cases to train on", _picked),
        ("comparison", "3. Retrain on them, and attack again", _retrained),
        ("hardened", "4. Harden it for real", _hardened),
        ("coverage", "5. And what does coverage say?", _covered),
    ]
    for key, title, draw in steps:
        st.header(title)
        if key in parts and (parts[key].is_done or parts[key].has_cases):
            draw(parts[key])
        else:
            show.text("Coming up." if tour.is_active else "The tour stopped before this step.", "note")
    if done:
        st.divider()
        starting.start_button("Run the tour on the sidebar's model and data", "tour", state.visitor().subject, {})


def _broken(run: Run) -> None:
    show.result(run)
    if run.has_cases:
        cases = reviewed.failures(run)
        in_view.draw(
            "cases", partial(st.html, cards.case_cards(cases, cards.varied_rows(cases, gallery.ONE_ROW))), now=True
        )
        gallery.distances_explained()
    page.link("generate", "See more, or try another attack", run=run.id)


def _picked(run: Run) -> None:
    if not run.is_done:
        return
    show.result(run)
    show.text("RobOT ranks failures by FOL: how much more loss an attack could still gain. BE-ST takes both ends.")
    if len(picks := reviewed.failures(run)):
        st.html(render_cache.once("ends", lambda: _both_ends(picks), run))
    in_view.draw("fol", partial(_scores, run), now=marks.is_asked())
    maps = render_cache.once("maps", lambda: score_charts.loss_pictures(run.table("pool")), run)
    in_view.draw("maps", partial(st.html, maps), now=True)
    page.link("select", "Compare the strategies", run=run.id)


def _both_ends(picks: CaseSet) -> str:
    fol = picks.table["fol"]
    ends = {"The lowest FOL": int(fol.argmin()), "The highest FOL": int(fol.argmax())}
    titled = [
        f"<div>{blocks.text(f'{title}: {fol.iloc[row]:.3g}', 'chart-title')}{cards.case_card(picks, row)}</div>"
        for title, row in ends.items()
    ]
    return blocks.grid(titled, "cards")


def _scores(run: Run) -> None:
    left, right = st.columns(2, gap="medium")
    with left:
        fol_bar.by_attack(state.workspace().find(str(run.request.cases)))
    with right:
        show.chart(render_cache.once("tour", lambda: _scatter(run), run))


def _scatter(run: Run) -> Chart:
    return score_charts.fol_against_loss(run.table("pool"), SelectView(run).result["method"], score_charts.FEW_POINTS)


def _retrained(run: Run) -> None:
    if said := render_cache.findings(run):
        strategies = (
            "BE-ST and KM-ST pick by FOL, and DeepGini by how unsure the model is. Picking at random is the control "
            "that they have to beat. This is one short training for each, so their order may be chance."
        )
        replayed = [finding for finding in said if finding.measure == "replayed"]
        st.html(blocks.findings([said[0], Finding(strategies), *replayed]))
    in_view.draw("retrained", lambda: show.charts(render_cache.charts(run, ["results"])))
    st.html(blocks.glossary(("replayed", "fresh")))


def _covered(run: Run) -> None:
    if run.is_done:
        result = CoverageView(run).result
        clean = coverage_text(result["by_source"]["clean"]["nc"])
        together = coverage_text(result["coverage"]["nc"])
        if together == clean:
            together = f"still {together}"
        show.text(
            f"Clean images activate {clean} of the neurons. With the failures added, it is {together}.", "headline"
        )
        show.text(
            "Coverage says how varied a set of tests is, inside the model. It does not say how robust the model is."
        )
        in_view.draw("growth", partial(_growth, run), now=marks.is_asked())
        st.html(blocks.glossary(_CRITERIA))
        page.link("coverage", "See every criterion, and the neurons", run=run.id)


def _growth(run: Run) -> None:
    growth_point.chart(run, render_cache.once("tour", lambda: _curves(run.table("growth")), run))


def _curves(table: pd.DataFrame) -> Chart:
    return result_charts.growth(table[table["criterion"].isin(_CRITERIA)])


def _hardened(run: Run) -> None:
    if not run.is_done:
        show.text("Training on attacks that are made anew at every step.", "note")
        in_view.draw("training", lambda: show.charts(render_cache.charts(run, ["epochs", "training"])))
        return
    show.result(run)
    show.text("Adversarial training attacks the current weights at every step, so there is no fixed set to memorise.")
    st.html(view_of(run).tiles())
    page.link("harden", "See the training, and download the weights", run=run.id)
