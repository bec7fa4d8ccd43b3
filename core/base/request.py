"""What a user asks for: the same record from the dashboard, the command line and the library."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Self

from faultlens.core.base import limits
from faultlens.core.base.errors import UserError, unknown
from faultlens.core.base.formats import FORMAT, require_readable
from faultlens.core.base.model_names import argument_texts
from faultlens.core.base.named_sets import default_eps
from faultlens.core.base.norms import NORM_TITLES, Norm
from faultlens.core.base.numbers import parse_number, parse_whole
from faultlens.core.base.study_commands import STUDY_COMMANDS

# Stands in a request for a Python object that was handed to the library, and so cannot be loaded again.
PYTHON_OBJECT = "<Python object>"

# The settings that say which model is meant, and which images. Each group is inherited from a run as a whole.
PREPROCESSING_SETTINGS = ("mean", "std", "bgr", "resize", "crop", "interpolation")
MODEL_SETTINGS = ("model", "model_arg", "weights", "weights_key", *PREPROCESSING_SETTINGS, "classes")
DATA_SETTINGS = ("data", "reference", "pixel_max")

INTERPOLATIONS = ("bilinear", "bicubic", "nearest", "lanczos")


# Options of a study that have a flag of their own.
OPTION_FLAGS = ("method", "count", "target", "preset", "fail_under", "require", "slice_by", "accept")
_LARGEST_STATISTIC = 2  # a mean or std above it was meant for pixels from 0 to 255


@dataclass(frozen=True, kw_only=True)
class Request:
    """Each field but `study` and `options` is the flag of that name."""

    study: str
    options: dict[str, Any] = field(default_factory=dict)
    model: str = "lenet5"
    model_arg: list[str] | None = None
    weights: str | None = None
    weights_key: str | None = None
    mean: list[float] | None = None
    std: list[float] | None = None
    bgr: bool = False
    resize: str | None = None
    crop: str | None = None
    interpolation: str | None = None
    classes: str | None = None
    data: str = "fashion-mini"
    reference: str | None = None
    pixel_max: float | None = None
    cases: str | None = None
    suite: str | None = None
    baseline: str | None = None  # a run, or a file that was made of one
    candidate: str | None = None  # the run that `compare` holds against it
    split: str = "test"
    limit: int | None = None
    norm: str = "linf"
    eps: float | None = None
    seconds: float | None = None
    seed: int = 0
    device: str = "auto"
    batch_size: int | None = None

    @property
    def budget(self) -> float:
        """The eps that was given, or else the usual one for the data."""
        return default_eps(self.data, self.norm) if self.eps is None else self.eps

    @property
    def suite_is_data(self) -> bool:
        """Whether the images to measure are those of `suite`, in place of `data`."""
        is_beside = self.study in STUDY_COMMANDS and STUDY_COMMANDS[self.study].suite_beside_data
        return bool(self.suite) and not is_beside

    @property
    def settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in SETTINGS}

    @property
    def data_settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in DATA_SETTINGS}

    def checked(self) -> Self:
        """Return the request with typed text converted, or say which value is wrong."""
        norm = _one_of(self.norm, "norm", tuple(NORM_TITLES))
        if self.weights_key is not None and not (self.weights and self.weights_key):
            raise UserError("--weights-key names an entry of the checkpoint that --weights gives. Give both.")
        interpolation = self.interpolation
        return replace(
            self,
            model_arg=argument_texts(self.model_arg) if self.model_arg else None,
            interpolation=None if interpolation is None else _one_of(interpolation, "interpolation", INTERPOLATIONS),
            pixel_max=_above_zero(self.pixel_max, "pixel max"),
            split=_one_of(self.split, "split", ("test", "train")),
            mean=_numbers(self.mean, "mean"),
            std=_numbers(self.std, "std"),
            bgr=bool(self.bgr),
            resize=_size(self.resize, "resize"),
            crop=_size(self.crop, "crop"),
            norm=norm,
            eps=None if self.eps is None else _eps(self.eps, norm),
            limit=_at_least_one(self.limit, "limit"),
            batch_size=_batch_size(self.batch_size),
            seconds=_above_zero(self.seconds, "seconds"),
            seed=parse_whole(self.seed, "seed"),
            device=str(self.device).lower(),
        )

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, **asdict(self)}

    @classmethod
    def from_json(cls, record: Mapping[str, Any], what: str) -> Self:
        require_readable(record, what)
        return cls(**{name: record[name] for name in ("study", "options", *SETTINGS) if name in record})


SETTINGS = tuple(entry.name for entry in fields(Request) if entry.name not in ("study", "options"))


def _numbers(value: Any, name: str) -> list[float] | None:
    if value is None:
        return None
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


def _size(value: Any, name: str) -> str | None:
    if value is None:
        return None
    sides = value if isinstance(value, list | tuple) else re.split(r"\s*[xX×,]\s*", str(value).strip())
    if len(sides) > 2 or not all(str(side).isdecimal() and 0 < int(side) <= limits.INPUT_SIDE for side in sides):
        raise UserError(
            f"{name} must be like 256 or 256x192 (height, width), up to {limits.INPUT_SIDE}, not {value!r}."
        )
    return "x".join(str(int(side)) for side in sides)


def _one_of(value: object, name: str, choices: tuple[str, ...]) -> str:
    if str(value).lower() not in choices:
        raise unknown(name, value, choices)
    return str(value).lower()


def _at_least_one(value: object, name: str) -> int | None:
    number = None if value is None else parse_whole(value, name)
    if number is not None and number < 1:
        raise UserError(f"{name} must be at least 1, not {value}.")
    return number


def _batch_size(value: object) -> int | None:
    size = _at_least_one(value, "batch size")
    if size is not None and size > limits.BATCH_SIZE:
        raise UserError(f"The batch size (--batch-size) can be at most {limits.BATCH_SIZE:,}, not {value}.")
    return size


def _above_zero(value: object, name: str) -> float | None:
    number = None if value is None else parse_number(value, name)
    if number is not None and number <= 0:
        raise UserError(f"{name} must be above 0, not {value}.")
    return number


def _eps(value: object, norm: str) -> float:
    eps = parse_number(value, "eps")
    if eps < 0:
        raise UserError(f"eps cannot be negative ({value}).")
    if norm == Norm.LINF and eps > 1:
        raise UserError(f"eps {eps:g} is more than the whole pixel range, 0 to 1. Did you mean {eps:g}/255?")
    if eps > limits.L2_BUDGET:
        raise UserError(f"eps {eps:g} is longer than any change to an image. The most in L2 is {limits.L2_BUDGET:,}.")
    return eps
