"""Is a change between two models more than chance?"""

import numpy as np
from numpy.typing import NDArray

LEVEL = 0.05
_MIN_RESOLVED = 1e-12  # a Fourier transform's rounding hides anything smaller


def mcnemar(fixed: int, regressed: int) -> float:
    """Return the two-sided p-value of McNemar's exact test."""
    from scipy.special import bdtr  # only here: every command loads this module

    changed = fixed + regressed
    return min(1.0, 2 * float(bdtr(min(fixed, regressed), changed, 0.5))) if changed else 1.0


def paired_p_value(gains: NDArray[np.int64]) -> float:
    """Return how often swapping the two models at random, image by image, would give so large a net change.

    `gains` has, for each image, how many more of its variants the second model gets right. They change sides together,
    since they are not independent. With one variant an image, this is McNemar's exact test.
    """
    sizes, counts = np.unique(np.abs(gains[gains != 0]), return_counts=True)
    if len(sizes) <= 1:
        return mcnemar(int((gains > 0).sum()), int((gains < 0).sum()))
    gained = int(gains[gains > 0].sum())
    lost = -int(gains[gains < 0].sum())
    # Each image adds its size to the gains or does not, so their distribution is a product of binomials' transforms.
    outcomes = gained + lost + 1
    angles = -2j * np.pi * np.fft.rfftfreq(outcomes)
    transform = np.ones_like(angles)
    for size, count in zip(sizes, counts, strict=True):
        transform *= ((1 + np.exp(angles * size)) / 2) ** count
    tail = np.fft.irfft(transform, outcomes)[: min(gained, lost) + 1].sum()
    return float(np.clip(2 * tail, _MIN_RESOLVED, 1))


def holm(p_values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return p-values adjusted so that the chance of any false alarm among all stays at their level."""
    order = np.argsort(p_values, kind="stable")
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1)
