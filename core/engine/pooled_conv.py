"""A convolution and the 2x2 max pooling after it, as one faster layer."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_LANES = 8  # floats in a CPU's vector register


class PooledConv(nn.Module):
    """Convolves at half the resolution, with a set of filters for each of a window's four pixels.

    A first layer with one input channel and a few filters leaves most of each vector register empty. In this form
    it has four times as many of both. It holds the convolution's own parameters, so it trains as well.
    """

    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__()
        self.weight, self.bias = convolution.weight, convolution.bias
        self.padding = int(convolution.padding[0]) // 2

    @staticmethod
    def replaces(first: nn.Module, second: nn.Module) -> bool:
        if type(first) is not nn.Conv2d or type(second) is not nn.MaxPool2d or first.weight.device.type != "cpu":
            return False
        plain = first.stride == first.dilation == (1, 1) and first.padding in ((0, 0), (2, 2))
        halves = (second.kernel_size, second.stride, second.padding, second.dilation) == (2, 2, 0, 1)
        return plain and halves and first.in_channels == 1 and first.kernel_size in ((3, 3), (5, 5))

    def forward(self, x: Tensor) -> Tensor:
        filters, spare = len(self.weight), -len(self.weight) % _LANES
        shifted = [F.pad(self.weight, (j, 1 - j, i, 1 - i, 0, 0, 0, spare)) for i in (0, 1) for j in (0, 1)]
        weight = F.pixel_unshuffle(torch.cat(shifted), 2).contiguous(memory_format=torch.channels_last)
        blocks = F.pixel_unshuffle(x, 2).contiguous(memory_format=torch.channels_last)
        maps = F.conv2d(blocks, weight, padding=self.padding).permute(0, 2, 3, 1)  # [N, H/2, W/2, 4 * filters]
        count, rows, columns, _ = maps.shape
        windows = maps.reshape(count, rows * columns, 4, -1).permute(0, 3, 1, 2)
        pooled = F.max_pool2d(windows, (1, 4)).permute(0, 2, 3, 1).reshape(count, rows, columns, -1)[..., :filters]
        return (pooled if self.bias is None else pooled + self.bias).permute(0, 3, 1, 2)
