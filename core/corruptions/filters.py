"""Linear filters whose rounded result does not depend on the batch or the device."""

import math
from typing import Literal

import numpy as np
import torch
from torch import Tensor

Edges = Literal["edge", "reflect"]  # as NumPy names them
_FFT_MULTIPLE = 8  # a length with large prime factors is slow


def precise(x: Tensor) -> Tensor:
    """Return `x` in float64, where the device has it. In float32 the order of a sum would change a few pixels."""
    return x if x.device.type == "mps" else x.double()


def correlate(x: Tensor, kernels: Tensor, centre: tuple[int, int], edges: Edges) -> Tensor:
    """Filter each channel of images [N, C, H, W] with one kernel [1, h, w], or with one for each image [N, h, w].

    `centre` is the kernel's row and column that lie on the pixel itself. By FFT, since the kernels are large.
    """
    height, width = x.shape[2:]
    rows = _padded_positions(height, kernels.shape[1], centre[0], edges).to(x.device)
    columns = _padded_positions(width, kernels.shape[2], centre[1], edges).to(x.device)
    padded = precise(x[:, :, rows][:, :, :, columns])
    size = padded.shape[2:]
    response = torch.fft.rfft2(kernels.to(padded)[:, None], size).conj_physical()
    filtered: Tensor = torch.fft.irfft2(torch.fft.rfft2(padded).mul_(response), size)
    return filtered[:, :, :height, :width]


def separable(x: Tensor, down: Tensor, across: Tensor) -> Tensor:
    """Return `down` [H, H] times each plane of `x` [..., H, W] times the transpose of `across` [W, W]."""
    x = precise(x)
    return down.to(x) @ x @ across.to(x).T


def _padded_positions(length: int, kernel_length: int, before: int, edges: Edges) -> Tensor:
    """Return the pixel that stands at each place of a padded line, whose length suits the FFT."""
    padded_length = math.ceil((length + kernel_length - 1) / _FFT_MULTIPLE) * _FFT_MULTIPLE
    return torch.from_numpy(np.pad(np.arange(length), (before, padded_length - length - before), edges))
