"""Which class a person means by a name or a number, in a flag or a rule."""

from collections.abc import Sequence

from faultlens.core.base.errors import UserError, unknown

_MAX_LISTED = 20


def class_index(name: str, classes: Sequence[str], what: str) -> int:
    """A looser spelling counts only where a stricter finds none, and a number is an index only if it is no name."""
    for spelt in (str, str.casefold, _loosely):
        found = [index for index, one in enumerate(classes) if spelt(one) == spelt(name)]
        if len(found) == 1:
            return found[0]
    if name.isdecimal() and int(name) < len(classes):
        return int(name)
    if found:
        numbers = ", ".join(map(str, found))
        raise UserError(f"The classes {numbers} all have the name {name!r}. Give the number of the one that you mean.")
    raise unknown(what, name, classes, most_listed=_MAX_LISTED)


def _loosely(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").split())
