"""The lesson on shortcuts: from a passing accuracy, through the audit and its cue, to a repair."""

from collections.abc import Mapping
from typing import Any

import streamlit as st

from faultlens.core.base.phrases import counts, percent
from faultlens.core.reports.markup import blocks, gating
from faultlens.core.reports.views.lookup import view_of
from faultlens.core.reports.views.studies.audit import AuditView
from faultlens.core.store.run import Run
from faultlens.dashboard import page
from faultlens.dashboard.controls import history, progress, show, starting
from faultlens.dashboard.server import engine_client, tabs
from faultlens.dashboard.teaching.stage import Stage

_SUBJECT = {"model": "minicnn", "data": "washers"}
_AUDIT = {"checks": "classes,shortcuts", "require": "recall[defect]>=0.9"}


def lesson(_: Stage) -> None:
    tabs.current().own_subject = _SUBJECT
    show.text(
        "A model inspects washers, of which 8% are cracked or pitted. The images are synthetic, and this lesson uses "
        "its own model, minicnn. The team ships it if it finds nine defects in ten."
    )
    show.text("1. Test it", "chart-title")
    if (check := _step("Test the model", "check", _SUBJECT, {})) is None:
        return
    recall = check.summary["class_scores"]["recall[defect]"]
    show.text(f"It is {percent(check.summary['clean'])} accurate, and finds {counts(recall)} defects.", "headline")

    show.text("2. Ask why it says so", "chart-title")
    show.text(
        "The audit moves one cue at a time from images of a defect into good parts, and "
        "sees whether the prediction follows."
    )
    if (audit := _step("Audit it", "audit", _SUBJECT, _AUDIT)) is None:
        return
    view = AuditView(audit)
    show.html(gating.gate(view.rule_outcomes()))
    for finding in view.leading[:1]:
        show.html(view.finding_html(1, finding))
    show.text(
        "An inspector had marked most defective parts with a sticker before they were "
        "photographed. New parts will have none."
    )

    show.text("3. Repair it, and compare", "chart-title")
    show.text(
        "The repair trains on images in which the sticker says nothing of the class. A "
        "control trains as long on the images as they are."
    )
    options = {"method": "repair", "against": "shortcuts"}
    if (repair := _step("Repair it", "harden", {"cases": audit.id}, options)) is None:
        return
    repaired = view_of(repair)
    show.html(blocks.findings(list(repaired.findings())[:1]))
    st.html(repaired.tiles())
    page.link("harden", "Open the repaired model", run=repair.id)


def _step(label: str, study: str, settings: Mapping[str, Any], options: Mapping[str, Any]) -> Run | None:
    """Return the step's run once it is done. Until then, draw its button or its progress."""
    request = engine_client.request_for(study, settings, options)
    runs = history.runs(lambda run: run.request == request)
    if not runs:
        starting.start_button(label, study, settings, options, opens=False)
    return runs[0] if runs and (runs[0].is_done or progress.follow(runs[0])) else None
