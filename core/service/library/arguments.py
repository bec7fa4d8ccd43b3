"""The arguments that the library's calls share: their types, and their place in each signature and docstring."""

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, TypeAlias, TypeVar, get_args, get_type_hints

import torch
from numpy.typing import ArrayLike
from torch import nn

from faultlens.core.base.request import SETTINGS, SubjectKeywords, WorkKeywords, sentence_of
from faultlens.core.store.run import Run
from faultlens.core.store.workspace import PathLike

P = ParamSpec("P")
T = TypeVar("T")

ModelLike: TypeAlias = nn.Module | Callable[[Any], Any] | Run | PathLike | None
DataLike: TypeAlias = Any  # a Dataset need only have `__len__` and `__getitem__`
RunLike: TypeAlias = Run | str
OnProgress: TypeAlias = Callable[[float, str], object]


class DashboardKeywords(SubjectKeywords, total=False):
    trust_code: bool
    workspace: PathLike | None


class RunKeywords(WorkKeywords, DashboardKeywords, total=False):
    options: Mapping[str, Any] | None
    progress: bool | None
    on_progress: OnProgress | None


# The arguments that are no setting, or that take more here than their flag does.
_EXPLANATIONS = {
    "model": "Any `nn.Module`, which is left untouched; a function of uint8 images [N, H, W, C]; a run that made a\n"
    '        model; or what `--model` takes, such as "lenet5" (the default), "timm:resnet18" or an ONNX file.',
    "data": "`(images, labels)`, images alone, a `Dataset` or a `DataLoader`; the path of a folder, a zip, a label\n"
    '        file, Parquet or an .npz; or a name, such as "fashion-mini" (the default).',
    "cases": "A run whose cases to train on. They bring their model, data and budget.",
    "model_arg": 'Literals for the constructor of "FILE.py:NAME" or of a hub model: {"num_classes": 10}.',
    "classes": "The class names in the model's order, or a file of them.",
    "accept": 'The codes of the caveats in spite of which the gate may pass, such as "wiring".',
    "options": 'Options of the study and its methods, as `--set` takes them: {"steps": 40}. `methods()` lists them.',
    "trust_code": "Let the files of the model and its weights run code.",
    "workspace": "Where runs are kept. By default that of a run that is given, FAULTLENS_HOME, or your data folder.",
    "progress": "Whether to show a progress bar. By default one shows in a notebook, unless `on_progress` is given.",
    "on_progress": "Is called with the share done, and with what is being done after any result so far.",
}
_FOR_TYPES_ONLY = {"ArrayLike": ArrayLike, "torch": torch}  # which `base/request` does not import
_DEFAULTS = "An argument that is None takes its default, or what `cases` or a run's model bring with them."
_ENDING = """
    The finished run. Its `summary` is the result, and in a notebook it draws itself.

Raises:
    UserError: The input is at fault. The message says how to fix it."""
_ENTRY = re.compile(r"^    (\w+): (.*(?:\n        .*)*)", re.MULTILINE)


def explained(function: Callable[P, T]) -> Callable[P, T]:
    """Spell `**keywords` out in the signature and the docstring, so that `help` and a notebook show every argument."""
    signature = inspect.signature(function)
    parameters = [one for one in signature.parameters.values() if one.kind is not one.VAR_KEYWORD]
    if keywords := signature.parameters.get("keywords"):
        for name, hint in get_type_hints(get_args(keywords.annotation)[0], localns=_FOR_TYPES_ONLY).items():
            default = False if hint is bool else None
            parameters.append(inspect.Parameter(name, keywords.KEYWORD_ONLY, default=default, annotation=hint))
    function.__annotations__ = {one.name: one.annotation for one in parameters}
    function.__annotations__["return"] = signature.return_annotation
    function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]

    if own := inspect.getdoc(function):  # `python -OO` has none
        texts = {name: sentence_of(name) for name in SETTINGS} | _EXPLANATIONS | dict(_ENTRY.findall(own))
        listed = "\n".join(f"    {one.name}: {texts[one.name]}" for one in parameters)
        opening = re.split(r"\n\n(?:Args|Returns):", own)[0]
        ending = own.partition("Returns:")[2] or _ENDING
        function.__doc__ = f"{opening}\n\n{_DEFAULTS}\n\nArgs:\n{listed}\n\nReturns:{ending}"
    return function
