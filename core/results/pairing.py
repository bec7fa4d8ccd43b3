"""Are two runs about the same thing, and which image of one is which of the other?"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from faultlens.core.base import UserError
from faultlens.core.results.per_image import Conditions, Images

Names = tuple[str, str]  # of the two sides, for a message
_MAX_NAMED = 3


class _Entry(NamedTuple):
    digest: str
    label: int
    name: str
    place: int


def require_comparable(first: Conditions, second: Conditions, names: Names) -> None:
    if found := list(_differences(first, second, names)):
        raise incomparable(names, found)


def incomparable(names: Names, reasons: Sequence[str]) -> UserError:
    one, other = names
    return UserError(f"Cannot compare {other} with {one}. {' '.join(reasons)}")


def places(first: Images, second: Images) -> list[int] | None:
    """Return where each of the second's images stands among the first's; None unless they are the same, labels too."""
    earlier = _in_order(first)
    later = _in_order(second)
    if [(one.digest, one.label) for one in earlier] != [(one.digest, one.label) for one in later]:
        return None
    found = {entry.place: twin.place for entry, twin in zip(later, earlier, strict=True)}
    return [found[place] for place in range(len(found))]


def image_difference(first: Images, second: Images, names: Names, what: str = "images") -> str:
    """Say how two sets differ that `places` could not pair."""
    parts = []
    for name, own, other in ((names[0], first, second), (names[1], second, first)):
        if extra := Counter(own.digests) - Counter(other.digests):
            example = own.ids[own.digests.index(next(iter(extra)))]
            parts.append(f"only {name} has {extra.total():,} of its {len(own.ids):,}, such as {example}")
    if parts:
        return f"The {what} differ, by their content: {'; '.join(parts)}."
    earlier, later = (Counter(zip(side.digests, side.labels, strict=True)) for side in (first, second))
    changed = later - earlier
    digest, _ = next(iter(changed))
    example = second.ids[second.digests.index(digest)]
    return f"The labels differ, for {changed.total():,} of the {what}, such as {example}."


def _in_order(images: Images) -> list[_Entry]:
    """Copies of one image are put in the order of their names."""
    return sorted(map(_Entry, images.digests, images.labels, images.ids, range(len(images.ids))))


def _differences(first: Conditions, second: Conditions, names: Names) -> Iterator[str]:
    def between(one: object, other: object) -> str:
        return f"{names[0]} has {one}, and {names[1]} has {other}"

    if len(first.classes) != len(second.classes):
        yield f"The classes differ in number: {between(len(first.classes), len(second.classes))}."
    elif first.classes != second.classes:
        index = next(index for index, name in enumerate(first.classes) if name != second.classes[index])
        named = between(repr(first.classes[index]), repr(second.classes[index]))
        yield f"The classes differ: as class {index}, {named}."
    if first.images and second.images and places(first.images, second.images) is None:
        yield image_difference(first.images, second.images, names)
    if first.budget and second.budget:
        if first.budget != second.budget:
            yield f"The budgets differ: {between(first.budget, second.budget)}."
        if first.attacks != second.attacks:
            yield f"The attacks differ: {between(f'the preset {first.attacks}', second.attacks)}."
    if first.variants and second.variants:
        if first.seed != second.seed:
            yield f"The corruptions' draws differ: {between(f'--seed {first.seed}', second.seed)}."
        for name, own, other in ((names[0], first, second), (names[1], second, first)):
            if extra := [variant for variant in own.variants if variant not in other.variants]:
                more = f" and {len(extra) - _MAX_NAMED:,} more" if len(extra) > _MAX_NAMED else ""
                yield f"The corruptions or severities differ: only {name} has {', '.join(extra[:_MAX_NAMED])}{more}."
