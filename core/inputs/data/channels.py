"""Grey images for a model of colour ones, and the reverse."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from faultlens.core.base import Caveat, Code
from faultlens.core.engine import Data, Samples
from faultlens.core.engine.samples import Source

_LUMA = (0.299, 0.587, 0.114)  # as Pillow weighs a file's colours


def with_channels(data: Data, channels: int) -> Data:
    if channels == data.shape[0]:
        return data

    def converted(samples: Samples) -> Samples:
        return replace(samples, source=_Converted(samples.source, (channels, *data.shape[1:])))

    notes = list(data.notes)
    if channels == 1:
        text = f"The model takes one channel, so the colour images of {data.name} were made grey."
        notes.append(Caveat(Code.DATA_NOTE, text))
    train = None if data.train is None else converted(data.train)
    return replace(data, test=converted(data.test), train=train, notes=tuple(notes))


@dataclass(frozen=True)
class _Converted:
    original: Source
    shape: tuple[int, ...]

    def read(self, rows: Tensor) -> Tensor:
        images = self.original.read(rows)
        if self.shape[0] == 3:
            return images.repeat(1, 3, 1, 1)
        grey = (images * torch.tensor(_LUMA).view(3, 1, 1)).sum(1, keepdim=True)
        return grey.clamp(0, 1) if images.is_floating_point() else grey.round().to(torch.uint8)
