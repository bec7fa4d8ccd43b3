"""Residual networks for small images: a 3x3 stem, and no pooling until the end.

Layers have the usual names (`conv1`, `bn1`, `layer1.0.conv1`, `linear`), so published CIFAR-10 checkpoints load.
"""

from collections import OrderedDict

import torch.nn.functional as F
from torch import Tensor, nn

from faultlens.core.inputs.models.layers import scaled

_BLOCKS = {
    "resnet20": (3, 3, 3),
    "resnet20-photo": (3, 3, 3),
    "resnet18": (2, 2, 2, 2),
    "resnet34": (3, 4, 6, 3),
    "resnet50": (3, 4, 6, 3),
    "resnet101": (3, 4, 23, 3),
}
_BOTTLENECK_EXPANSION = 4
_CIFAR_SIDE = 32
NAMES = tuple(_BLOCKS)


class Basic(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, shortcut: nn.Module) -> None:
        super().__init__()
        self.conv1 = _convolution(inputs, outputs, 3, stride)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = _convolution(outputs, outputs, 3)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.shortcut = shortcut

    def forward(self, x: Tensor) -> Tensor:
        branch = F.relu(self.bn1(self.conv1(x)), inplace=True)
        branch = self.bn2(self.conv2(branch))
        return F.relu(branch + self.shortcut(x), inplace=True)


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, shortcut: nn.Module) -> None:
        super().__init__()
        inner = max(1, outputs // _BOTTLENECK_EXPANSION)
        self.conv1 = _convolution(inputs, inner, 1)
        self.bn1 = nn.BatchNorm2d(inner)
        self.conv2 = _convolution(inner, inner, 3, stride)
        self.bn2 = nn.BatchNorm2d(inner)
        self.conv3 = _convolution(inner, outputs, 1)
        self.bn3 = nn.BatchNorm2d(outputs)
        self.shortcut = shortcut

    def forward(self, x: Tensor) -> Tensor:
        branch = F.relu(self.bn1(self.conv1(x)), inplace=True)
        branch = F.relu(self.bn2(self.conv2(branch)), inplace=True)
        branch = self.bn3(self.conv3(branch))
        return F.relu(branch + self.shortcut(x), inplace=True)


class Subsample(nn.Module):
    """ResNet-20's shortcut, which has no weights: every second pixel, and zeros for the new channels."""

    def __init__(self, added: int) -> None:
        super().__init__()
        self.added = added

    def forward(self, x: Tensor) -> Tensor:
        return F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, self.added // 2, self.added - self.added // 2))


def build(name: str, shape: tuple[int, ...], classes: int, width: float) -> nn.Module:
    if name == "resnet20-photo":  # it shrinks its input itself, so an attack changes the whole photograph
        small = build("resnet20", shape, classes, width)
        return nn.Sequential(OrderedDict(shrink=nn.AdaptiveAvgPool2d(_CIFAR_SIDE), **dict(small.named_children())))
    stem = 16 if name == "resnet20" else 64
    has_bottlenecks = name in ("resnet50", "resnet101")
    block = Bottleneck if has_bottlenecks else Basic
    expansion = _BOTTLENECK_EXPANSION if has_bottlenecks else 1
    inputs = scaled(stem, width)
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        conv1=_convolution(shape[0], inputs, 3), bn1=nn.BatchNorm2d(inputs), relu=nn.ReLU(inplace=True)
    )
    for stage, count in enumerate(_BLOCKS[name]):
        outputs = scaled(stem * expansion * 2**stage, width)
        blocks = []
        for number in range(count):
            stride = 2 if stage > 0 and number == 0 else 1
            blocks.append(block(inputs, outputs, stride, _shortcut(name, inputs, outputs, stride)))
            inputs = outputs
        layers[f"layer{stage + 1}"] = nn.Sequential(*blocks)
    layers.update(pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), linear=nn.Linear(inputs, classes))
    return nn.Sequential(layers)


def _shortcut(name: str, inputs: int, outputs: int, stride: int) -> nn.Module:
    if stride == 1 and inputs == outputs:
        return nn.Identity()
    if name == "resnet20":
        return Subsample(outputs - inputs)
    return nn.Sequential(_convolution(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs))


def _convolution(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
