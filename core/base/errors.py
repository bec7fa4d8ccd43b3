"""The ways in which work stops early."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

# Only CUDA has an exception class for it. These are the words of the CPU, MPS, cuBLAS, C++ and onnxruntime.
_OUT_OF_MEMORY = ("defaultcpuallocator", "out of memory", "alloc_failed", "bad_alloc", "failed to allocate")
_ELLIPSIS = "..."


class UserError(Exception):
    """Input that the user can fix. The message says what is wrong and what to do."""


class Setback(UserError):
    """A failure that may pass, such as a full disk or an endpoint that is down. Resuming the run can help."""


class Cancelled(Exception):
    """Someone asked for the run to stop."""


class BudgetSpent(Exception):
    """The time budget is used up. The run ends normally, with what it has."""


class QueriesSpent(BudgetSpent):
    """A model that is a function has been sent all the images that `max_queries` allows."""


def unknown(what: str, name: object, known: Iterable[str], most_listed: int | None = None) -> UserError:
    """Return the error for a name that is not among `known`, with the likeliest correction."""
    names = sorted(known)
    if not names:
        return UserError(f"Unknown {what} {name!r}: there are none.")
    closest = get_close_matches(str(name).lower(), names, n=1)
    hint = f" Did you mean {closest[0]!r}?" if closest else ""
    listed = names if most_listed is None or len(names) <= most_listed else [*names[:most_listed], "and so on"]
    return UserError(f"Unknown {what} {name!r}.{hint} Choose from: {', '.join(listed)}.")


def brief(error: BaseException, limit: int = 300) -> str:
    """Return another library's error as one short line, to quote in ours."""
    text = " ".join(f"{type(error).__name__}: {error}".split())
    return text if len(text) <= limit else text[: limit - len(_ELLIPSIS)] + _ELLIPSIS


def cause_of(error: BaseException) -> str:
    """Return our own refusal whole, and any other error in brief."""
    return str(error) if isinstance(error, UserError) else brief(error)


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    if isinstance(error, UserError):
        return False
    return any(words in str(error).lower() for words in _OUT_OF_MEMORY)


@contextmanager
def as_user_error(message: Callable[[Exception], str], *, reword_ours: bool = False) -> Iterator[None]:
    """Turn the failure of someone else's code into a UserError with this message.

    A lack of memory passes, since it says nothing of the input. So does a UserError, unless `reword_ours` is set.
    """
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error) or (isinstance(error, UserError) and not reword_ours):
            raise
        raise UserError(message(error)) from error


def system_refusal(error: BaseException) -> str | None:
    """Word an error that says the computer refused a path or memory. Return None for any other."""
    if is_out_of_memory(error):
        return f"There is not enough memory. Try a smaller --resize, --batch-size or --limit. {brief(error, 120)}"
    if isinstance(error, OSError) and isinstance(error.filename, str | os.PathLike):
        return f"Cannot use {os.fspath(error.filename)}: {error.strerror}."
    return None


@contextmanager
def naming_refusals() -> Iterator[None]:
    """Turn the computer's refusal of a path or of memory into a UserError. Every way in is wrapped in this."""
    try:
        yield
    except Exception as error:
        if cause := system_refusal(error):
            raise Setback(cause) from error
        raise
