"""Choosing a threshold by looking. The browser does all the counting, in assets/threshold.js."""

from functools import cache
from importlib.resources import files
from typing import Any

import streamlit as st

from faultlens.core.base import Request, UserError
from faultlens.core.base.pictures import data_uri
from faultlens.core.base.request import PYTHON_OBJECT
from faultlens.core.reports.charts.thresholds import Sides, scores_of
from faultlens.core.results.audit import THRESHOLD_IMAGES, AuditResult
from faultlens.core.results.per_image import POSITIVE_PROBABILITY
from faultlens.core.store.run import Run
from faultlens.dashboard.controls import show
from faultlens.dashboard.server import render_cache

_WITHOUT_A_THRESHOLD = 0.5


def explore(run: Run, result: AuditResult) -> dict[str, Any] | None:
    """Draw the explorer. When the person adopts what it shows, return the run's settings with that decision rule."""
    data = render_cache.once("threshold explorer", lambda: _data(run, result), run)
    st.header("Choose the threshold")
    show.text(
        f"The model predicts {data['name']} when its probability is at least the threshold. Drag the line, and the "
        "counts follow. A threshold that is chosen on these images does a little worse on new ones.",
        "note",
    )
    chosen = _component()(key=f"threshold {run.id}", data=data, on_adopt_change=lambda: None).adopt
    if not chosen:
        return None
    rule = {"positive": data["name"], "threshold": chosen["threshold"], "unsure": chosen["unsure"]}
    try:
        checked = Request(study="", **rule).checked().settings
    except UserError as error:
        show.text(str(error), "error")
        return None
    return run.request.settings | {name: checked[name] for name in rule}


def _data(run: Run, result: AuditResult) -> dict[str, Any]:
    scores = scores_of(run, result)
    pictured = run.table(THRESHOLD_IMAGES)["image"]
    rows = run.table("images").set_index("image").loc[pictured]
    pictures = zip(pictured, run.pictures(THRESHOLD_IMAGES), rows.to_dict("records"), strict=True)
    decision = result.get("decision", {})
    return {
        "run": run.id,
        "name": scores.name,
        "threshold": scores.threshold or _WITHOUT_A_THRESHOLD,
        "hasThreshold": scores.threshold is not None,
        "unsure": decision.get("unsure") if decision.get("positive") else None,
        "clean": _sides(scores.clean),
        "corruption": scores.corruption,
        "corrupted": scores.corrupted and _sides(scores.corrupted),
        "canAdopt": PYTHON_OBJECT not in run.request.settings.values(),
        "pictures": [
            {
                "id": image,
                "source": data_uri(pixels),
                "score": row[POSITIVE_PROBABILITY],
                "isPositive": row["label"] == result["watched"],
                "label": result["classes"][row["label"]],
            }
            for image, pixels, row in pictures
        ],
    }


def _sides(sides: Sides) -> dict[str, Any]:
    ratio = sides.negatives_for_each_positive
    return {"positives": sides.positives.tolist(), "negatives": sides.negatives.tolist(), "ratio": ratio}


@cache
def _component() -> Any:
    script, styles = ((files("faultlens.assets") / f"threshold.{kind}").read_text("utf-8") for kind in ("js", "css"))
    return st.components.v2.component("faultlens_threshold", js=script, css=styles, isolate_styles=False)
