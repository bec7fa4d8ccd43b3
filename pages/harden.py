"""Make a more robust model, and prove it."""

from typing import Any

import streamlit as st

from faultlens.core.base import Request
from faultlens.core.base.norms import Norm
from faultlens.core.base.schema import MethodSchema
from faultlens.core.reports.markup import blocks, cards, tables
from faultlens.core.reports.views.lookup import view_of
from faultlens.core.results.studies import TOO_LARGE_TO_TRAIN
from faultlens.core.store.run import WEIGHTS_FILE, Run
from faultlens.dashboard import page, sidebar
from faultlens.dashboard.controls import (
    downloads,
    folding,
    forms,
    history,
    names,
    obstacles,
    owners,
    progress,
    show,
    starting,
    widgets,
)
from faultlens.dashboard.server import render_cache, state

PAGE = page.Page(
    title="Harden",
    icon="shield",
    section="Fix and ship",
    order=70,
    question="Can training fix the model?",
    lead="Repair what an audit found, or train against corruptions or attacks. The original model is left alone.",
    studies=("harden", "train"),
)
_NEXT = (
    ("evaluate", "Evaluate this model", "verified"),
    ("audit", "Audit this model", "fact_check"),
    ("generate", "Attack this model", "bolt"),
    ("everyday", "Try corruptions", "foggy"),
)
_PROVE = ("evaluate", "Prove this model", "verified")
_LIMIT_HELP = "0.02 is two points. The new weights are blended with the original's until they lose no more than this."


def render() -> None:
    run = history.current(*PAGE.studies)
    form = _form(run)
    if run is None:
        show.text(
            "No model has been hardened yet. Press Harden. A long run says how long, and can be cancelled.", "info"
        )
        return
    if progress.follow(run, form):
        _result(run)
    if (run.folder / "pictures").exists():
        pictures = run.pictures("round trips")
        for title, row in (
            ("Test images", pictures[: len(pictures) // 2]),
            ("After a round trip", pictures[len(pictures) // 2 :]),
        ):
            st.html(
                blocks.text(title, "chart-title") + blocks.grid((cards.figure(pixels, "") for pixels in row), "strip")
            )
    show.charts(render_cache.charts(run))
    if run.is_done and (metrics := tables.metrics(view_of(run).metrics())):
        with st.expander("What it did to the predictions on clean images"):
            st.html(metrics)


def _form(shown: Run | None) -> Request | None:
    sources = names.titles([run for run in history.with_failures() if not run.is_for_labelling])
    if (handed := st.query_params.pop("cases", None)) in sources:
        widgets.preset("harden method", "retrain")
        widgets.preset("harden cases", handed)
        folding.unfold()
    if (wanted := st.query_params.pop("method", None)) in (forms.option_of("harden", "method")["choices"] or ()):
        widgets.preset("harden method", wanted)
        folding.unfold()
    with folding.form(shown):
        first, second, third = st.columns([5, 12, 3])
        with first:
            method = forms.method("harden", "Method", "harden method")
        settings = dict(state.visitor().subject)
        cases = ""
        drawn: dict[str, Any] = {}
        with second:
            if method["traits"]["needs_cases"]:
                offered = {"": "New FGSM and PGD cases from the training images", **sources}
                cases = widgets.choose(
                    "Cases", "harden cases", offered, help="Cases bring their model, data and budget."
                )
            elif method["traits"]["takes_audit"]:
                cases, drawn = _audit_to_repair(method)
            elif method["traits"]["takes_new_images"]:
                batches = names.titles(history.runs_of("monitor", lambda run: run.is_done))
                cases = widgets.choose("New images", "harden batch", batches or {"": "There are none yet"})
            elif method["traits"]["takes_budget"]:
                settings |= forms.budget("harden")
            else:
                changes = [option for option in method["options"] if "corruption" in option["kinds"]]
                drawn = forms.side_by_side(method, changes, "harden")
        with third:
            limit = widgets.typed(
                "Max clean drop", "harden drop", placeholder="no limit", help=_LIMIT_HELP, owner=owners.in_sidebar()
            )
        show.text(method["summary"], "note")
        if cases:
            settings = {"cases": cases, "device": settings["device"]}
            earlier = state.workspace().find(cases)
            source = f"{names.model_of(earlier)} on {names.data_of(earlier)}"
            brings = "These cases bring their" if method["traits"]["needs_cases"] else "This run brings its"
            show.text(f"{brings} own model and data, in place of the sidebar's: {source}.", "note")
        with st.expander("More options"):
            if method["traits"]["needs_cases"] and not cases:
                settings |= forms.budget("harden")
            options = forms.options(forms.schema(["study"], "harden"), "harden", skip=["method", "max_clean_drop"])
            options |= {"method": method["name"], "max_clean_drop": limit}
            options |= forms.options(method, "harden", "method.", skip=drawn)
            options |= {f"method.{name}": value for name, value in drawn.items()}
            settings |= forms.effort("harden", test_images=True)
        refusal = _refusal_of_proofs(settings["norm"]) if method["traits"]["trains_for_proofs"] else None
        if method["traits"]["takes_audit"] and not cases:
            refusal = "A repair trains against what an audit found. Audit the model first."
        if method["traits"]["takes_new_images"] and not cases:
            refusal = "Adapting takes new images. Compare some with your labelled ones on Monitor first."
        return starting.start_button("Harden", "harden", settings, options, refusal=refusal)


def _audit_to_repair(method: MethodSchema) -> tuple[str, dict[str, Any]]:
    audits = names.titles(history.runs_of("audit", lambda run: run.is_done))
    left, right = st.columns(2)
    with left:
        audit = widgets.choose("Audit", "harden audit", audits or {"": "There is none yet"})
    with right:
        return audit, forms.side_by_side(
            method, [one for one in method["options"] if one["name"] == "against"], "harden"
        )


def _refusal_of_proofs(norm: str) -> str | None:
    if norm != Norm.LINF:
        return "Certified training needs the norm L∞: intervals are too loose in L2 to train on."
    return obstacles.refusal(state.visitor().subject, TOO_LARGE_TO_TRAIN)


def _result(run: Run) -> None:
    show.result(run)
    if tiles := view_of(run).tiles():
        st.html(tiles)
    with st.container(horizontal=True, vertical_alignment="center"):
        weights = run.folder / WEIGHTS_FILE
        st.download_button(
            "Download the weights",
            weights.read_bytes,
            f"{run.id}.safetensors",
            help="With the keys of the model that came in. In faultlens, the file also brings its preprocessing.",
            icon=":material/download:",
            on_click="ignore",
        )
        downloads.report_button(run)
        if not run.has_model:
            return
        if "adapt" in run.summary:
            page.link("monitor", "Back to the new images", run=str(run.request.cases))
            return
        # Only the attacks can keep to the images that were held out from training.
        proves_next = "proved" in run.summary.get("after", ()) and not run.summary["held_out"]
        for name, label, icon in (_PROVE, *_NEXT[1:]) if proves_next else _NEXT:
            if st.button(label, key=f"{name} {run.id}", icon=f":material/{icon}:"):
                sidebar.hand_over({**run.request.data_settings, "model": run.id}, name)
                forms.preset_budget(name, run.request)
                widgets.preset("evaluate evaluate held_out", bool(run.summary.get("held_out")), owners.in_sidebar())
                widgets.preset("evaluate way", "proofs" if proves_next else "attacks")
                page.go_to(name)
