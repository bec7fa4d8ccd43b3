"""Reads and checks the value of a setting, as typed or as given to the library. `name` is for the error."""

import re
from typing import Any

from faultlens.core.base import limits
from faultlens.core.base.errors import UserError, unknown
from faultlens.core.base.norms import Norm
from faultlens.core.base.numbers import parse_number, parse_whole

_LARGEST_STATISTIC = 2  # a mean or std above it was meant for pixels from 0 to 255


def per_channel(value: Any, name: str) -> list[float]:
    value = value.tolist() if hasattr(value, "tolist") else value
    items = re.split(r"[,\s]+", value.strip("[]() ,")) if isinstance(value, str) else value
    if not isinstance(items, list | tuple):
        items = [items]
    numbers = [parse_number(item, name) for item in items]
    if name == "std" and min(numbers, default=0) <= 0:
        raise UserError(f"std must be above 0, not {value}.")
    if max(numbers, default=0) > _LARGEST_STATISTIC:
        raise UserError(
            f"{name} is for pixels from 0 to 1, so {max(numbers):g} is too large. Try {max(numbers):g}/255."
        )
    return numbers


def image_size(value: Any, name: str) -> str:
    sides = value if isinstance(value, list | tuple) else re.split(r"\s*[xX×,]\s*", str(value).strip())
    if len(sides) > 2 or not all(str(side).isdecimal() and 0 < int(side) <= limits.INPUT_SIDE for side in sides):
        raise UserError(
            f"{name} must be like 256 or 256x192 (height, width), up to {limits.INPUT_SIDE}, not {value!r}."
        )
    return "x".join(str(int(side)) for side in sides)


def one_of(value: object, name: str, choices: tuple[str, ...]) -> str:
    if str(value).lower() not in choices:
        raise unknown(name, value, choices)
    return str(value).lower()


def at_least_one(value: object, name: str) -> int:
    number = parse_whole(value, name)
    if number < 1:
        raise UserError(f"{name} must be at least 1, not {value}.")
    return number


def batch_size(value: object, name: str) -> int:
    size = at_least_one(value, name)
    if size > limits.BATCH_SIZE:
        raise UserError(f"The batch size (--batch-size) can be at most {limits.BATCH_SIZE:,}, not {value}.")
    return size


def above_zero(value: object, name: str) -> float:
    number = parse_number(value, name)
    if number <= 0:
        raise UserError(f"{name} must be above 0, not {value}.")
    return number


def eps_in(value: object, norm: str) -> float:
    eps = parse_number(value, "eps")
    if eps < 0:
        raise UserError(f"eps cannot be negative ({value}).")
    if norm == Norm.LINF and eps > 1:
        raise UserError(f"eps {eps:g} is more than the whole pixel range, 0 to 1. Did you mean {eps:g}/255?")
    if eps > limits.L2_BUDGET:
        raise UserError(f"eps {eps:g} is longer than any change to an image. The most in L2 is {limits.L2_BUDGET:,}.")
    return eps


def name(value: object, name: str) -> str:
    if not str(value).strip():
        raise UserError(f"Give a name for {name}, or leave it out.")
    return str(value).strip()


def probability(value: object, name: str) -> float:
    number = parse_number(value, name)
    if not 0 < number < 1:
        hint = f" For {number:g}%, give {number / 100:g}." if 1 < number < 100 else ""
        raise UserError(f"{name} is a probability, so it must be above 0 and below 1, not {value}.{hint}")
    return number


def band(value: Any, name: str) -> list[float]:
    ends = re.split(r"[,\s]+", value.strip("[]() ")) if isinstance(value, str) else value
    if not isinstance(ends, list | tuple) or len(ends) != 2:
        raise UserError(f"{name} takes two probabilities, such as 0.02,0.2, not {value!r}.")
    low, high = (parse_number(end, name) for end in ends)
    if not (0 <= low <= 1 and 0 <= high <= 1):
        raise UserError(f"The ends of {name} are probabilities, so they must lie between 0 and 1, not {value}.")
    if low >= high:
        raise UserError(f"{name} is upside down or empty: give its low end first, and {low:g} is not below {high:g}.")
    return [low, high]
