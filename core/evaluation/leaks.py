"""Finds data leakage: test images that are also training images."""

import math

import torch
from torch import Tensor

from faultlens.core.engine import Samples
from faultlens.core.inputs.data.identity import are_files, same_content

MAX_VALUES_DECODED = 1 << 28


def copies_of(train: Samples, images: Samples, rng: torch.Generator, *, decode: bool) -> Tensor:
    """Say which of `images` [N] are among `train`.

    Every file or array is compared as it is stored. With `decode`, files are also compared by their pixels, which finds
    an image that was saved again without loss. Of a large training set only a sample is decoded, unless that sample
    holds such a copy.
    """
    found = same_content(images, train)
    if not decode or not (are_files(train) or are_files(images)):
        return found
    own = images.digests()
    sample, rest = train.split(MAX_VALUES_DECODED // math.prod(train.shape), rng)
    saved_again = among(own, set(sample.digests())) & ~found
    if saved_again.any():
        saved_again |= among(own, set(rest.digests()))
    return found | saved_again


def among(digests: list[bytes], known: set[bytes] | frozenset[bytes]) -> Tensor:
    return torch.tensor([digest in known for digest in digests], dtype=torch.bool)
