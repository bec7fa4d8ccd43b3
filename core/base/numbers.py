"""Numbers as people type and read them."""

import math

from faultlens.core.base.errors import UserError


def parse_number(value: object, name: str) -> float:
    """Read a finite number, also when it is written as a fraction such as 8/255."""
    try:
        if isinstance(value, bool):
            raise TypeError
        if isinstance(value, str):
            top, slash, bottom = value.partition("/")
            number = float(top) / float(bottom) if slash else float(top)
        else:
            number = float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, ZeroDivisionError):
        number = math.nan
    if not math.isfinite(number):
        raise UserError(f"{name} must be a number such as 0.03 or 8/255, not {value!r}.")
    return number


def parse_whole(value: object, name: str) -> int:
    """Read a whole number."""
    try:
        return int(str(value).removesuffix(".0"))
    except ValueError:
        raise UserError(f"{name} must be a whole number, not {value!r}.") from None


def eps_text(eps: float) -> str:
    """Write a budget so that it reads back exactly: 0.1 as it is, 0.0313725... as 8/255."""
    if float(f"{eps:.4g}") == eps:
        return f"{eps:.4g}"
    levels = round(eps * 255)
    return f"{levels}/255" if levels / 255 == eps else repr(eps)
