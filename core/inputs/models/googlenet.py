"""GoogLeNet at DRTest's three depths."""

import torch
from torch import Tensor, nn

from faultlens.core.inputs.models.layers import conv_norm_relu, scaled

# The filters of each block, in the order in which `Inception` names them.
_BLOCKS = (
    (64, 96, 128, 16, 32, 32),
    (128, 128, 192, 32, 96, 64),
    (192, 96, 208, 16, 48, 64),
    (160, 112, 224, 24, 64, 64),
    (128, 128, 256, 24, 64, 64),
    (112, 144, 288, 32, 64, 64),
    (256, 160, 320, 32, 128, 128),
    (256, 160, 320, 32, 128, 128),
    (384, 192, 384, 48, 128, 128),
)
_POOLED_BEFORE = (2, 7)
_HEAD_WINDOW = 5
_HEAD_STRIDE = 3
_DEPTHS = {"googlenet12": 3, "googlenet16": 5, "googlenet22": 9}
NAMES = tuple(_DEPTHS)


class Inception(nn.Module):
    def __init__(self, inputs: int, sizes: list[int]) -> None:
        super().__init__()
        single, before_3, after_3, before_5, after_5, pooled = sizes
        self.outputs = single + after_3 + after_5 + pooled
        self.branches = nn.ModuleList(
            [
                conv_norm_relu(inputs, single, 1),
                conv_norm_relu(inputs, before_3, 1) + conv_norm_relu(before_3, after_3, 3),
                conv_norm_relu(inputs, before_5, 1) + conv_norm_relu(before_5, after_5, 5),
                nn.Sequential(nn.MaxPool2d(3, 1, padding=1), *conv_norm_relu(inputs, pooled, 1)),
            ]
        )

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([branch(x) for branch in self.branches], 1)


def build(name: str, shape: tuple[int, ...], classes: int, width: float) -> nn.Module:
    inputs = scaled(192, width)
    layers: list[nn.Module] = [*conv_norm_relu(shape[0], inputs, 3)]
    for number, sizes in enumerate(_BLOCKS[: _DEPTHS[name]]):
        if number in _POOLED_BEFORE:
            layers.append(nn.MaxPool2d(3, 2, padding=1))
        block = Inception(inputs, [scaled(size, width) for size in sizes])
        layers.append(block)
        inputs = block.outputs
    if name == "googlenet22":
        return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, classes))
    rows, columns = map(_side_in_head, shape[1:])
    filters = scaled(256, width)
    units = scaled(1024, width)
    layers += [nn.AvgPool2d(_HEAD_WINDOW, _HEAD_STRIDE), *conv_norm_relu(inputs, filters, 1), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(filters * rows * columns, units), nn.Linear(units, classes))


def _side_in_head(side: int) -> int:
    """Return what one max pool and the head's average pool leave of an image's side."""
    halved = (side + 1) // 2
    return (halved - _HEAD_WINDOW) // _HEAD_STRIDE + 1
