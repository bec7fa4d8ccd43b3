"""A run's files, made when they are asked for."""

from functools import partial

import streamlit as st

from faultlens.core.reports.export import clean_split, labels, new_labels
from faultlens.core.reports.export.suite import zipped
from faultlens.core.reports.views.html import report
from faultlens.core.reports.views.report_files import report_file
from faultlens.core.results.copies import CLEAN_SPLIT
from faultlens.core.results.per_image import has_per_image_results
from faultlens.core.store.references import REFERENCE_FILE
from faultlens.core.store.run import MONITOR, Run
from faultlens.dashboard.controls import history
from faultlens.dashboard.server import state

_ICON = ":material/download:"


def report_button(run: Run) -> None:
    make = partial(report, run, state.catalog()["methods"])
    explanation = "One HTML file that opens offline."
    st.download_button(
        "Report", make, f"{run.id}.html", "text/html", f"report {run.id}", explanation, "ignore", icon=_ICON
    )


def other_reports(run: Run) -> None:
    kinds = {"Markdown, for a pull request": f"{run.id}.md", "JUnit XML": f"{run.id}.xml"}
    if has_per_image_results(run):
        kinds["Baseline, to gate the next model"] = "baseline.json"
    if "stored_reference" in run.summary:
        kinds["The reference, without its images"] = REFERENCE_FILE
    with st.popover("For CI", icon=_ICON):
        for label, name in kinds.items():
            make = partial(report_file, run, name, state.catalog()["methods"])
            st.download_button(label, make, name, key=f"{label} {run.id}", on_click="ignore", type="tertiary")


def patch_button(run: Run, png: bytes) -> None:
    name = f"{run.id}-patch.png"
    st.download_button("Save as PNG", png, name, "image/png", f"patch {run.id}", on_click="ignore", icon=_ICON)


def labels_button(run: Run) -> None:
    """Offer the label file of a run that has one."""
    if "label_file" not in run.summary:
        return
    name = labels.file_name(run)
    st.download_button(
        "Corrected labels",
        lambda: labels.corrected_labels(run, name).content,
        name,
        key=f"labels {run.id}",
        help="Your labels, with the clean mistakes that were relabelled in Review. All else is kept.",
        on_click="ignore",
        icon=_ICON,
    )


def new_labels_button(run: Run) -> None:
    """Offer the labels of a monitor's images, from its fair sample and from every run of picks."""
    monitor = run if run.study == MONITOR else next(iter(history.runs(lambda one: one.id == run.request.cases)), None)
    if monitor is None or not monitor.is_done:
        return
    name = new_labels.file_name(monitor)
    st.download_button(
        "Export the labels",
        lambda: new_labels.new_labels(monitor, name).content,
        name,
        key=f"new labels {run.id}",
        help="Data that Audit and Harden read. The fair sample is its test split. Put a sheet in the images' folder.",
        on_click="ignore",
        icon=_ICON,
    )


def clean_split_button(run: Run, key: str) -> None:
    if CLEAN_SPLIT not in run.table_names():
        return
    name = clean_split.file_name(run)
    st.download_button(
        "Export the split without copies",
        lambda: clean_split.without_copies(run, name)[0],
        name,
        key=f"split {key} {run.id}",
        help="Your data, less the test images that have a copy. Put a label file in the images' folder.",
        on_click="ignore",
        icon=_ICON,
        type="tertiary",
    )


def export_buttons(run: Run, failures: int) -> None:
    for label, images in (("Export the suite", True), ("Labels and verdicts only", False)):
        empty = images and not failures
        explanation = "A zip. `faultlens evaluate --suite` replays it." if images else None
        if empty:
            explanation = "There is nothing to export."
        make = partial(zipped, run, images=images)
        st.download_button(
            label, make, f"{run.id}.zip", help=explanation, on_click="ignore", icon=_ICON, disabled=empty
        )
