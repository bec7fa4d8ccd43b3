"""The results of two runs, image by image."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress, product

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from faultlens.core.base import Rate
from faultlens.core.base.rates import clustered_rate, grouped_rate
from faultlens.core.results import pairing
from faultlens.core.results.agreement import agreement
from faultlens.core.results.comparison import NO_ANSWER, Change, Comparison, Side
from faultlens.core.results.counting import MAX_CLASSES_REPORTED
from faultlens.core.results.measures import class_keys, class_measure, is_main
from faultlens.core.results.migrations import CORRUPTIONS_WITHOUT_DRAWS
from faultlens.core.results.per_image import Images, Kind, PerImageResults
from faultlens.core.results.rare_classes import lost_ground
from faultlens.core.results.significance import LEVEL, holm, paired_p_value

_NO_SHARED_IMAGE = "No image was in both samples."
_MEASURE_OF: dict[Kind, str] = {"clean": "clean", "variants": "corrupted", "robust": "robust", "replayed": "replayed"}


@dataclass(frozen=True)
class _Pairs:
    """The images that both runs tested, in the second's order."""

    images: Images  # the second's
    first_rows: list[int]
    rows: list[int]
    before: NDArray[np.bool_]  # [images, variants]
    after: NDArray[np.bool_]
    seeds: list[int] | None  # which item each image shows; for the cases of a suite, which image each was made from
    is_extra: NDArray[np.bool_]  # it counts only for its class

    @property
    def labels(self) -> NDArray[np.int64]:
        return np.array(self.images.labels)[self.rows]

    def among(self, mask: NDArray[np.bool_]) -> "_Pairs":
        first_rows, rows = (list(compress(some, mask)) for some in (self.first_rows, self.rows))
        seeds = None if self.seeds is None else list(compress(self.seeds, mask))
        return _Pairs(self.images, first_rows, rows, self.before[mask], self.after[mask], seeds, self.is_extra[mask])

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


def compare(
    first: PerImageResults, second: PerImageResults, names: pairing.Names, also: Sequence[str] = ()
) -> tuple[Comparison, pd.DataFrame]:
    """Return what changed for each measure, and the table of the images that did.

    The guarded classes of either run, and those `also` named, get measures of their own.
    """
    if not (first.is_labelled and second.is_labelled):
        first, second = _without_labels(first), _without_labels(second)
    pairing.require_comparable(first.conditions, second.conditions, names)
    keys = class_keys(second.conditions.classes)
    guarded = list(dict.fromkeys([*second.guarded, *first.guarded]))
    # With two classes, what the guarded one gains the other may lose.
    wanted = dict.fromkeys([*guarded[:MAX_CLASSES_REPORTED], *also, *(keys if guarded and len(keys) == 2 else ())])
    classes = {key: keys.index(key) for key in wanted}
    measures: dict[str, Change] = {}
    not_compared = {}
    tables = []
    for kind, measure in _MEASURE_OF.items():
        if kind not in first.results and kind not in second.results:
            continue
        pairs = _pairs(kind, first, second, names)
        if isinstance(pairs, str):
            not_compared[measure] = pairs
            continue
        redrawn = _redrawn(first, second) if kind == "variants" else []
        if redrawn:
            older = names[first.conditions.draws > second.conditions.draws]
            not_compared[measure] = (
                f"An earlier release made {older}, with other random draws for {', '.join(redrawn)}. Make it again."
            )
        else:
            measures |= _changes(measure, pairs, classes, guarded)
            tables.append(_changed_images(measure, pairs, first, second, with_answers=kind == "clean"))
        if kind == "clean" and first.predictions and second.predictions:
            measures |= dict(_precisions(pairs, first.predictions, second.predictions, classes))
        if kind == "variants":
            for name, own in _by_corruption(pairs, second.conditions.variants):
                measures |= {} if name in redrawn else _changes(name, own, classes, guarded)
    comparison = Comparison(
        first=Side(run=first.run, model=first.model),
        second=Side(run=second.run, model=second.model),
        classes=second.conditions.classes,
        measures=measures,
        not_compared=not_compared,
    )
    if agreed := agreement(first, second):
        comparison["agreement"], flips = agreed
        tables.append(flips)
    elif not measures:
        raise pairing.incomparable(names, [f"{measure.capitalize()}: {why}" for measure, why in not_compared.items()])
    for family in product((True, False), repeat=2):
        _mark_beyond_chance([one for name, one in measures.items() if (is_main(name), "[" in name) == family])
    return comparison, pd.concat(tables, ignore_index=True)


