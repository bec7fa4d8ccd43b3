"""What the built-in architectures share."""

from torch import nn


def scaled(count: int, width: float) -> int:
    """Return the number of filters or units in a network of this relative width."""
    return max(1, round(count * width))


def conv_norm_relu(inputs: int, outputs: int, kernel: int) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def pad_to_32(height: int, width: int) -> nn.ZeroPad2d:
    """Return the padding that brings a smaller image to the 32x32 that a network was designed for."""
    down = max(0, 32 - height)
    across = max(0, 32 - width)
    return nn.ZeroPad2d((across // 2, across - across // 2, down // 2, down - down // 2))
