"""The types of the library's arguments."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

from numpy.typing import ArrayLike
from torch import nn

from faultlens.core.store.run import Run
from faultlens.core.store.workspace import PathLike

ModelLike: TypeAlias = nn.Module | Run | PathLike | None
DataLike: TypeAlias = Any  # a Dataset need only have `__len__` and `__getitem__`
RunLike: TypeAlias = Run | str
ModelArguments: TypeAlias = Mapping[str, Any] | Sequence[str]
PerChannel: TypeAlias = ArrayLike
Size: TypeAlias = int | Sequence[int] | str
Classes: TypeAlias = Sequence[str] | ArrayLike | PathLike
Interpolation: TypeAlias = Literal["bilinear", "bicubic", "nearest", "lanczos"]
Split: TypeAlias = Literal["test", "train"]
NormName: TypeAlias = Literal["linf", "l2"]
Options: TypeAlias = Mapping[str, Any]
OnProgress: TypeAlias = Callable[[float, str], object]
