"""What a user asks for: the same record from the dashboard, the command line and the library."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, Self, TypedDict, TypeVar

from faultlens.core.base import setting_values as values
from faultlens.core.base.errors import UserError
from faultlens.core.base.formats import FORMAT, require_readable
from faultlens.core.base.model_names import argument_texts
from faultlens.core.base.named_sets import default_eps
from faultlens.core.base.norms import NORM_TITLES
from faultlens.core.base.numbers import parse_whole
from faultlens.core.base.study_commands import STUDY_COMMANDS

if TYPE_CHECKING:
    import torch
    from numpy.typing import ArrayLike

T = TypeVar("T")

# Stands in a request for a Python object that was handed to the library, and so cannot be loaded again.
PYTHON_OBJECT = "<Python object>"
# Options of a study that have a flag of their own.
OPTION_FLAGS = ("method", "count", "target", "preset", "fail_under", "require", "slice_by", "accept")

# What a setting belongs to. The model's are inherited from a run as a whole, and so are the data's.
Group = Literal["model", "preprocessing", "data", "device", "work", "runs"]


@dataclass(frozen=True)
class Setting:
    """From this follow a flag, a key of a config file, a keyword of the library and a field of the dashboard."""

    group: Group
    placeholder: str | None  # in `--help`; None for a switch
    help: str
    read: Callable[[Any, str], Any] | None = None  # converts a given value, or says what is wrong with it
    choices: tuple[str, ...] = ()
    is_list: bool = False  # a config file may give it as a list of numbers
    title: str = ""  # in the dashboard, where the name would not do
    example: str | None = None  # if set, the Setup page has a field for it, which shows this while it is empty


def setting(default: T, group: Group, placeholder: str | None, help: str, **more: Any) -> T:
    return field(default=default, metadata={"setting": Setting(group, placeholder, help, **more)})


@dataclass(frozen=True, kw_only=True)
class Request:
    study: str
    options: dict[str, Any] = field(default_factory=dict)

    model: str = setting(
        "lenet5",
        "model",
        "NAME",
        "lenet5 (default) or another built-in, torchvision:NAME, timm:NAME, hf:NAME, a run's id, FILE.onnx, a "
        "save_pretrained folder, FILE.py:NAME, or a saved module",
    )
    model_arg: list[str] | None = setting(
        None,
        "model",
        "NAME=VALUE",
        "a literal for the model's constructor; repeatable",
        read=lambda value, name: argument_texts(value) if value else None,
    )
    weights: str | None = setting(None, "model", "FILE", "a checkpoint for that architecture")
    weights_key: str | None = setting(None, "model", "KEY", "the entry of that checkpoint to load, such as model_ema")
    mean: list[float] | None = setting(
        None,
        "preprocessing",
        "R,G,B",
        "what the model subtracts from pixels in [0, 1]",
        read=values.per_channel,
        is_list=True,
        example="0.485,0.456,0.406",
    )
    std: list[float] | None = setting(
        None,
        "preprocessing",
        "R,G,B",
        "what it divides by after the mean; 1/255 for a model that takes 0 to 255",
        read=values.per_channel,
        is_list=True,
        example="0.229,0.224,0.225",
    )
    resize: str | None = setting(
        None,
        "preprocessing",
        "SIZE",
        "256 for the shorter side, or 256x256",
        read=values.image_size,
        is_list=True,
        example="256",
    )
    crop: str | None = setting(
        None,
        "preprocessing",
        "SIZE",
        "the centre to keep after resizing",
        read=values.image_size,
        is_list=True,
        example="224",
    )
    interpolation: str | None = setting(
        None,
        "preprocessing",
        "NAME",
        "for resizing: bilinear, bicubic, nearest or lanczos (default: a hub model's own, or else bilinear)",
        choices=("bilinear", "bicubic", "nearest", "lanczos"),
        example="usual",
    )
    bgr: bool = setting(False, "preprocessing", None, "the model takes blue first", title="BGR", example="")
    classes: str | None = setting(
        None,
        "model",
        "FILE",
        "class names in the model's order: a file, or the names themselves, as cat,dog",
        title="Class names",
        example="One on each line, in the model's order",
    )
    positive: str | None = setting(
        None,
        "model",
        "CLASS",
        "the class that matters most; of several sigmoid outputs, the one to test",
        read=values.name,
        title="Positive class",
        example="defect",
    )
    threshold: float | None = setting(
        None,
        "model",
        "P",
        "the model predicts the positive class when its probability is at least this",
        read=values.probability,
        example="0.03",
    )
    unsure: list[float] | None = setting(
        None,
        "model",
        "LOW,HIGH",
        "images whose probability lies in this band go to a person: the positive class's, or else the highest",
        read=values.band,
        is_list=True,
        title="Unsure band",
        example="0.02,0.2",
    )

    data: str = setting(
        "fashion-mini",
        "data",
        "NAME",
        "fashion-mini (default), mnist-mini, photos, fashion-mnist, mnist, cifar10, svhn, a folder, a zip, a label "
        "file (.csv of file,label, or JSON), Parquet, or an .npz",
    )
    reference: str | None = setting(
        None,
        "data",
        "NAME",
        "training images for coverage and surprise (default: the data's training split); for monitor, the labelled "
        "images to compare with",
        example="parts/train",
    )
    pixel_max: float | None = setting(
        None, "data", "N", "the value that is white, such as 4095 for 12 bits", read=values.above_zero, example="255"
    )
    group: str | None = setting(
        None,
        "data",
        "COLUMN",
        "images with one value in this column of the label file show one item, such as a part or a patient",
        read=values.name,
        title="Group by column",
        example="part_id",
    )
    device: str = setting(
        "auto", "device", "NAME", "auto (default), cpu, cuda, cuda:1 or mps", read=lambda value, _: str(value).lower()
    )

    # `study_commands` says which commands take these four, and what each means there.
    cases: str | None = setting(None, "runs", "RUN", "a run whose cases to use")
    suite: str | None = setting(None, "runs", "DIR", "an export to replay")
    baseline: str | None = setting(None, "runs", "RUN", "an earlier run, or a file that was made of one")
    candidate: str | None = setting(None, "runs", "RUN", "the run that `compare` holds against the baseline")

    split: str = setting("test", "work", "NAME", "test (default) or train", choices=("test", "train"))
    limit: int | None = setting(
        None,
        "work",
        "N",
        "a seeded sample of this many images of the split, spread over the classes",
        read=values.at_least_one,
        title="Images",
    )
    norm: str = setting("linf", "work", "NAME", "linf (default) or l2: the threat model", choices=(*NORM_TITLES,))
    eps: float | None = setting(
        None, "work", "SIZE", "the perturbation budget, for pixels from 0 to 1: 0.03 or 8/255 (default: by data set)"
    )
    seconds: float | None = setting(
        None, "work", "S", "a time budget for the search or the training", read=values.above_zero, title="Time budget"
    )
    seed: int = setting(0, "work", "N", "for everything random (default 0)", read=parse_whole, title="Random seed")
    batch_size: int | None = setting(
        None, "work", "N", "images evaluated at once; changes no result", read=values.batch_size
    )

    # The usual eps, by data and norm, as it was when the request was stored. A later default then changes no old run.
    stored_defaults: dict[tuple[str, str], float] = field(default_factory=dict, compare=False, repr=False)

    @property
    def budget(self) -> float:
        """The eps that was given, or else the usual one for the data."""
        usual = self.stored_defaults.get((self.data, self.norm)) or default_eps(self.data, self.norm)
        return usual if self.eps is None else self.eps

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
        if self.weights_key is not None and not (self.weights and self.weights_key):
            raise UserError("--weights-key names an entry of the checkpoint that --weights gives. Give both.")
        read = {name: _read(name, value) for name, value in self.settings.items() if value is not None}
        if self.eps is not None:
            read["eps"] = values.eps_in(self.eps, read["norm"])
        return replace(self, **read)

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, "study": self.study, "options": self.options, **self.settings, "budget": self.budget}

    @classmethod
    def from_json(cls, record: Mapping[str, Any], what: str) -> Self:
        require_readable(record, what)
        request = cls(**{name: record[name] for name in ("study", "options", *SETTINGS) if name in record})
        if request.eps is None and "budget" in record:
            request.stored_defaults[request.data, request.norm] = record["budget"]
        return request


SETTINGS: dict[str, Setting] = {one.name: one.metadata["setting"] for one in fields(Request) if one.metadata}


def settings_of(*groups: Group) -> tuple[str, ...]:
    return tuple(name for name, declared in SETTINGS.items() if declared.group in groups)


def title_of(name: str) -> str:
    return SETTINGS[name].title or name.replace("_", " ").capitalize()


def sentence_of(name: str) -> str:
    """Return a setting's help as a docstring or a tooltip has it."""
    text = SETTINGS[name].help.removesuffix("; repeatable")
    starts_with_a_value = text.split()[1].startswith("(default)")
    return f"{text}." if starts_with_a_value else f"{text[0].upper()}{text[1:]}."


