"""What is known of a model before its data is: how to build it, and how it wants its images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from torch import nn

from faultlens.core.base import Caveat
from faultlens.core.engine.preprocessing import Preprocessing


@dataclass(frozen=True, kw_only=True)
class OperatingPoint:
    """`--positive`, `--threshold` and `--unsure`, before the classes are known."""

    positive: str | None = None
    threshold: float | None = None
    unsure: Sequence[float] | None = None


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    name: str
    source: str
    build: Callable[[tuple[int, ...], int], nn.Module]  # (image shape, the data's number of classes) -> the network
    arguments: tuple[str, ...] = ()  # as `--model-arg` takes them
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    classes: tuple[str, ...] | None = None
    operating_point: OperatingPoint = field(default_factory=OperatingPoint)
    is_function: bool = False  # so it gets only real images, and no trials
    shape: tuple[int, ...] | None = None  # the only one that it takes
    channels: int | None = None
    channels_guessed: bool = False  # so that only a trial tells whether it takes grey or colour
    original: nn.Module | None = None  # the caller's own object, which its copy must never run
    untrained: tuple[str, ...] = ()  # the keys of weights that are still random, unless an adapter brings them
    trained_on: frozenset[bytes] = frozenset()  # as in `Lineage`
    notes: Sequence[Caveat] = ()  # about how it was loaded; complete once `build` has run
    class_notes: tuple[Caveat, ...] = ()  # those about how the class list was read
    preprocessing_notes: tuple[Caveat, ...] = ()  # those that end once the user gives the preprocessing


def of_network(network: nn.Module, name: str, source: str) -> ModelSpec:
    first = next((weight for weight in network.parameters() if not nn.parameter.is_lazy(weight)), None)
    channels = None
    if first is not None and first.ndim == 4 and first.shape[1] in (1, 3):  # a convolution of grey or colour
        channels = first.shape[1]
    return ModelSpec(name=name, source=source, build=lambda *_: network, channels=channels, channels_guessed=True)
