"""What follows from the clean pass: the worst class, weak slices, calibration and suspect labels."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from faultlens.core.base.rates import rate
from faultlens.core.checks import groupings
from faultlens.core.checks.calibration import calibrate
from faultlens.core.checks.clean_pass import CleanPass
from faultlens.core.checks.scorecard import Scorecard
from faultlens.core.checks.slices import find_slices
from faultlens.core.checks.suspects import rank_suspects
from faultlens.core.checks.tables import confusion_table
from faultlens.core.engine.runtime.context import Context
from faultlens.core.reports.views.audit_records import FEWEST_SCORED, Calibration, Slice
from faultlens.core.store.writer import RunWriter

MEASURES = ("clean", "worst_class", "worst_slice")


@dataclass(frozen=True)
class Accuracy:
    """Empty for data without labels."""

    weak_slices: list[Slice] = field(default_factory=list)
    slices_tested: int = 0
    calibration: Calibration | None = None
    mistakes: list[int] = field(default_factory=list)  # the places of the images, the likeliest wrong label first
    suspects: int = 0


def analyse(
    images: pd.DataFrame,
    seen: CleanPass,
    classes: tuple[str, ...],
    columns: list[groupings.Grouping],
    leaked: frozenset[str],
    card: Scorecard,
    ctx: Context,
    out: RunWriter,
) -> Accuracy:
    right = images["clean"].to_numpy()
    labels = images["label"].to_numpy(dtype=np.int64)
    card.score("clean", rate(int(right.sum()), len(right)))
    out.table("confusion", confusion_table(images))
    _score_classes(images, classes, card, out)

    every = [
        *columns,
        groupings.by_class(labels, classes),
        *groupings.by_qualities(seen),
        *groupings.by_features(seen.features, ctx.derive("clusters")),
    ]
    card.notes += [grouping.note for grouping in every if grouping.note]
    for grouping in columns:
        if grouping.caveat:
            ctx.warn(grouping.caveat)
    slices = find_slices(every, right)
    out.table("slices", slices.table)
    out.table("slice_members", slices.members)
    if slices.worst:
        card.score("worst_slice", slices.worst["clean"])
        card.worst["worst_slice"] = slices.worst["name"]
    else:
        card.leave_out(["worst_slice"], f"No slice has {FEWEST_SCORED} images.")
    others = ~images["image"].isin(leaked).to_numpy()
    if leaked and others.any():  # the other scores can be counted again from the tables, but not which slices count
        thinned = [replace(grouping, codes=grouping.codes[others]) for grouping in every]
        if worst := find_slices(thinned, right[others]).worst:
            card.without_leaks["worst_slice"] = worst["clean"]

    calibration = None
    if calibrated := calibrate(images, ctx.derive("calibration")):
        bins, calibration = calibrated
        out.table("calibration", bins)
    suspects = rank_suspects(images, len(classes))
    out.table("suspects", suspects)
    return Accuracy(slices.weak, len(slices.table), calibration, suspects.index.tolist(), int(suspects["likely"].sum()))


def _score_classes(images: pd.DataFrame, classes: tuple[str, ...], card: Scorecard, out: RunWriter) -> None:
    sums = images.groupby("label")["clean"].agg(["sum", "size"])
    rates = {label: rate(count, total) for label, (count, total) in zip(sums.index, sums.values.tolist(), strict=True)}
    rows = [{"label": label, "name": classes[label], "measure": "clean", **value} for label, value in rates.items()]
    out.table("by_class", pd.DataFrame(rows))
    worst = min(rates, key=lambda label: (rates[label]["count"] / rates[label]["total"], -rates[label]["total"]))
    card.score("worst_class", rates[worst])
    card.worst["worst_class"] = classes[worst]
    if len(rates) < len(classes):
        card.notes.append(f"The images show {len(rates):,} of the model's {len(classes):,} classes.")
