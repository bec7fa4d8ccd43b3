"""VGG with batch norm and a head of two 512-wide layers."""

from torch import nn

from faultlens.core.inputs.models.layers import conv_norm_relu, pad_to_32, scaled

_CONVOLUTIONS = {"vgg11": (1, 1, 2, 2, 2), "vgg13": (2,) * 5, "vgg16": (2, 2, 3, 3, 3), "vgg19": (2, 2, 4, 4, 4)}
_FILTERS = (64, 128, 256, 512, 512)  # in each stage
_SHRINKAGE = 32  # of a side, over the five stages
NAMES = tuple(_CONVOLUTIONS)


def build(name: str, shape: tuple[int, ...], classes: int, width: float) -> nn.Module:
    inputs, rows, columns = shape
    layers: list[nn.Module] = [pad_to_32(rows, columns)]
    for filters, count in zip(_FILTERS, _CONVOLUTIONS[name], strict=True):
        for _ in range(count):
            layers += conv_norm_relu(inputs, scaled(filters, width), 3)
            inputs = scaled(filters, width)
        layers.append(nn.MaxPool2d(2))
    features = inputs * max(1, rows // _SHRINKAGE) * max(1, columns // _SHRINKAGE)
    units = scaled(512, width)
    head = [nn.Linear(features, units), nn.ReLU(inplace=True), nn.Linear(units, units), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, nn.Flatten(), *head, nn.Linear(units, classes))
