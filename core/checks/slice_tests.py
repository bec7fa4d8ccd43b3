"""Which slices are weak: worse than the other images by Fisher's exact test, after Holm's weighted correction."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from faultlens.core.base import Rate, rate
from faultlens.core.base.rates import FLOAT_SLACK, grouped_rate
from faultlens.core.checks.groupings import Grouping
from faultlens.core.results.audit import MIN_TESTED, Slice, SliceKind

_ALPHA = 0.05
_COLUMNS = ["name", "kind", "source", "grouping", "code", "within", "count", "total", "low", "high", "p_value"]
# Of the chance of a false alarm, the part that goes to the slices within a class.
_WITHIN_IF_GUARDED = 0.5
_WITHIN_OTHERWISE = 0.1
ALL_CLASSES = -1  # in the column `within`

Mask = NDArray[np.bool_]
Numbers = NDArray[np.int64]


class Within(NamedTuple):
    """A class among whose images slices are taken as well."""

    label: int
    key: str
    images: Mask
    is_guarded: bool = False


@dataclass(frozen=True)
class Slices:
    table: pd.DataFrame  # every slice that was tested; `grouping`, `code` and `within` find its images in `members`
    members: pd.DataFrame  # a row for each image, and its code in each grouping
    weak: list[Slice]  # the least accurate first
    worst: Slice | None
    worst_within: dict[str, Slice]  # by class


def find_slices(
    groupings: Sequence[Grouping], right: Mask, within: Sequence[Within] = (), groups: Numbers | None = None
) -> Slices:
    members = pd.DataFrame({str(number): grouping.codes for number, grouping in enumerate(groupings)})
    scopes = {one.label: one for one in (Within(ALL_CLASSES, "", np.ones_like(right)), *within)}
    rows = []
    for scope in scopes.values():
        kinds = {SliceKind.COLUMN, SliceKind.QUALITY} if scope.is_guarded else {SliceKind.COLUMN}
        for number, grouping in enumerate(groupings):
            if scope.label == ALL_CLASSES or grouping.kind in kinds:
                rows += _rows(grouping, number, scope, right, groups)
    table = pd.DataFrame(rows, columns=_COLUMNS).astype({"count": int, "total": int, "within": int, "p_value": float})
    share_within = _WITHIN_IF_GUARDED if any(one.is_guarded for one in within) else _WITHIN_OTHERWISE
    table["adjusted"] = weighted_holm(table["p_value"].to_numpy(), _weights(table, share_within))
    table["weak"] = table["adjusted"] <= _ALPHA
    table["explained_by"] = _explanations(table, members, right, scopes)
    ranked = table.assign(share=table["count"] / table["total"]).sort_values(["share", "p_value"], kind="stable")
    # Clusters move with the model, so a rule on them would not mean the same for the next one.
    fewest = ranked["grouping"].map({str(number): one.fewest_scored for number, one in enumerate(groupings)})
    scored = ranked[(ranked["kind"] != SliceKind.CLUSTER) & (ranked["weak"] | (ranked["total"] >= fewest))]
    worst = {one.get("within"): one for one in _records(scored.drop_duplicates("within"), right, scopes)}
    worst_within = {key: one for key, one in worst.items() if key is not None}
    # A slice that is weak in every class is listed once, and not again for each class that is not guarded.
    table["weak"] &= ~table["within"].isin([one.label for one in within if not one.is_guarded]) | (
        table["explained_by"] == ""
    )
    return Slices(
        table, members, _records(ranked[table["weak"][ranked.index]], right, scopes), worst.get(None), worst_within
    )


def worse_than_the_rest(wrong: ArrayLike, size: ArrayLike, right: Mask, effect: ArrayLike = 1) -> NDArray[np.float64]:
    """Return Fisher's one-sided p-value for slices of `size` images, of which `wrong` are mistakes.

    Where images come in groups, all counts are divided by the design `effect` (Rao and Scott), and rounded against it.
    """
    from scipy.stats import hypergeom

    inside = np.floor(np.divide(wrong, effect) + FLOAT_SLACK)
    correct_inside = np.ceil(np.divide(np.subtract(size, wrong), effect) - FLOAT_SLACK)
    outside = np.ceil(np.divide((~right).sum() - np.asarray(wrong), effect) - FLOAT_SLACK)
    correct_outside = np.floor(np.divide(right.sum() - np.subtract(size, wrong), effect) + FLOAT_SLACK)
    total = inside + correct_inside + outside + correct_outside
    return np.nan_to_num(hypergeom.sf(inside - 1, total, inside + outside, inside + correct_inside), nan=1.0)


def correlation_within(groups: Numbers, right: Mask) -> float:
    """Return how far two images of one group agree beyond chance, from 0 to 1: the intraclass correlation."""
    _, places, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    residuals = right - right.mean()
    pairs = (sizes * (sizes - 1)).sum()
    if not pairs or not residuals.any():
        return 0.0
    products = np.square(np.bincount(places, residuals)).sum() - np.square(residuals).sum()
    return float(np.clip(products / pairs / right.var(), 0, 1))


def weighted_holm(p_values: NDArray[np.float64], weights: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return adjusted p-values (Holm, 1979). Any weights that are chosen before the tests keep the family-wise rate."""
    order = np.argsort(p_values / weights, kind="stable")
    remaining = np.cumsum(weights[order][::-1])[::-1]
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(p_values[order] / weights[order] * remaining)
    return adjusted.clip(max=1)


