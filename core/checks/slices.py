"""Which slices are weak: worse than the other images by Fisher's exact test, after Holm's weighted correction."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from faultlens.core.base import rate
from faultlens.core.checks.check import AuditCheck, AuditInput, CheckOutput
from faultlens.core.checks.groupings import Grouping, by_class, by_features, by_qualities
from faultlens.core.engine import Context, register
from faultlens.core.results import audit_findings
from faultlens.core.results.audit import MIN_SCORED, MIN_TESTED, Slice, SliceKind
from faultlens.core.results.measures import WORST_SLICE

_ALPHA = 0.05
_COLUMNS = ["name", "kind", "source", "grouping", "code", "count", "total", "low", "high"]

Mask = NDArray[np.bool_]


@register
class WeakSlices(AuditCheck):
    """Groups of images with significantly lower accuracy, by column, class, image quality or cluster."""

    name = "slices"
    title = "Weak slices"
    measures = (WORST_SLICE,)
    needs = ("labels",)
    order = 30

    def run(self, audit: AuditInput, ctx: Context) -> CheckOutput:
        correct = audit.images["clean"].to_numpy()
        every = [
            *audit.setup.columns,
            by_class(audit.images["label"].to_numpy(dtype=np.int64), audit.classes),
            *by_qualities(audit.clean_pass),
            *by_features(audit.features, ctx.derive("clusters")),
        ]
        for grouping in every:
            if grouping.caveat:
                ctx.warn(grouping.caveat)
        slices = find_slices(every, correct)
        audit.out.table("slices", slices.table)
        audit.out.table("slice_members", slices.members)

        details: dict[str, Any] = {"weak_slices": slices.weak, "slices_tested": len(slices.table)}
        if slices.worst:
            details["worst"] = {"worst_slice": slices.worst["name"]}
        if worst := _worst_without_leaks(every, audit):
            details["without_leaks"] = {"worst_slice": worst["clean"]}
        findings = list(audit_findings.of_slices(slices.weak))
        if not slices.weak and not audit.has_mismatch:
            findings += audit_findings.of_mistakes(audit.accuracy, len(slices.table))
        return CheckOutput(
            scores={"worst_slice": slices.worst["clean"]} if slices.worst else {},
            not_measured={} if slices.worst else {"worst_slice": f"No slice has {MIN_SCORED} images."},
            findings=findings,
            notes=[grouping.note for grouping in every if grouping.note],
            details=details,
        )


def _worst_without_leaks(groupings: Sequence[Grouping], audit: AuditInput) -> Slice | None:
    """The other scores can be counted again from the tables, but which slices count cannot."""
    kept = ~audit.images["image"].isin(audit.leaked).to_numpy()
    if kept.all() or not kept.any():
        return None
    thinned = [replace(grouping, codes=grouping.codes[kept]) for grouping in groupings]
    return find_slices(thinned, audit.images["clean"].to_numpy()[kept]).worst


@dataclass(frozen=True)
class Slices:
    table: pd.DataFrame  # every slice that was tested; `grouping` and `code` find its images in `members`
    members: pd.DataFrame  # a row for each image, and its code in each grouping
    weak: list[Slice]  # the least accurate first
    worst: Slice | None


def find_slices(groupings: Sequence[Grouping], right: Mask) -> Slices:
    members = pd.DataFrame({str(number): grouping.codes for number, grouping in enumerate(groupings)})
    rows = [row for number, grouping in enumerate(groupings) for row in _rows(grouping, number, right)]
    table = pd.DataFrame(rows, columns=_COLUMNS).astype({"count": int, "total": int})
    table["p_value"] = worse_than_the_rest(table["total"] - table["count"], table["total"], right)
    table["adjusted"] = weighted_holm(table["p_value"].to_numpy(), _weights(table))
    table["weak"] = table["adjusted"] <= _ALPHA
    table["explained_by"] = _explanations(table, members, right)
    ranked = table.assign(share=table["count"] / table["total"]).sort_values(["share", "p_value"], kind="stable")
    # Clusters move with the model, so a rule on them would not mean the same for the next one.
    fewest = ranked["grouping"].map({str(number): one.fewest_scored for number, one in enumerate(groupings)})
    scored = ranked[(ranked["kind"] != SliceKind.CLUSTER) & (ranked["weak"] | (ranked["total"] >= fewest))]
    worst = _records(scored.head(1), right)
    return Slices(table, members, _records(ranked[ranked["weak"]], right), worst[0] if worst else None)


def worse_than_the_rest(wrong: ArrayLike, size: ArrayLike, right: Mask) -> NDArray[np.float64]:
    """Return Fisher's one-sided p-value for slices of `size` images, of which `wrong` are mistakes."""
    from scipy.stats import hypergeom

    return np.asarray(hypergeom.sf(np.asarray(wrong) - 1, len(right), int((~right).sum()), np.asarray(size)))


