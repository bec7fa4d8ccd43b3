"""ImageNet's class names, which are lists of synonyms."""

from collections import Counter
from collections.abc import Sequence

_FIRST_CLASS = "tench, Tinca tinca"


def without_synonyms(names: Sequence[str], is_imagenet: bool = False) -> tuple[str, ...]:
    """Shorten ImageNet's names, where they stay distinct. In any other set a comma may well be a part of the name."""
    if not is_imagenet and _FIRST_CLASS not in names[:2]:  # some models put a background class first
        return tuple(names)
    short = [name.partition(",")[0] for name in names]
    uses = Counter(short)
    return tuple(first if uses[first] == 1 else name for first, name in zip(short, names, strict=True))
