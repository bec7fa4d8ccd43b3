"""What a convolution's outputs depend on in earlier layers: for each position, all channels of a small rectangle."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from faultlens.core.methods.proofs.graph import Graph
from faultlens.core.methods.proofs.layers import Convolution, Layer, Pick, Relu

_MATRIX_ADVANTAGE = 4  # a matrix product does so many multiplications while a convolution does one


class Window(NamedTuple):
    """The k values of the layer at `place` that matter to each of P positions."""

    place: int
    sites: Tensor  # [P, k]; one past the layer's end, where the rectangle overhangs it
    matrix: Tensor | None  # [k, the next k] of a convolution: from coefficients in this window to those in the next

    def pick(self, values: Tensor, positions: Tensor) -> Tensor:
        """Return the `values` [B, size] in the window of each of the `positions` [B, R], and zero outside the layer."""
        table = F.pad(values, (0, 1)).gather(1, self.sites.view(1, -1).expand(len(values), -1))
        rows = (torch.arange(len(values), device=values.device)[:, None] * len(self.sites) + positions).flatten()
        return table.view(-1, self.sites.shape[1]).index_select(0, rows).view(*positions.shape, -1)


def windows_behind(graph: Graph, place: int) -> list[Window] | None:
    """Return a window for each layer from that one to the pixels, or None if whole rows serve better."""
    chain = [place]
    while chain[-1]:
        layer = graph.layers[chain[-1]]
        if not (isinstance(layer, Convolution) or _is_elementwise(layer)):
            return None
        chain.append(layer.sources[0])
    convolutions = [layer for at in chain if isinstance(layer := graph.layers[at], Convolution)]
    if not convolutions:
        return None

    shape = convolutions[0].output_shape
    positions = torch.arange(shape[1] * shape[2], device=convolutions[0].weight.device)
    corners = torch.stack([positions // shape[2], positions % shape[2]])
    extent = [1, 1]
    windows = []
    for at in chain:
        layer = graph.layers[at]
        if layer.size != torch.Size(shape).numel():
            return None
        index = _rectangles(shape, corners, extent)
        matrix = None
        if isinstance(layer, Convolution):
            spans = zip(extent, layer.stride, layer.weight.shape[2:], layer.dilation, strict=True)
            wider = [(size - 1) * stride + (kernel - 1) * dilation + 1 for size, stride, kernel, dilation in spans]
            products = index.shape[1] * layer.input_shape[0] * wider[0] * wider[1]
            if layer.output_shape != shape or products > _MATRIX_ADVANTAGE * layer.products:
                return None
            matrix = _matrix(layer, extent)
            corners = corners * corners.new_tensor(layer.stride)[:, None] - corners.new_tensor(layer.padding)[:, None]
            shape = layer.input_shape
            extent = wider
        windows.append(Window(at, index, matrix))
    return windows


def _is_elementwise(layer: Layer) -> bool:
    return isinstance(layer, Relu) or (isinstance(layer, Pick) and layer.index is None)


def _rectangles(shape: tuple[int, ...], corners: Tensor, extent: list[int]) -> Tensor:
    """Return the flat places [P, k] in rectangles with these top left `corners` [2, P]."""
    channels, height, width = shape
    down = corners[0, :, None, None, None] + torch.arange(extent[0], device=corners.device)[:, None]
    across = corners[1, :, None, None, None] + torch.arange(extent[1], device=corners.device)
    inside = (down >= 0) & (down < height) & (across >= 0) & (across < width)
    planes = torch.arange(channels, device=corners.device)[:, None, None] * (height * width)
    return (planes + down * width + across).where(inside, channels * height * width).flatten(1)


def _matrix(layer: Convolution, extent: list[int]) -> Tensor:
    shape = (layer.output_shape[0], *extent)
    each = torch.eye(torch.Size(shape).numel(), dtype=layer.weight.dtype, device=layer.weight.device).view(-1, *shape)
    return F.conv_transpose2d(each, layer.weight, None, layer.stride, 0, 0, layer.groups, layer.dilation).flatten(1)