def _redrawn(first: PerImageResults, second: PerImageResults) -> list[str]:
    """Return the corruptions under which the two runs did not meet the same images."""
    if first.conditions.draws == second.conditions.draws:
        return []
    names = dict.fromkeys(variant.rpartition("/")[0] for variant in second.conditions.variants)
    return [name for name in names if name not in CORRUPTIONS_WITHOUT_DRAWS]


def _without_labels(results: PerImageResults) -> PerImageResults:
    images = results.conditions.images
    blank = images and replace(images, labels=[0] * len(images.ids))
    conditions = replace(results.conditions, images=blank, variants=[], budget=None)
    return replace(results, conditions=conditions, results={}, guarded=[])


def _changes(measure: str, pairs: _Pairs, classes: Mapping[str, int], guarded: Sequence[str]) -> dict[str, Change]:
    labels = pairs.labels
    own = {key: pairs.among(labels == label).change() for key, label in classes.items() if (labels == label).any()}
    overall = pairs.among(~pairs.is_extra).change()
    paid = [key for key in guarded if key in own and lost_ground(own[key]["before"], own[key]["after"])]
    if paid and overall["fixed"] > overall["regressed"]:
        overall["at_the_cost_of"] = paid
    return {measure: overall} | {class_measure(measure, key): change for key, change in own.items()}


def _precisions(
    pairs: _Pairs, before: Sequence[int], after: Sequence[int], classes: Mapping[str, int]
) -> Iterator[tuple[str, Change]]:
    """A precision is of other images for each model, so what is paired and tested is the false alarms."""
    labels = pairs.labels
    for key, label in classes.items():
        said = np.array(before)[pairs.first_rows] == label, np.array(after)[pairs.rows] == label
        if (labels == label).all():
            continue
        change = replace(pairs, before=~said[0][:, None], after=~said[1][:, None]).among(labels != label).change()
        rates = [grouped_rate((labels == label)[one].tolist(), 1, pairs.among(one).seeds) for one in said]
        change["before"], change["after"] = rates
        yield class_measure("precision", key), change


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
        return _NO_SHARED_IMAGE
    first_rows = [places[row] for row in rows]
    before = as_array([first.results[kind][row] for row in first_rows])
    if kind == "variants":
        if any(earlier.ids[places[row]] != later.ids[row] for row in rows):
            return "The draws differ: they follow from the images' names, which have changed."
        if first.conditions.shape != second.conditions.shape:
            return "The draws differ, since the models take images of different sizes."
        before = before[:, [first.conditions.variants.index(name) for name in second.conditions.variants]]
    after = as_array([second.results[kind][row] for row in rows])
    seeds = _at(second.suite_seeds, rows) or _at(first.suite_seeds, first_rows) if kind == "replayed" else None
    if kind != "replayed":
        seeds = _at(second.groups, rows) or _at(first.groups, first_rows)
    measure = _MEASURE_OF[kind]
    is_extra = np.isin(rows, second.extras.get(measure, [])) | np.isin(first_rows, first.extras.get(measure, []))
    return _Pairs(later, first_rows, rows, before, after, seeds, is_extra) if not is_extra.all() else _NO_SHARED_IMAGE


def _at(values: list[int] | None, rows: list[int]) -> list[int] | None:
    return None if values is None else [values[row] for row in rows]


def _by_corruption(pairs: _Pairs, variants: Sequence[str]) -> Iterator[tuple[str, _Pairs]]:
    corruptions = [variant.rpartition("/")[0] for variant in variants]
    for name in dict.fromkeys(corruptions):
        own = np.array(corruptions) == name
        yield name, replace(pairs, before=pairs.before[:, own], after=pairs.after[:, own])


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
