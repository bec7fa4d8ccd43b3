"""The results of two runs, image by image."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from faultlens.core.base import Rate
from faultlens.core.base.rates import clustered_rate
from faultlens.core.results import pairing
from faultlens.core.results.comparison import NO_ANSWER, Change, Comparison, Side
from faultlens.core.results.measures import PAIRED_MEASURES
from faultlens.core.results.per_image import Images, Kind, PerImageResults
from faultlens.core.results.significance import LEVEL, holm, paired_p_value

_MEASURE_OF: dict[Kind, str] = {"clean": "clean", "variants": "corrupted", "robust": "robust", "replayed": "replayed"}


@dataclass(frozen=True)
class _Pairs:
    """The images that both runs tested, in the second's order."""

    images: Images  # the second's
    first_rows: list[int]
    rows: list[int]
    before: NDArray[np.bool_]  # [images, variants]
    after: NDArray[np.bool_]
    seeds: list[int] | None  # for the cases of a suite, which image each was made from

    def change(self) -> Change:
        return Change(
            fixed=int((self.after & ~self.before).sum()),
            regressed=int((self.before & ~self.after).sum()),
            total=self.after.size,
            p_value=paired_p_value(_by_seed(self.after.sum(1) - self.before.sum(1), self.seeds)),
            beyond_chance=False,
            before=accuracy(self.before, self.seeds),
            after=accuracy(self.after, self.seeds),
            images=len(self.rows),
        )


def compare(first: PerImageResults, second: PerImageResults, names: pairing.Names) -> tuple[Comparison, pd.DataFrame]:
    """Return what changed for each measure, and the table of the images that did."""
    pairing.require_comparable(first.conditions, second.conditions, names)
    measures = {}
    not_compared = {}
    tables = []
    for kind, measure in _MEASURE_OF.items():
        if kind not in first.results and kind not in second.results:
            continue
        pairs = _pairs(kind, first, second, names)
        if isinstance(pairs, str):
            not_compared[measure] = pairs
            continue
        measures[measure] = pairs.change()
        tables.append(_changed_images(measure, pairs, first, second, with_answers=kind == "clean"))
        if kind == "variants":
            measures |= dict(_by_corruption(pairs, second.conditions.variants))
    if not measures:
        raise pairing.incomparable(names, [f"{measure.capitalize()}: {why}" for measure, why in not_compared.items()])
    _mark_beyond_chance([change for name, change in measures.items() if name in PAIRED_MEASURES])
    _mark_beyond_chance([change for name, change in measures.items() if name not in PAIRED_MEASURES])
    comparison = Comparison(
        first=Side(run=first.run, model=first.model),
        second=Side(run=second.run, model=second.model),
        classes=second.conditions.classes,
        measures=measures,
        not_compared=not_compared,
    )
    return comparison, pd.concat(tables, ignore_index=True)


def accuracy(right: NDArray[np.bool_], seeds: Sequence[int] | None = None) -> Rate:
    """Return the rate of [images, variants], with an interval over the images, or over the `seeds` of cases."""
    sizes = np.full(len(right), right.shape[1])
    return clustered_rate(_by_seed(right.sum(1), seeds).tolist(), _by_seed(sizes, seeds).tolist())


def _by_seed(values: NDArray[np.int64], seeds: Sequence[int] | None) -> NDArray[np.int64]:
    """Add up the values of the cases that were made from one image, since those are not independent."""
    return values if seeds is None else pd.Series(values).groupby(np.asarray(seeds)).sum().to_numpy()


def as_array(marks: Sequence[str]) -> NDArray[np.bool_]:
    letters = np.frombuffer("".join(marks).encode(), dtype=np.uint8)
    return np.equal(letters, ord("1")).reshape(len(marks), -1)


def _pairs(kind: Kind, first: PerImageResults, second: PerImageResults, names: pairing.Names) -> _Pairs | str:
    """Return the pairs, or why there are none."""
    for sheet, name in zip((first, second), names, strict=True):
        if kind not in sheet.results:
            return f"It was not measured in {name}."
        if not any(sheet.results[kind]):
            return f"Time ran out in {name}, which does not say which images it left untested."
    earlier, later = (sheet.suite if kind == "replayed" else sheet.conditions.images for sheet in (first, second))
    assert earlier is not None and later is not None
    places = pairing.places(earlier, later)
    if places is None:  # a suite may grow, which must not stop the other measures
        return pairing.image_difference(earlier, later, names, "suites' images")
    rows = [row for row, place in enumerate(places) if first.results[kind][place] and second.results[kind][row]]
    if not rows:
        return "No image was in both samples."
    first_rows = [places[row] for row in rows]
    before = as_array([first.results[kind][row] for row in first_rows])
    if kind == "variants":
        if any(earlier.ids[places[row]] != later.ids[row] for row in rows):
            return "The draws differ: they follow from the images' names, which have changed."
        if first.conditions.shape != second.conditions.shape:
            return "The draws differ, since the models take images of different sizes."
        before = before[:, [first.conditions.variants.index(name) for name in second.conditions.variants]]
    after = as_array([second.results[kind][row] for row in rows])
    seeds = _seeds(second, rows) or _seeds(first, first_rows) if kind == "replayed" else None
    return _Pairs(later, first_rows, rows, before, after, seeds)


def _seeds(sheet: PerImageResults, rows: list[int]) -> list[int] | None:
    return None if sheet.suite_seeds is None else [sheet.suite_seeds[row] for row in rows]


def _by_corruption(pairs: _Pairs, variants: Sequence[str]) -> Iterator[tuple[str, Change]]:
    corruptions = [variant.rpartition("/")[0] for variant in variants]
    for name in dict.fromkeys(corruptions):
        own = np.array(corruptions) == name
        yield name, replace(pairs, before=pairs.before[:, own], after=pairs.after[:, own]).change()


def _mark_beyond_chance(family: list[Change]) -> None:
    for change, corrected in zip(family, holm(np.array([change["p_value"] for change in family])), strict=True):
        change["beyond_chance"] = bool(corrected < LEVEL)


def _changed_images(
    measure: str, pairs: _Pairs, first: PerImageResults, second: PerImageResults, *, with_answers: bool
) -> pd.DataFrame:
    """`before` and `after` count the right ones `of` an image's variants. The greatest loss comes first."""
    table = pd.DataFrame(
        {
            "measure": measure,
            "image": [pairs.images.ids[row] for row in pairs.rows],
            "digest": [pairs.images.digests[row] for row in pairs.rows],
            "label": [pairs.images.labels[row] for row in pairs.rows],
            "before": pairs.before.sum(1),
            "after": pairs.after.sum(1),
            "of": pairs.after.shape[1],
        }
    )
    for side, sheet, rows in (("before", first, pairs.first_rows), ("after", second, pairs.rows)):
        answers = sheet.predictions if with_answers else None
        table[f"prediction_{side}"] = [answers[row] for row in rows] if answers else NO_ANSWER
    gain = table["after"] - table["before"]
    return table.loc[gain[gain != 0].sort_values(kind="stable").index]