def weighted_holm(p_values: NDArray[np.float64], weights: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return adjusted p-values (Holm, 1979). Any weights that are chosen before the tests keep the family-wise rate."""
    order = np.argsort(p_values / weights, kind="stable")
    remaining = np.cumsum(weights[order][::-1])[::-1]
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(p_values[order] / weights[order] * remaining)
    return adjusted.clip(max=1)


def _weights(table: pd.DataFrame) -> NDArray[np.float64]:
    """Share out the chance of a false alarm: half for the label file's columns, and half for the slices that we make.

    The columns have equal parts of their half, so that a thousand patients do not drown out four cameras.
    """
    is_column = table["kind"] == SliceKind.COLUMN
    columns = table[is_column]
    weights = pd.Series(1 / max(1, (~is_column).sum()), index=table.index, dtype=float)
    groupings_of_column = columns.groupby("source")["grouping"].transform("nunique")
    slices_of_grouping = columns.groupby("grouping")["code"].transform("size")
    weights[is_column] = 1 / (columns["source"].nunique() * groupings_of_column * slices_of_grouping)
    return np.asarray(weights, dtype=np.float64)


def _rows(grouping: Grouping, number: int, right: Mask) -> list[dict[str, Any]]:
    sizes = np.bincount(grouping.codes, minlength=len(grouping.names))
    counts = np.bincount(grouping.codes[right], minlength=len(grouping.names))
    about = {"kind": grouping.kind.value, "source": grouping.source, "grouping": str(number)}
    return [
        {"name": name, **about, "code": code, **rate(int(counts[code]), int(sizes[code]))}
        for code, name in enumerate(grouping.names)
        if MIN_TESTED <= sizes[code] < len(right)
    ]


def _explanations(table: pd.DataFrame, members: pd.DataFrame, right: Mask) -> list[str]:
    """Name for each weak slice a plainer one without whose images it is weak no more, as a noisy camera's are sharp."""
    plainness = {kind.value: place for place, kind in enumerate(SliceKind)}
    weak = table.assign(plainness=table["kind"].map(plainness))[table["weak"]].sort_values(["plainness", "p_value"])
    explanations = [""] * len(table)
    causes: list[tuple[str, str, Mask]] = []
    for number, row in zip(weak.index, weak.to_dict("records"), strict=True):
        own = members[row["grouping"]].to_numpy() == row["code"]
        for name, grouping, other in causes:
            if grouping != row["grouping"] and _explains(other, own, right):
                explanations[number] = name
                break
        else:
            causes.append((row["name"], row["grouping"], own))
    return explanations


def _explains(other: Mask, own: Mask, right: Mask) -> bool:
    rest = own & ~other
    wrong_in_rest = int((rest & ~right).sum())
    if 2 * wrong_in_rest > (own & ~right).sum():  # most of its mistakes are its own
        return False
    return not rest.any() or bool(worse_than_the_rest(wrong_in_rest, rest.sum(), right[~other]) > _ALPHA)


def _records(rows: pd.DataFrame, right: Mask) -> list[Slice]:
    all_right = int(right.sum())
    return [
        Slice(
            name=row["name"],
            kind=row["kind"],
            number=number,
            clean=rate(row["count"], row["total"]),
            others=rate(all_right - row["count"], len(right) - row["total"]),
            p_value=row["adjusted"],
            explained_by=row["explained_by"] or None,
        )
        for number, row in zip(rows.index.tolist(), rows.to_dict("records"), strict=True)
    ]
