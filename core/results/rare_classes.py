"""Which classes are rare. A share of all images hides them, so they are sampled, reported and gated on their own."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from faultlens.core.base import Caveat, Code, Rate, share
from faultlens.core.base.phrases import counts, percent
from faultlens.core.results.measures import NAMED_SLICE, class_measure
from faultlens.core.results.rules import Rule

DOMINANT_SHARE = 0.7
_ONE_POINT = 0.01
_MIN_IMAGES = 10  # of a data set; among fewer, one class has most of them by chance


def rare_classes(labels: NDArray[np.int64]) -> list[int]:
    """Return every other class that occurs, the rarest first, if one class has over 70% of the images."""
    classes, counts = np.unique(labels, return_counts=True)
    if len(labels) < _MIN_IMAGES or counts.max() <= DOMINANT_SHARE * len(labels):
        return []
    return list(map(int, classes[counts.argsort(kind="stable")][:-1]))


def guarded_classes(labels: NDArray[np.int64], positive: int | None) -> list[int]:
    """Return the classes that must not be traded for others: the positive class first, and then the rare ones."""
    first = [] if positive is None or not len(labels) else [positive]
    return list(dict.fromkeys([*first, *rare_classes(labels)]))


def hidden_failures(rules: Sequence[Rule], figures: Mapping[str, Any], guarded: Sequence[str]) -> Iterator[Caveat]:
    """Stop each rule on an overall share under which a guarded class is mostly wrong, unless a rule names the class."""
    unnamed = [name for name in guarded if name not in {rule.of_class for rule in rules if rule.about != NAMED_SLICE}]
    for rule in rules:
        if rule.of_class is not None or rule.about.unit != "share" or rule.about.by_class != "also":
            continue
        # A suite is no sample of the data, and `repaired` is the lowest of figures that include each guarded class.
        if rule.measure in ("replayed", "repaired") or rule.measure not in figures:
            continue
        for name in unnamed:
            own = class_measure(rule.measure, name)
            value = figures.get(own)
            if value is None and rule.measure == "decided":  # all of them go to a person
                continue
            if value is None or not value["total"]:
                found = f"no image of the class {name} was tested for it. Give a larger sample"
            elif 2 * value["count"] < value["total"]:
                found = f"{own} is only {percent(value)} ({counts(value)}). If that is acceptable, say so with a rule"
                found += " on that class"
            else:
                continue
            text = f"{rule.measure} is a share of all images, and hides a class: {found}."
            yield Caveat(Code.RARE_CLASS, text, only=(rule.measure,))
            break


def lost_ground(before: Rate, after: Rate) -> bool:
    """Say whether a class's recall fell by more than a point. An overall gain beside that is a trade, and no gain."""
    return bool(before["total"] and after["total"]) and (share(before) or 0) - (share(after) or 0) > _ONE_POINT
