"""The ways of measuring a change to an image, and a bound as it is stored and written."""

from enum import StrEnum
from typing import NotRequired, TypedDict

from faultlens.core.base.numbers import eps_text

_LONGEST_EXACT = 8  # characters of a budget that is still written in full


class Norm(StrEnum):
    LINF = "linf"
    L2 = "l2"
    RELATIVE_L2 = "relative-l2"  # as a share of the seed's own length
    L0 = "l0"  # the share of the values that changed
    NONE = "none"


# Those in which a user can give a budget.
NORM_TITLES: dict[str, str] = {Norm.LINF.value: "L∞", Norm.L2.value: "L2"}
_SHARES_OF: dict[str, str] = {Norm.L0: "pixel values", Norm.RELATIVE_L2: "L2 length of the image"}


class ThreatRecord(TypedDict):
    norm: str
    eps: float | None  # None where there is no bound
    words: NotRequired[str]  # what is allowed, where no norm measures it, as for a turn


def threat_text(norm: str, eps: float | None, words: str | None = None) -> str:
    """Write a bound with its unit, such as "L∞ 8/255"."""
    if words:
        return words
    if eps is None:
        return "no fixed bound"
    if norm in _SHARES_OF:
        return f"{100 * eps:g}% of the {_SHARES_OF[norm]}"
    exact = eps_text(eps)
    size = exact if len(exact) <= _LONGEST_EXACT else f"{eps:.4g}"
    return f"{NORM_TITLES[norm]} {size}"
