"""The ways in which work stops early."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """Input that the user can fix. The message says what is wrong and what to do."""


class Cancelled(Exception):
    """Someone asked for the run to stop."""


class BudgetSpent(Exception):
    """The time budget is used up. The run ends normally, with what it has."""


def unknown(what: str, name: object, known: Iterable[str]) -> UserError:
    """Return the error for a name that is not among `known`, with the likeliest correction."""
    names = sorted(known)
    if not names:
        return UserError(f"Unknown {what} {name!r}: there are none.")
    closest = get_close_matches(str(name).lower(), names, n=1)
    hint = f" Did you mean {closest[0]!r}?" if closest else ""
    return UserError(f"Unknown {what} {name!r}.{hint} Choose from: {', '.join(names)}.")


def brief(error: BaseException, limit: int = 300) -> str:
    """Return another library's error as one short line, to quote in ours."""
    text = " ".join(f"{type(error).__name__}: {error}".split())
    return text if len(text) <= limit else text[: limit - 3] + "..."
