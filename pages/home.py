"""The way in: two faults to look at, where a person's own model stands, and the papers' views."""

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from faultlens.core.base import Code
from faultlens.core.base.phrases import counts, percent
from faultlens.core.reports.markup import blocks
from faultlens.core.reports.views.studies.audit import AuditView
from faultlens.core.store.migrations import stored_caveats
from faultlens.core.store.run import MONITOR, Run
from faultlens.dashboard import page, sidebar
from faultlens.dashboard.controls import history, names, own_entries, owners, progress, rules, show
from faultlens.dashboard.server import render_cache, state
from faultlens.dashboard.teaching import first_tour, showcase

PAGE = page.Page(
    title="Home",
    icon="home",
    section="",
    order=0,
    question="Where does your image classifier fail, and why?",
    lead="faultlens finds the images that a model gets wrong, shows you the cause, and repairs the model.",
    asks_engine=True,
)
_PAPERS_VIEWS = (
    ("Original beside adversarial", "how visible a change is, by SSIM and Lp", "tour", {"at": "cases"}),
    ("FOL distributions", "how much more loss an attack could still gain", "tour", {"at": "fol"}),
    ("Loss maps", "which failures each strategy picks to train on", "tour", {"at": "maps"}),
    ("Coverage growth", "how much of the network the tests exercise", "tour", {"at": "growth"}),
    (
        "Correlation heatmaps",
        "whether coverage goes with robustness",
        "studies",
        {"at": "heatmaps", "recorded": "correlation-mnist"},
    ),
)
_FINDINGS_SHOWN = 3


def render() -> None:
    if (run := history.in_url()) and (home := page.home_of(run)):
        page.go_to(home, **st.query_params.to_dict())
    first_tour.start_on_first_launch()
    if own_entries.is_in_sidebar():
        with st.container(border=True):
            _standing()
    left, right = st.columns(2)
    with left, st.container(border=True, gap="xsmall", key="lead-on-case-study", height="stretch"):
        st.html(showcase.case_study())
        page.link("playground", "Find the shortcut, and repair it", view="lessons", lesson="7")
    with right, st.container(border=True, gap="xsmall", key="lead-on-photograph", height="stretch"):
        st.html(showcase.photograph())
        page.link("playground", "Try it live, or on a photo of yours", view="photos")
    left, right = st.columns(2)
    with left, st.container(border=True, gap="xsmall", key="lead-on-own", height="stretch"):
        show.text("Test your own model", "chart-title")
        show.text(
            "Bring a checkpoint, a hub model or an ONNX file, and some images. The sidebar then leads you from a "
            "check, through an audit and a repair, to a gate for CI.",
            "note",
        )
        page.link("setup", "Set up a model and its images", give="files")
    with right, st.container(border=True, gap="xsmall", height="stretch"):
        show.text("The views of the papers RobOT, DRTest, CovTesting and CAGFuzz", "chart-title")
        with st.container(gap=None):
            for label, gloss, name, query in _PAPERS_VIEWS:
                with st.container(horizontal=True, gap="xxsmall", vertical_alignment="center"):
                    page.link(name, label, **query)
                    st.html(blocks.text(gloss, "note"), width="content")


def _standing() -> None:
    subject = state.visitor().subject
    show.text(f"Where {names.model_name(subject)} stands", "chart-title")
    if audit := _newest("audit"):
        if audit.is_done or progress.follow(audit):
            _audited(audit)
    elif (check := _newest("check")) and check.is_done:
        _checked(check)
    else:
        show.text("It has not been tested yet. First make sure that its preprocessing and class order are right.")
        with _next_step():
            page.link("setup", "Check its preprocessing")
            page.link("audit", "Audit it")


def _newest(study: str) -> Run | None:
    own = owners.in_sidebar()
    found = history.offered(lambda run: run.study == study and owners.of_run(run) == own)
    return next((run for run in found if run.is_done or run.is_active), None)


def _checked(check: Run) -> None:
    clean = check.summary["clean"]
    accuracy = f"It classifies {counts(clean)} images correctly ({percent(clean)})." if clean["total"] else ""
    show.text(f"{accuracy} It has not been audited yet.".strip(), "headline")
    mismatches = [one.text for one in stored_caveats(check.summary) if one.code is Code.WIRING]
    for text in mismatches:
        show.text(text, "warning")
    with _next_step():
        if mismatches:
            page.link("setup", "Correct its preprocessing", run=check.id)
        else:
            sidebar.onward("Audit it", "audit", check, type="primary")


def _audited(audit: Run) -> None:
    view = AuditView(audit)
    rules.gate(audit)
    found = [f"{number}. {one['sentence']}" for number, one in enumerate(view.leading[:_FINDINGS_SHOWN], 1)]
    show.html(blocks.text(view.headline(), "headline") + "".join(map(blocks.text, found)))
    if (monitor := _newest(MONITOR)) and monitor.is_done:
        show.text(f"On {names.data_of(monitor)}: {render_cache.findings(monitor)[0].text}")
    hardened = _newest("harden")
    with _next_step():
        if hardened and hardened.created > audit.created:
            page.link("harden", "See what the training did, and audit the new model", run=hardened.id)
        elif view.leading:
            page.link("audit", "See the images behind the findings, and repair them", run=audit.id)
        else:
            page.link("monitor", "Watch new images for drift")


def _next_step() -> DeltaGenerator:
    row = st.container(horizontal=True, vertical_alignment="center", key="lead-on-next")
    row.html(blocks.text("Next:", "chart-title"), width="content")
    return row
