"""Random numbers as a hash of a seed, an image and a position, so that any device can make a whole batch at once.

Integer arithmetic is the same everywhere. So uniform draws are equal on every device, and normal ones within rounding.
"""

import hashlib
import math
from collections.abc import Callable, Sequence
from functools import lru_cache

import torch
from torch import Tensor

from faultlens.core.base import UserError
from faultlens.core.engine.backends import backend_of
from faultlens.core.engine.transfers import to_device

_BITS = 32
_KEPT_BITS = 24  # as many as a float32 holds
# The multipliers of Wellons's hash "triple32", as signed integers. Products wrap around.
_FIRST, _SECOND, _THIRD = 0xED5AD4BB - (1 << _BITS), 0xAC4C1B51 - (1 << _BITS), 0x31848BAB


def noise_of(
    images: Sequence[str], draw: Callable[..., Tensor], shape: Sequence[int], seed: int, device: torch.device
) -> Tensor:
    """Return values [len(images), *shape], distributed as those of `draw`."""
    if draw not in (torch.rand, torch.randn):
        raise UserError("ctx.noise takes torch.rand or torch.randn. Make any other distribution from one of them.")
    size = math.prod(shape)
    keys = _mixed(_keys_of(tuple(images)) ^ _as_words(str(seed)))
    keys = to_device(keys, device)
    positions = _positions(size, device)
    values = torch.empty(len(images), size, device=device)
    at_once = max(1, backend_of(device).values_at_once // max(1, size))
    for own_keys, rows in zip(keys.split(at_once), values.split(at_once), strict=True):
        words = _folded((positions ^ own_keys[:, :1]).mul_(_FIRST), 15).add_(own_keys[:, 1:])
        words = _folded(words.mul_(_SECOND), 15).mul_(_THIRD)
        rows.copy_(words.bitwise_right_shift_(_BITS - _KEPT_BITS))  # from -2^23 to 2^23 - 1
        if draw is torch.rand:
            rows.mul_(2.0**-_KEPT_BITS).add_(0.5)
        else:
            rows.add_(0.5).mul_(2.0 ** (1 - _KEPT_BITS)).erfinv_().mul_(math.sqrt(2))
    return values.view(len(images), *shape)


@lru_cache(maxsize=4)
def _keys_of(images: tuple[str, ...]) -> Tensor:
    """Return two words [N, 2] for each image. They serve every draw for its batch."""
    return _as_words(*images)


def _as_words(*texts: str) -> Tensor:
    digests = (hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest() for text in texts)
    return torch.frombuffer(bytearray().join(digests), dtype=torch.int32).view(-1, 2)


def _positions(count: int, device: torch.device) -> Tensor:
    return _mixed(torch.arange(count, dtype=torch.int32, device=device))


def _mixed(words: Tensor) -> Tensor:
    """Change every bit by every other, in place."""
    words = _folded(words, 17).mul_(_FIRST)
    return _folded(_folded(words, 11).mul_(_SECOND), 15)


def _folded(words: Tensor, shift: int) -> Tensor:
    """Xor the high bits into the low ones, in place. The mask undoes the sign that a shift drags along."""
    return words.bitwise_xor_((words >> shift).bitwise_and_((1 << (_BITS - shift)) - 1))
