"""Precision and recall over the threshold, from an audit's stored probabilities."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from numpy.typing import NDArray

from faultlens.core.base.titles import method_title
from faultlens.core.reports.charts.chart import BLUE, GREY, RED, Chart, finish, label
from faultlens.core.results.audit import VARIANT_PROBABILITIES
from faultlens.core.results.audit_findings import worst_corruption
from faultlens.core.results.measures import class_keys
from faultlens.core.results.per_image import POSITIVE_PROBABILITY
from faultlens.core.store.run import Run

_TICKS = (0.0001, 0.001, 0.01, 0.1, 0.5, 0.9, 0.99, 0.999, 0.9999)
_POINTS = 161
_HEIGHT = 340


@dataclass(frozen=True)
class Sides:
    """The watched class's probability for its own images and for the others, each in rising order."""

    positives: NDArray[np.float64]
    negatives: NDArray[np.float64]
    negatives_for_each_positive: float  # in the data; a sample with extra images of a rare class has fewer

    @classmethod
    def of(cls, values: NDArray[Any], is_positive: NDArray[np.bool_], ratio: float) -> "Sides":
        values = np.nan_to_num(values.astype(np.float64))
        return cls(np.sort(values[is_positive], axis=None), np.sort(values[~is_positive], axis=None), ratio)

    def curves(self, thresholds: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return the recall and the precision at each threshold. A precision is NaN where nothing is flagged."""
        recall, false_alarms = (
            1 - np.searchsorted(side, thresholds) / max(1, len(side)) for side in (self.positives, self.negatives)
        )
        flagged = recall + false_alarms * self.negatives_for_each_positive
        return recall, recall / np.where(flagged > 0, flagged, np.nan)


@dataclass(frozen=True)
class StoredScores:
    name: str  # of the watched class
    threshold: float | None
    clean: Sides
    corruption: str | None  # the title of the worst
    corrupted: Sides | None  # under it, at every severity


def scores_of(run: Run, result: Mapping[str, Any]) -> StoredScores:
    watched = result["watched"]
    images = run.table("images").set_index("image")
    is_positive = images["label"] == watched
    ratio = float((~is_positive).sum() / max(1, is_positive.sum()))
    clean = Sides.of(images[POSITIVE_PROBABILITY].to_numpy(), is_positive.to_numpy(), ratio)
    key = class_keys(result["classes"])[watched]
    names = [name for name, one in result["measures"].items() if one["part_of"] and name in result["scores"]]
    title = corrupted = None
    if names and VARIANT_PROBABILITIES in run.table_names():
        worst = worst_corruption(result["scores"], names, [key])
        variants = run.table(VARIANT_PROBABILITIES).set_index("image")
        own = variants.loc[:, [name.rpartition("/")[0] == worst for name in variants.columns]]
        title, corrupted = method_title(worst), Sides.of(own.to_numpy(), is_positive[own.index].to_numpy(), ratio)
    return StoredScores(key, result.get("decision", {}).get("threshold"), clean, title, corrupted)


def threshold_curves(scores: StoredScores) -> Chart:
    from scipy.special import expit, logit

    places = np.linspace(logit(_TICKS[0]), logit(_TICKS[-1]), _POINTS)
    table = pd.DataFrame({"threshold": expit(places)})
    figure = go.Figure()
    for sides, under, dash in ((scores.clean, "", "solid"), (scores.corrupted, f", {scores.corruption}", "dot")):
        if sides is None:
            continue
        for name, values, colour in zip(("Recall", "Precision"), sides.curves(expit(places)), (RED, BLUE), strict=True):
            table[name + under] = values
            figure.add_scatter(
                x=places,
                y=values,
                name=label(name + under),
                line={"color": colour, "dash": dash},
                customdata=table["threshold"],
                hovertemplate="%{y:.1%} at %{customdata:.3g}",
            )
    if scores.threshold is not None:
        figure.add_vline(float(logit(scores.threshold)), line={"color": GREY, "width": 1.5})
    finish(figure, "Threshold", None, _HEIGHT)
    figure.update_xaxes(tickvals=logit(np.array(_TICKS)), ticktext=[f"{tick:g}" for tick in _TICKS])
    figure.update_yaxes(tickformat=".0%", range=[-0.02, 1.03])
    note = "Dotted lines are under the worst corruption. A grey line marks the model's own threshold, if it has one."
    return Chart(f"Precision and recall of {scores.name}", note, figure, table)
