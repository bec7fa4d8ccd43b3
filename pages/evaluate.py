"""The robustness figure, and what lies behind it."""

from contextlib import suppress
from functools import partial

import pandas as pd
import streamlit as st

from faultlens.core.base import Request, UserError
from faultlens.core.base.phrases import number_text, rate_text
from faultlens.core.base.presets import ADAPTIVE, EXHAUSTIVE, QUICK
from faultlens.core.reports.charts import result_charts
from faultlens.core.reports.markup import blocks, cards, tables
from faultlens.core.reports.views.lookup import view_of
from faultlens.core.reports.views.studies.certify import CertifyView
from faultlens.core.reports.views.studies.evaluate import EvaluateView
from faultlens.core.results.studies import TOO_LARGE
from faultlens.core.store.run import Run
from faultlens.dashboard import page, sidebar
from faultlens.dashboard.controls import (
    downloads,
    folding,
    forms,
    gallery,
    history,
    in_view,
    obstacles,
    progress,
    reviewed,
    show,
    side_by_side,
    starting,
    widgets,
)
from faultlens.dashboard.drilldown import marks, proof_statuses, weak_class
from faultlens.dashboard.server import render_cache, state

PAGE = page.Page(
    title="Evaluate",
    icon="verified",
    section="Test",
    tab_of=page.BREAK,
    order=52,
    question="How robust is the model, at worst?",
    lead="Attacks give an upper bound on how many images stay correct. For a small network, proofs add a lower one.",
    studies=("evaluate", "certify"),
    asks_engine=True,
)
_PRESETS = {
    ADAPTIVE: "Adaptive: the figure to report",
    EXHAUSTIVE: "Exhaustive: that, then a slow ensemble",
    QUICK: "Quick: for exploring",
}
_WAY_KEY = "evaluate way"
_PROVING = "proofs"
_WAYS = {"attacks": "Attack", _PROVING: "Attack and prove"}
_NOTHING_EVALUATED = "Nothing has been evaluated yet. Press Evaluate; if it would be slow, you get an estimate first."
_NOTHING_PROVED = "No proof has been tried yet. Each image will end up proved, broken, wrong from the start, or open."
_IMAGES_TO_PROVE = 30
_SECONDS_TO_PROVE = 40


def render() -> None:
    is_proving = _way() == _PROVING
    run = history.current("certify" if is_proving else "evaluate")
    form = _proof_form(run) if is_proving else _form(run)
    if run is None:
        show.text(_NOTHING_PROVED if is_proving else _NOTHING_EVALUATED, "info")
        return
    if not progress.follow(run, form):
        return
    show.result(run)
    st.html(view_of(run).tiles())
    with st.container(horizontal=True, vertical_alignment="center"):
        downloads.report_button(run)
        if run.has_cases:
            page.link("review", "Review the failures", run=run.id)
        if not is_proving and not run.request.suite and EvaluateView(run).fails_at_worst:
            sidebar.onward("Try corruptions", "everyday", run)
    if is_proving:
        _proof_details(run)
    else:
        _attack_details(run)


def _way() -> str:
    """Draw the choice of attacks alone or proofs too. It follows a run that the URL names, and a change drops that."""
    named = st.query_params.get("run")
    if named and named != st.session_state.get(f"{_WAY_KEY} for"):
        with suppress(UserError):  # the page says so further down
            is_proof = isinstance(view_of(state.workspace().find(named)), CertifyView)
            widgets.preset(_WAY_KEY, _PROVING if is_proof else next(iter(_WAYS)))
    st.session_state[f"{_WAY_KEY} for"] = named
    return widgets.switch("How", _WAY_KEY, _WAYS, label_visibility="collapsed", on_change=_forget_the_run)


def _forget_the_run() -> None:
    st.query_params.clear()


def _proof_details(run: Run) -> None:
    in_view.draw("statuses", lambda: proof_statuses.render(run))
    in_view.draw("band", lambda: show.charts(render_cache.charts(run), run.id))
    runs = _chosen_beside(run, "Prove another model on the same data and budget.")
    rows = []
    for name, one in runs.items():
        result = CertifyView(one).result
        rates = (result["clean"], result["proved"], result["robust"])
        rows.append((name, *map(rate_text, rates), f"{result['open']:,}"))
    if rows:
        st.html(blocks.table(rows, ("Model", "Clean", "Proved", "Unbroken", "Open")))


def _attack_details(run: Run) -> None:
    if run.request.suite:
        replay = run.table("replay").drop(columns="digest", errors="ignore")
        st.dataframe(replay.sort_values("fixed", kind="stable"), hide_index=True)
        return
    if run.has_cases:
        cases = reviewed.failures(run)
        st.html(cards.case_cards(cases, cards.varied_rows(cases, gallery.ONE_ROW)))
    curves = partial(weak_class.charts, run, render_cache.charts(run, ["curve", "by_class"]))
    in_view.draw("curve", curves, now=marks.is_asked())
    in_view.draw("attacks", lambda: show.charts(render_cache.charts(run, ["stages", "attacks"]), "attacks"))
    _side_by_side(run)
    with st.expander("Every metric"):
        st.html(tables.metrics(view_of(run).metrics()))
        if "attacks" in run.table_names():
            st.html(tables.attacks(run.table("attacks")))


def _form(shown: Run | None) -> Request | None:
    subject = state.visitor().subject
    with folding.form(shown):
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


def _proof_form(shown: Run | None) -> Request | None:
    subject = state.visitor().subject
    with folding.form(shown):
        first, second, third = st.columns([2, 1, 1])
        with first:
            settings = forms.budget("evaluate")
        with second:
            settings["limit"] = forms.limit("certify", _IMAGES_TO_PROVE)
        with third:
            explanation = "What is not settled by then stays open."
            settings["seconds"] = widgets.typed(
                "Time budget (seconds)", "certify seconds", _SECONDS_TO_PROVE, placeholder="none", help=explanation
            )
        with st.expander("More options"):
            options = forms.options(forms.schema(["study"], "certify"), "certify")
            settings |= forms.effort("certify", seconds=False)
        refusal = obstacles.refusal(subject, TOO_LARGE)
        return starting.start_button("Prove", "certify", subject | settings, options, refusal=refusal)


def _chosen_beside(run: Run, if_none: str) -> dict[str, Run]:
    def comparable(other: Run) -> bool:
        return all(
            getattr(other.request, name) == getattr(run.request, name) for name in ("data", "norm", "budget", "suite")
        )

    return side_by_side.chosen_runs(run, comparable, if_none)


def _side_by_side(run: Run) -> None:
    runs = _chosen_beside(run, "Evaluate another model on the same data and budget, or name some under Also evaluate.")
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
