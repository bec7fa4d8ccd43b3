"""The three SVHN networks of the surprise-adequacy paper: 3x3 kernels, and batch norm after each ReLU."""

import math

from torch import nn

from faultlens.core.inputs.models.layers import scaled

# C is a convolution and F a dense layer, each with its size; P is pooling, and D dropout.
_LAYERS = {
    "sadl1": "C64 C64 P D F512 D F128 D",
    "sadl2": "C64 C64 P D F128 D",
    "sadl3": "C32 C32 P C64 C64 P C128 C128 P D F1024 D F512 D",
}
NAMES = tuple(_LAYERS)


def build(name: str, shape: tuple[int, ...], classes: int, width: float) -> nn.Module:
    padding = 1 if name == "sadl3" else 0
    inputs, *sides = shape
    layers: list[nn.Module] = []
    for word in _LAYERS[name].split():
        kind = word[0]
        if kind == "C":
            size = scaled(int(word[1:]), width)
            layers += [nn.Conv2d(inputs, size, 3, padding=padding), nn.ReLU(inplace=True), nn.BatchNorm2d(size)]
            inputs = size
            sides = [side - 2 + 2 * padding for side in sides]
        elif kind == "P":
            layers.append(nn.MaxPool2d(2))
            sides = [side // 2 for side in sides]
        elif kind == "D":
            layers.append(nn.Dropout(0.5))
        else:
            if sides:
                layers.append(nn.Flatten())
                inputs *= math.prod(sides)
                sides = []
            size = scaled(int(word[1:]), width)
            layers += [nn.Linear(inputs, size), nn.ReLU(inplace=True), nn.BatchNorm1d(size)]
            inputs = size
    return nn.Sequential(*layers, nn.Linear(inputs, classes))
