"""Ways of dividing the images into slices. None looks at which images are wrong, or the tests would not hold."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from faultlens.core.auditing.clean_pass import QUALITIES, CleanPass
from faultlens.core.base.errors import UserError, unknown
from faultlens.core.data.listings.listing import part_named
from faultlens.core.data.text import folded
from faultlens.core.reports.views.audit_records import FEWEST_TESTED, SliceKind

_BINS = 5
_MOST_UNBINNED = 50  # different numbers or dates that still are names, such as those of sites
_IMAGES_PER_UNBINNED = 10
_MOST_VALUES = 200  # of a column of text; the rarer ones share a slice
_LONGEST_VALUE = 60  # characters
_NO_VALUE = ("", "na", "n/a", "nan", "null", "none", "-", "?")  # among numbers or dates
_MOST_UNREAD = 0.05  # of the others, such as a spreadsheet's #DIV/0!
_MOST_CLUSTERS = 12
_IMAGES_PER_CLUSTER = 50
_MOST_FITTED = 5000


@dataclass(frozen=True)
class Grouping:
    kind: SliceKind
    source: str  # such as the column's name
    codes: NDArray[np.int64]  # for each image, its place in `names`
    names: list[str]
    note: str = ""  # what was done to make it fit


def by_columns(columns: pd.DataFrame, labels: NDArray[np.int64], named: Sequence[str] | None) -> list[Grouping]:
    """Divide by the columns that are `named`, or else by all that tell more than the label does."""
    if named is None:
        names = [name for name in columns if not _repeats(columns[name], labels) and not _is_split(columns[name])]
        return [_by_column(columns[name]) for name in names]
    found = [_by_column(columns[name]) for name in dict.fromkeys(_column_named(name, columns) for name in named)]
    for grouping in found:
        if len(grouping.names) == 1 and columns[grouping.source].nunique() > 1:
            raise UserError(f"{grouping.note} Give --slice-by another.")
    return found


def by_class(labels: NDArray[np.int64], classes: Sequence[str]) -> Grouping:
    return Grouping(SliceKind.CLASS, "class", labels, [f"class {name}" for name in classes])


def by_qualities(seen: CleanPass) -> Iterator[Grouping]:
    for name, values in zip(QUALITIES, seen.qualities.T, strict=True):
        # Rounded, so that images which are alike are not parted by the last bits of a sum.
        rounded = pd.Series(values, dtype=np.float64).round(5)
        codes, ranges = _binned(rounded, rounded.map("{:.3g}".format))
        names = [f"{name} {words}" for words in ranges]
        if len(names) > 1:
            names[0] += " (lowest)"
            names[-1] += " (highest)"
        yield Grouping(SliceKind.QUALITY, name, codes, names)


def by_features(features: NDArray[np.float32], seed: int) -> Iterator[Grouping]:
    from scipy.cluster.vq import kmeans2, vq

    rng = np.random.default_rng(seed)
    fitted = features[rng.permutation(len(features))[:_MOST_FITTED]].astype(np.float64)
    distinct = len(np.unique(fitted.round(4), axis=0))
    count = min(_MOST_CLUSTERS, len(features) // _IMAGES_PER_CLUSTER, distinct)
    if count < 2:
        return
    with warnings.catch_warnings(action="ignore"):  # of a cluster that ends up empty, and so is no slice
        centres, _ = kmeans2(fitted, count, minit="++", seed=rng)
    codes = vq(features, centres.astype(np.float32))[0].astype(np.int64)
    yield Grouping(SliceKind.CLUSTER, "features", codes, [f"feature cluster {number + 1}" for number in range(count)])


def _column_named(name: str, columns: pd.DataFrame) -> str:
    known = list(columns.columns)
    if not known:
        raise UserError(
            f"There is no column {name!r} to slice by: that takes a label file with more columns than file and label."
        )
    if name in known:
        return name
    for column in known:
        if folded(name) in (folded(column), folded(column.removesuffix(" (label file)"))):
            return column
    raise unknown("column to slice by", name, known)


def _repeats(cells: "pd.Series[str]", labels: NDArray[np.int64]) -> bool:
    """Say whether a column is just the class under another name."""
    return len(set(zip(cells, labels.tolist(), strict=True))) == cells.nunique() == len(np.unique(labels))


def _is_split(cells: "pd.Series[str]") -> bool:
    """Say whether a column only names the split that is being audited."""
    return cells.str.casefold().nunique() == 1 and part_named(cells.iloc[0]) is not None


def _by_column(cells: "pd.Series[str]") -> Grouping:
    name = str(cells.name)
    distinct = cells.nunique()
    are_few = distinct <= max(_BINS, min(_MOST_UNBINNED, len(cells) // _IMAGES_PER_UNBINNED))
    if not are_few and (values := _in_order(cells)) is not None:
        codes, ranges = _binned(values, cells)
        note = f"The column {name} has {distinct:,} values, which were put in ranges of about equal count."
        return Grouping(SliceKind.COLUMN, name, codes, [f"{name} {words}" for words in ranges], note)

    spellings = distinct
    cells = _spelt_alike(cells)
    distinct = cells.nunique()
    sizes = _commonest_first(cells)
    own = sorted(sizes[sizes >= FEWEST_TESTED].index[:_MOST_VALUES])
    names = [f"{name} = {_short(value)}" if value else f"{name} not given" for value in own]
    codes = pd.Index(own, dtype=object).get_indexer(pd.Index(cells, dtype=object)).astype(np.int64)
    note = ""
    if len(own) < distinct:
        codes[codes < 0] = len(own)
        names.append(f"{name}: rarer values")
        if distinct - len(own) > 1:
            note = (
                f"The {distinct - len(own):,} rarest of the {distinct:,} values of the column {name} share one slice."
            )
    if not own:
        note = f"The column {name} gives no slices: none of its {distinct:,} values has {FEWEST_TESTED} images, "
        note += "and they are not numbers or dates like 2025-01-31."
    elif distinct == 1:
        note = f"The column {name} gives no slices: it is the same for all these images."
    if own and distinct < spellings:
        note = f"Values of the column {name} that differ only in case or Unicode form count as one. {note}".strip()
    return Grouping(SliceKind.COLUMN, name, codes, names, note)


def _commonest_first(cells: "pd.Series[str]") -> "pd.Series[int]":
    return cells.value_counts().sort_index().sort_values(ascending=False, kind="stable")


def _spelt_alike(cells: "pd.Series[str]") -> "pd.Series[str]":
    """Give `North` and `north` the commoner of their spellings."""
    spellings = _commonest_first(cells).index.to_series()
    usual = spellings.groupby(spellings.str.normalize("NFKC").str.casefold().to_numpy()).transform("first")
    return cells.map(usual)


def _in_order(cells: "pd.Series[str]") -> "pd.Series[float] | None":
    """Return a column of numbers or of ISO dates as numbers, with NaN where there is none; None for other text."""
    given = cells[~cells.str.lower().isin(_NO_VALUE)].str.normalize("NFKC").str.replace("−", "-")
    values = pd.to_numeric(given.str.replace(r"^([-+]?\d+),(\d{1,2}|\d{4,})$", r"\1.\2", regex=True), errors="coerce")
    if values.isna().mean() > _MOST_UNREAD:
        dates = pd.to_datetime(given, format="ISO8601", errors="coerce", utc=True)
        values = dates.rank(method="dense")
    if given.empty or values.isna().mean() > _MOST_UNREAD:
        return None
    return values.astype(float).reindex(cells.index)


def _binned(values: "pd.Series[float]", texts: "pd.Series[str]") -> tuple[NDArray[np.int64], list[str]]:
    """Return each image's range, and the ranges in words. Equal values share one, so there may be fewer."""
    given = values.dropna()
    bins = (given.rank() - 1) * _BINS // len(given)
    codes = np.zeros(len(values), dtype=np.int64)
    ranges: list[str] = []
    for _, members in given.groupby(bins):
        codes[members.index] = len(ranges)
        low, high = texts[members.sort_values(kind="stable").index[[0, -1]]]
        ranges.append(f"= {low}" if low == high else f"{low} to {high}")
    if len(given) < len(values):
        codes[values.isna()] = len(ranges)
        ranges.append("not given or not readable")
    return codes, ranges


def _short(value: str) -> str:
    words = " ".join(value.split())
    return words if len(words) <= _LONGEST_VALUE else f"{words[:_LONGEST_VALUE]}…"
