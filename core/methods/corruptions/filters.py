"""Linear filters whose rounded result does not depend on the batch or the device."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from faultlens.core.engine.backends import backend_of


def precise(x: Tensor) -> Tensor:
    """Return `x` in float64, where the device has it. In float32 the order of a sum would change a few pixels."""
    return x.double() if backend_of(x.device).has_float64 else x


def correlate(x: Tensor, kernels: Tensor, centre: tuple[int, int], edges: Literal["replicate", "reflect"]) -> Tensor:
    """Filter each channel of images [N, C, H, W] with one kernel [1, h, w], or with one for each image [N, h, w].

    `centre` is the kernel's row and column that lie on the pixel itself. By FFT, since the kernels are large.
    """
    from scipy.fft import next_fast_len  # only here, since every command loads this module

    height, width = x.shape[2:]
    top, left = centre
    margins = (left, kernels.shape[2] - 1 - left, top, kernels.shape[1] - 1 - top)
    too_thin_to_mirror = max(margins) >= min(height, width)
    padded = precise(F.pad(x, margins, "replicate" if too_thin_to_mirror else edges))
    size = [next_fast_len(side, real=True) for side in padded.shape[2:]]
    response = torch.fft.rfft2(kernels.to(padded)[:, None], size).conj_physical()
    filtered: Tensor = torch.fft.irfft2(torch.fft.rfft2(padded, size).mul_(response), size)
    return filtered[:, :, :height, :width]


def bell(reach: int, sigma: float) -> Tensor:
    """Return a Gaussian kernel that sums to 1, and reaches so many pixels from its centre."""
    offsets = torch.arange(-reach, reach + 1, dtype=torch.float64)
    line = torch.softmax(-(offsets**2) / (2 * sigma**2), 0)
    return line[:, None] * line