def _read(name: str, value: Any) -> Any:
    declared = SETTINGS[name]
    if declared.placeholder is None:
        return bool(value)
    if declared.choices:
        return values.one_of(value, name, declared.choices)
    return declared.read(value, name.replace("_", " ")) if declared.read else value


PREPROCESSING_SETTINGS = settings_of("preprocessing")
MODEL_SETTINGS = settings_of("model", "preprocessing")
DATA_SETTINGS = settings_of("data")
# Those that say how a model or data set is read, and not which one it is.
ADJUSTMENTS = tuple(name for name, declared in SETTINGS.items() if declared.example is not None)


class SubjectKeywords(TypedDict, total=False):
    """The settings of the model and its data as the library takes them, so that an editor can complete them."""

    model_arg: "Mapping[str, Any] | Sequence[str] | None"
    weights: "str | PathLike[str] | None"
    weights_key: str | None
    mean: "ArrayLike | None"
    std: "ArrayLike | None"
    resize: "int | Sequence[int] | str | None"
    crop: "int | Sequence[int] | str | None"
    interpolation: Literal["bilinear", "bicubic", "nearest", "lanczos"] | None
    bgr: bool | None
    classes: "Sequence[str] | ArrayLike | PathLike[str] | None"
    positive: str | int | None
    threshold: float | None
    unsure: Sequence[float] | str | None
    reference: Any
    group: str | None
    pixel_max: float | None
    device: "str | torch.device | None"


class WorkKeywords(TypedDict, total=False):
    split: Literal["test", "train"] | None
    limit: int | None
    norm: Literal["linf", "l2"] | None
    eps: float | str | None
    seconds: float | None
    seed: int | None
    batch_size: int | None
