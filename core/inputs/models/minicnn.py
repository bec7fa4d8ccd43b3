"""A small network that finds a local feature anywhere: three convolutions with batch norm, and a global maximum."""

from collections import OrderedDict

from torch import nn

from faultlens.core.inputs.models.layers import scaled

NAMES = ("minicnn",)
_FILTERS = (12, 24, 32)


def build(name: str, shape: tuple[int, ...], classes: int, width: float) -> nn.Module:
    inputs = shape[0]
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    for number, filters in enumerate(_FILTERS, start=1):
        outputs = scaled(filters, width)
        layers[f"conv{number}"] = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        layers[f"norm{number}"] = nn.BatchNorm2d(outputs)
        layers[f"relu{number}"] = nn.ReLU(inplace=True)
        layers[f"pool{number}"] = nn.MaxPool2d(2) if number < len(_FILTERS) else nn.AdaptiveMaxPool2d(1)
        inputs = outputs
    layers["flatten"] = nn.Flatten()
    layers["logits"] = nn.Linear(inputs, classes)
    return nn.Sequential(layers)
