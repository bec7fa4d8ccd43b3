"""One scorecard, and the findings that lead to its images."""

from functools import partial

import streamlit as st

from faultlens.core.base import Request
from faultlens.core.base.phrases import plural
from faultlens.core.base.request import PYTHON_OBJECT
from faultlens.core.reports.markup import blocks, cards, gating
from faultlens.core.reports.views.audit_subsets import named_images
from faultlens.core.reports.views.studies.audit import HOW_TO_READ, SLICES_EXPLAINED, AuditView
from faultlens.core.results import copies
from faultlens.core.results.audit import EXAMPLES
from faultlens.core.results.findings import FindingRecord
from faultlens.core.store import cue_verdicts
from faultlens.core.store.run import Run
from faultlens.dashboard import page, sidebar
from faultlens.dashboard.controls import (
    actions,
    downloads,
    folding,
    forms,
    history,
    in_view,
    progress,
    rules,
    show,
    starting,
    threshold,
    widgets,
)
from faultlens.dashboard.drilldown import audit_subset, clean_images, corruption_cell, marks
from faultlens.dashboard.server import render_cache, state

PAGE = page.Page(
    title="Audit",
    icon="fact_check",
    section="Test",
    order=30,
    question="Can this model ship?",
    lead="One scorecard: its mistakes, shortcuts, leaks, weak slices, suspect labels, corruptions and attacks.",
    studies=("audit",),
    asks_engine=True,
)


_VERDICT_ICONS = {True: ":material/flag:", False: ":material/check:", None: ":material/undo:"}
_ADOPTED = "adopted threshold"


def render() -> None:
    if value := st.session_state.pop(_ADOPTED, None):
        st.toast(f"The sidebar's model now has the threshold {value:g}. Press Audit to measure it there.")
        folding.unfold()
    run = history.current("audit")
    form = _form(run)
    if run is None:
        show.text("Nothing has been audited yet. Press Audit; if it would be slow, you get an estimate first.", "info")
        return
    if not progress.follow(run, form):
        return
    view = AuditView(run)
    rules.gate(run)
    show.html(blocks.text(view.headline(), "headline") + blocks.findings([], view.warnings()))
    if not view.labelled:
        page.link("monitor", "Compare them with labelled images", new=run.request.data)
    left, right = st.columns([8, 5], gap="medium")
    with left:
        _findings(view)
    with right:
        _scorecard(view)
    for table in view.class_tables():
        show.html(gating.table(table))
    if "watched" in view.result and (adopted := threshold.explore(run, view.result)):
        sidebar.use(adopted)
        st.session_state[_ADOPTED] = adopted["threshold"]
        st.rerun()
    _copies(view)
    rules.beside_the_baseline(run)
    _charts(view)


def _form(shown: Run | None) -> Request | None:
    with folding.form(shown):
        first, second, third, fourth = st.columns([1.6, 3.4, 4.2, 3.8])
        with first:
            settings = {"limit": forms.limit("audit", None)}
        with second:
            settings |= forms.budget("audit")
        with third:
            required = rules.typed_rules("audit")
        with fourth:
            settings |= rules.chosen_baseline("audit")
        with st.expander("More options"):
            options = forms.options(forms.schema(["study"], "audit"), "audit", drawn=required)
            settings |= forms.effort("audit")
        return starting.start_button("Audit", "audit", state.visitor().subject | settings, options, estimate=True)


def _findings(view: AuditView) -> None:
    def draw() -> list[tuple[str, FindingRecord, int]]:
        drawn = []
        for number, finding in enumerate(view.leading, 1):
            found = view.subset(finding["subset"], view.cases.table)
            drawn.append((view.finding_html(number, finding), finding, len(found.rows) if found else 0))
        return drawn

    verdicts = tuple(cue_verdicts.verdict_on(view.run, cue["number"]) for cue in view.cues.values())
    findings = render_cache.once(("audit findings", verdicts), draw, view.run)
    if findings:
        show.text(HOW_TO_READ, "note")
    for html, finding, count in findings:
        with st.container(border=True, gap="xsmall"):
            show.html(html)
            with st.container(horizontal=True, vertical_alignment="center"):
                if count:
                    _review_link(view.run, finding["subset"], count)
                if finding["hardening"]:
                    _harden_button(view.run, finding["hardening"], finding["sentence"])
                if cue := view.cues.get(finding["subset"]):
                    _cue_buttons(view.run, cue["number"])
                if finding["subset"] in (copies.LEAKS, copies.REPEATS):
                    downloads.clean_split_button(view.run, finding["subset"])
            _every_image(view, finding["subset"])
    for table in view.check_tables():
        show.html(gating.table(table))