def _weights(table: pd.DataFrame, share_within: float) -> NDArray[np.float64]:
    """Share out the chance of a false alarm: among the classes and the whole, and in each as `_in_one_scope` does."""
    weights = pd.Series(0.0, index=table.index)
    classes = table.loc[table["within"] != ALL_CLASSES, "within"].nunique()
    for label, rows in table.groupby("within"):
        own = _in_one_scope(rows)
        weights[rows.index] = own / own.sum() * (1 - share_within if label == ALL_CLASSES else share_within / classes)
    return np.asarray(weights, dtype=np.float64)


def _in_one_scope(table: pd.DataFrame) -> "pd.Series[float]":
    """Half goes to the label file's columns, and half to the slices that we make.

    The columns have equal parts of their half, so that a thousand patients do not drown out four cameras.
    """
    is_column = table["kind"] == SliceKind.COLUMN
    columns = table[is_column]
    weights = pd.Series(1 / max(1, (~is_column).sum()), index=table.index, dtype=float)
    groupings_of_column = columns.groupby("source")["grouping"].transform("nunique")
    slices_of_grouping = columns.groupby("grouping")["code"].transform("size")
    weights[is_column] = 1 / (columns["source"].nunique() * groupings_of_column * slices_of_grouping)
    return weights


def _rows(grouping: Grouping, number: int, scope: Within, right: Mask, groups: Numbers | None) -> list[dict[str, Any]]:
    codes = grouping.codes[scope.images]
    right = right[scope.images]
    sizes = np.bincount(codes, minlength=len(grouping.names))
    counts = np.bincount(codes[right], minlength=len(grouping.names))
    tested = np.flatnonzero((sizes >= MIN_TESTED) & (sizes < len(right))).tolist()
    rates = [rate(int(counts[code]), int(sizes[code])) for code in tested]
    effects: ArrayLike = 1
    if groups is not None and tested:
        groups = groups[scope.images]
        members = pd.Series(codes).groupby(codes).indices
        own = [(right[members[code]], groups[members[code]]) for code in tested]
        rates = [grouped_rate(correct.tolist(), 1, items.tolist()) for correct, items in own]
        mean_sizes = [np.square(np.unique(items, return_counts=True)[1]).sum() / len(items) for _, items in own]
        effects = 1 + (np.array(mean_sizes) - 1) * correlation_within(groups, right)
    p_values = worse_than_the_rest((sizes - counts)[tested], sizes[tested], right, effects) if tested else np.zeros(0)
    about = {"kind": grouping.kind.value, "source": grouping.source, "grouping": str(number), "within": scope.label}
    ending = f", among images of {scope.key}" if scope.label != ALL_CLASSES else ""
    return [
        {"name": grouping.names[code] + ending, **about, "code": code, **value, "p_value": p_value}
        for code, value, p_value in zip(tested, rates, p_values.tolist(), strict=True)
    ]


def _explanations(table: pd.DataFrame, members: pd.DataFrame, right: Mask, scopes: Mapping[int, Within]) -> list[str]:
    """Name for each weak slice a plainer one without whose images it is weak no more, as a noisy camera's are sharp.

    A slice within a class is explained by the same slice of all images, if that is weak. A guarded class's is not.
    """
    plainness = {kind.value: place for place, kind in enumerate(SliceKind)}
    ranks = {label: 0 if one.is_guarded else 2 for label, one in scopes.items()} | {ALL_CLASSES: 1}
    weak = table.assign(plainness=table["kind"].map(plainness), rank=table["within"].map(ranks))[table["weak"]]
    weak = weak.sort_values(["plainness", "rank", "p_value"])
    explanations = [""] * len(table)
    causes: list[tuple[dict[Any, Any], Mask]] = []
    for number, row in zip(weak.index, weak.to_dict("records"), strict=True):
        among = scopes[row["within"]].images
        own = (members[row["grouping"]].to_numpy() == row["code"]) & among
        for cause, other in causes:
            is_sibling = (cause["grouping"], cause["within"]) == (row["grouping"], row["within"])
            is_its_class = cause["kind"] == SliceKind.CLASS and row["within"] != ALL_CLASSES
            if not is_sibling and not is_its_class and _explains(other[among], own[among], right[among]):
                explanations[number] = cause["name"]
                break
        else:
            causes.append((row, own))
    return explanations


def _explains(other: Mask, own: Mask, right: Mask) -> bool:
    rest = own & ~other
    wrong_in_rest = int((rest & ~right).sum())
    if 2 * wrong_in_rest > (own & ~right).sum():  # most of its mistakes are its own
        return False
    return not rest.any() or bool(worse_than_the_rest(wrong_in_rest, rest.sum(), right[~other]) > _ALPHA)


def _records(rows: pd.DataFrame, right: Mask, scopes: Mapping[int, Within]) -> list[Slice]:
    found = []
    for number, row in zip(rows.index.tolist(), rows.to_dict("records"), strict=True):
        scope = scopes[row["within"]]
        among = right[scope.images]
        record = Slice(
            name=row["name"],
            kind=row["kind"],
            number=number,
            clean=Rate(count=row["count"], total=row["total"], low=row["low"], high=row["high"]),
            others=rate(int(among.sum()) - row["count"], len(among) - row["total"]),
            p_value=row["adjusted"],
            explained_by=row["explained_by"] or None,
        )
        if scope.label != ALL_CLASSES:
            record["within"] = scope.key
        found.append(record)
    return found
