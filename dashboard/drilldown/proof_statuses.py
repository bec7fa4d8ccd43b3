"""Behind the counts of a proof: the images of each status."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from faultlens.core.base.phrases import change_text
from faultlens.core.reports.text.terms import STATUSES, step_title
from faultlens.core.store.run import Run
from faultlens.dashboard.controls import gallery, reviewed, show, widgets
from faultlens.dashboard.drilldown import clean_images

_MEANINGS = {
    "proved": "No change within the budget can make these wrong. Under each is the step that proved it.",
    "open": "No attack broke these, and no bound proved them. Either may be true.",
    "broken": "A change within the budget makes these wrong.",
    "wrong": "The model gets these wrong before any change.",
}
_TONES = {"proved": "right", "open": "plain", "broken": "wrong", "wrong": "wrong"}


def render(run: Run) -> None:
    table = run.table("images")
    counts = table["status"].value_counts()
    titles = {status: f"{status.capitalize()} ({counts[status]:,})" for status in STATUSES if status in counts}
    status = widgets.switch("Status", f"status in {run.id}", titles, label_visibility="collapsed")
    show.text(_MEANINGS[status], "note")
    images = table[table["status"] == status]
    key = f"{run.id} {status}"
    if status == "broken":
        images = images[~images["image"].isin(_show_cases(run, images["image"], key))]
        if len(images):
            show.text(f"No case is stored for {len(images):,}: the failure was lost in rounding to 8 bits.", "note")
    if len(images):
        classes = run.env["model"]["classes"]
        entries = [_entry(row, classes, run.request.budget) for row in images.to_dict("records")]
        clean_images.strip(run, entries, f"{key} clean")


def _show_cases(run: Run, images: "pd.Series[str]", key: str) -> set[str]:
    """Show the stored failures of these images, and return the images that have one."""
    if not run.has_cases:
        return set()
    cases = reviewed.marked(run)
    seeds = cases.table["seed"]
    seeds = seeds[seeds.isin(images)].drop_duplicates()
    if len(seeds):
        gallery.gallery(cases, seeds.index.tolist(), key)
    return set(seeds)


def _entry(row: dict[Any, Any], classes: Sequence[str], budget: float) -> clean_images.Entry:
    status = row["status"]
    caption = ""
    if status == "proved":
        caption = f"✓ {step_title(row['proved_by'])}"
    elif status == "wrong" and row.get("prediction", -1) >= 0:
        caption = f"✗ {classes[row['prediction']]}"
    elif status == "open" and row.get("proved_up_to", 0) > 0:
        caption = f"proved to {change_text(row['proved_up_to'], budget)}"
    return clean_images.Entry(row["image"], classes[row["label"]], caption, _TONES[status])