def _every_image(view: AuditView, key: str) -> None:
    """The run has pictures of a finding's first images, so the engine is asked for the rest only on demand."""
    named = named_images(view.run, key)
    if len(named) > EXAMPLES and st.toggle(f"Show all {len(named):,} images", key=f"all {key} {view.run.id}"):
        rows = view.run.table("images").set_index("image").loc[named].to_dict("records")
        names = (*view.result["classes"], "NaN")
        entries = [
            clean_images.Entry(
                image, names[row["label"]], *cards.answer(names[row["prediction"]], row["confidence"], row["clean"])
            )
            for image, row in zip(named, rows, strict=True)
        ]
        clean_images.strip(view.run, entries, key)


def _cue_buttons(run: Run, number: int) -> None:
    if not history.is_mine(run):
        return
    answers: dict[str, bool | None] = {"It is a shortcut": True, "It is the real evidence": False}
    if cue_verdicts.verdict_on(run, number) is not None:
        answers = {"Take back this verdict": None}
    for label, verdict in answers.items():
        act = partial(cue_verdicts.record, run, number, verdict)
        actions.button(label, f"{label} {number} {run.id}", act, type="tertiary", icon=_VERDICT_ICONS[verdict])


def _copies(view: AuditView) -> None:
    if sections := render_cache.once("copies", lambda: "".join(view.copy_sections()), view.run):
        with st.expander("Leaks and copies, side by side"):
            st.html(sections)
            downloads.clean_split_button(view.run, "all")


def _harden_button(run: Run, options: dict[str, str], finding: str) -> None:
    """Open Harden on the audited model and data, which need not be the sidebar's."""
    settings = run.request.settings
    if PYTHON_OBJECT in settings.values():
        return
    method = options["method"]
    if "against" in options:
        if st.button("Repair this", key=f"repair {finding} {run.id}", icon=":material/build:", type="tertiary"):
            sidebar.hand_over(settings, "harden")
            widgets.preset("harden audit", run.id)
            forms.preset_option("harden", method, "against", [options["against"]])
            page.go_to("harden", method=method)
    elif st.button("Harden against this", key=f"harden {finding} {run.id}", icon=":material/shield:", type="tertiary"):
        sidebar.hand_over(settings, "harden")
        forms.preset_budget("harden", run.request)
        if "corruptions" in options:
            forms.preset_option("harden", method, "corruptions", options["corruptions"].split(","))
        page.go_to("harden", method=method)


def _scorecard(view: AuditView) -> None:
    run = view.run
    show.html(render_cache.once("scorecard", view.tiles, run))
    with st.container(horizontal=True, vertical_alignment="center"):
        downloads.report_button(run)
        downloads.other_reports(run)
        downloads.labels_button(run)
        if run.has_cases:
            page.link("review", "Review every case", run=run.id)
    if notes := render_cache.once("audit notes", view.notes, run):
        show.html("".join(blocks.text(note, "note") for note in notes))


def _charts(view: AuditView) -> None:
    run = view.run

    def clickable(*tables: str) -> None:
        audit_subset.charts(run, render_cache.charts(run, tables), partial(_review_link, run))

    def changes() -> None:
        left, right = st.columns(2, gap="medium")
        for chart in render_cache.charts(run, ["by_severity"]):
            with left:
                corruption_cell.chart(run, chart)
        if table := view.slice_table():
            right.html(blocks.text("Every weak slice", "chart-title") + blocks.text(SLICES_EXPLAINED, "note") + table)

    if view.labelled:
        in_view.draw("slices", partial(clickable, "slices", "by_class"), now=marks.is_asked())
        in_view.draw("confusion", partial(clickable, "confusion", "calibration"), now=marks.is_asked())
    if "by_severity" in run.table_names() or view.result["weak_slices"]:
        in_view.draw("changes", changes, now=marks.is_asked())


def _review_link(run: Run, key: str, count: int) -> None:
    page.link("review", f"Review {plural(count, 'case')}", run=run.id, view="gallery", only=key)
