"""A run's figures without its leaked images, counted again from its tables."""

from collections.abc import Collection, Iterator, Mapping

import pandas as pd

from faultlens.core.base import Rate, rate
from faultlens.core.results.comparing import accuracy
from faultlens.core.results.comparison import CHANGES
from faultlens.core.results.measures import REGRESSED
from faultlens.core.store.run import Run


def figures_without(leaked: Collection[str], run: Run, measured: Mapping[str, Rate]) -> dict[str, Rate]:
    """Return those of the `measured` figures that the other images give. The run need not have ended."""
    return {name: value for name, value in _recounted(leaked, run, measured) if name in measured and value["total"]}


def _recounted(leaked: Collection[str], run: Run, measured: Mapping[str, Rate]) -> Iterator[tuple[str, Rate]]:
    tables = run.table_names()
    images = run.table("images")
    is_leaked = images["image"].isin(leaked)
    others = images[~is_leaked]
    if "clean" not in images or others.empty:
        return
    yield "clean", _share(others["clean"])
    classes = [_share(right) for _, right in others.groupby("label")["clean"]]
    yield "worst_class", min(classes, key=lambda one: (one["count"] / one["total"], -one["total"]))
    if "proved" in measured:
        yield "proved", _share(others["status"] == "proved")
        yield "robust", _share(others["status"].isin(["proved", "open"]))
    elif "robust" in measured:
        # Subtracted, so that the images of a sample that were left untested still count as not robust.
        gone = _share(images.loc[is_leaked, "robust"].dropna())
        yield "robust", rate(measured["robust"]["count"] - gone["count"], measured["robust"]["total"] - gone["total"])
    if "variants" in tables:
        yield from _under_corruptions(run.table("variants").set_index("image").drop(list(leaked), errors="ignore"))
    if REGRESSED in measured:
        changes = run.table(CHANGES)
        worse = changes[(changes["measure"] == "clean") & (changes["after"] < changes["before"])]
        yield REGRESSED, _share(others["image"].isin(worse["image"]))


def _under_corruptions(variants: pd.DataFrame) -> Iterator[tuple[str, Rate]]:
    """The table has a column for each CORRUPTION/SEVERITY."""
    if variants.empty:
        return
    right = variants.to_numpy(dtype=bool)
    yield "corrupted", accuracy(right)
    corruptions = variants.columns.map(lambda variant: variant.rpartition("/")[0])
    for name in corruptions.unique():
        yield name, accuracy(right[:, corruptions == name])


def _share(holds: "pd.Series[bool]") -> Rate:
    return rate(int(holds.sum()), len(holds))
