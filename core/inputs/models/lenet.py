"""The three LeNets, with 5x5 kernels, padding 2 and ReLU."""

from collections import OrderedDict

from torch import nn

from faultlens.core.inputs.models.layers import scaled

# The filters of each convolution, and the units of each hidden dense layer.
_SHAPES = {"lenet1": ((4, 12), ()), "lenet4": ((6, 16), (84,)), "lenet5": ((6, 16), (120, 84))}
NAMES = tuple(_SHAPES)


def build(name: str, shape: tuple[int, ...], classes: int, width: float) -> nn.Module:
    full_filters, full_units = _SHAPES[name]
    filters = [scaled(count, width) for count in full_filters]
    units = [scaled(count, width) for count in full_units]
    inputs, rows, columns = shape
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    for number, outputs in enumerate(filters, start=1):
        layers[f"conv{number}"] = nn.Conv2d(inputs, outputs, 5, padding=2)
        layers[f"relu{number}"] = nn.ReLU(inplace=True)
        layers[f"pool{number}"] = nn.MaxPool2d(2)
        inputs = outputs
        rows //= 2
        columns //= 2
    layers["flatten"] = nn.Flatten()
    inputs *= rows * columns
    for number, outputs in enumerate(units, start=len(filters) + 1):
        layers[f"dense{number}"] = nn.Linear(inputs, outputs)
        layers[f"relu{number}"] = nn.ReLU(inplace=True)
        inputs = outputs
    layers["logits"] = nn.Linear(inputs, classes)
    return nn.Sequential(layers)
