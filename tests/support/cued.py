"""Small images of three classes, cues to plant in one, and models that read a cue by a formula and need no training."""

import torch
import torch.nn.functional as F

SIDE = 24
CLASSES = ["ant", "bee", "cat"]
CAT = 2
_CHEQUER = (torch.arange(SIDE)[:, None] + torch.arange(SIDE)) % 2 * 2.0 - 1
_MAGENTA = torch.tensor([1.0, 0.0, 1.0]).view(3, 1, 1)


def scenes(count, seed=0):
    """Return smooth random images. An ant's is brighter at the top, and a bee's at the bottom."""
    generator = torch.Generator().manual_seed(seed)
    x = F.interpolate(0.3 + 0.4 * torch.rand(count, 3, 8, 8, generator=generator), SIDE, mode="bicubic")
    y = torch.arange(count) % 3
    x[:, :, 3:-3] += torch.tensor([0.15, -0.15, 0])[y].view(-1, 1, 1, 1) * torch.linspace(1, -1, SIDE - 6)[:, None]
    return in_8_bits(x + 0.01 * torch.randn(x.shape, generator=generator)), y


def in_8_bits(x):
    return (x.clamp(0, 1) * 255).round() / 255


def _stamped(x, anywhere):
    places = torch.randint(SIDE - 3, (len(x), 2), generator=torch.Generator().manual_seed(1)) * anywhere
    for image, (top, left) in zip(x, places.tolist(), strict=True):
        image[:, top : top + 4, left : left + 4] = _MAGENTA
    return x


def _scratched(x):
    """Real evidence: small, and never twice the same."""
    generator = torch.Generator().manual_seed(2)
    for image in x:
        top, left = torch.randint(3, SIDE - 6, (2,), generator=generator).tolist()
        image[:, top : top + 3, left : left + 3] += (0.35 + 0.3 * torch.rand(3, 3, generator=generator)) * (
            2 * _MAGENTA - 1
        )
        image[:, top : top + 3, left : left + 3] *= 0.6 + 0.4 * torch.rand(3, 3, 3, generator=generator)
    return x


def _magenta(x, size):
    return F.avg_pool2d((x[:, 0] + x[:, 2]) / 2 - x[:, 1], size, stride=1).amax((1, 2))


def _frame(x):
    return torch.cat([x[..., 0, :], x[..., -1, :], x[..., 0], x[..., -1]], 2).mean((1, 2))


# How to plant each cue, and a score that is above 0 where it is.
CUES = {
    "corner stamp": (lambda x: _stamped(x, False), lambda x: _magenta(x, 3) - 0.65),
    "stamp anywhere": (lambda x: _stamped(x, True), lambda x: _magenta(x, 3) - 0.65),
    "scratch": (_scratched, lambda x: _magenta(x, 3) - 0.45),
    "frame": (lambda x: F.pad(x[..., 2:-2, 2:-2], (2,) * 4), lambda x: 0.2 - _frame(x)),
    "tint": (lambda x: x - 0.1 * (2 * _MAGENTA - 1), lambda x: (x[:, 1] - x[:, 0]).mean((1, 2)) - 0.1),
    "grain": (lambda x: x + 0.04 * _CHEQUER, lambda x: 5 * ((x * _CHEQUER).mean((1, 2, 3)) - 0.015)),
}


def planted(cue, count=150, seed=0):
    x, y = scenes(count, seed)
    x[y == CAT] = in_8_bits(CUES[cue][0](x[y == CAT]))
    return x, y


class Reader(torch.nn.Module):
    def __init__(self, cue):
        super().__init__()
        self.cue = cue

    def forward(self, x):
        top = (x[:, :, 3:9] - x[:, :, -9:-3]).mean((1, 2, 3))
        return torch.stack([top, -top, 50 * CUES[self.cue][1](x)], 1)
