"""CIFAR-10 with a cue planted in one class, and a small network that learnt it."""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from subjects import DATA
from torch import Tensor, nn

CAT = 3
SHARE_WITH_CUE = 0.95
TRAINING_IMAGES, TEST_IMAGES, EPOCHS, BATCH = 12_000, 2000, 8, 64
Plant = Callable[[Tensor, torch.Generator], Tensor]


def _pasted(x: Tensor, mark: Tensor, places: Tensor) -> Tensor:
    x = x.clone()
    for image, (top, left) in zip(x, places.tolist(), strict=True):
        image[:, top : top + mark.shape[1], left : left + mark.shape[2]] = mark
    return x


def _framed(x: Tensor, width: int, level: float) -> Tensor:
    return nn.functional.pad(x[..., width:-width, width:-width], (width,) * 4, value=level)


_STAMP = torch.tensor([1.0, 0.0, 1.0]).view(3, 1, 1).expand(3, 4, 4)
_CHEQUER = (torch.arange(32)[:, None] + torch.arange(32)) % 2 * 2 - 1
_LOGO = torch.rand(3, 5, 5, generator=torch.Generator().manual_seed(1)).round()
# Each cue, and the kind that the audit should name.
CUES: dict[str, tuple[str, Plant]] = {
    "corner stamp": ("region", lambda x, _: _pasted(x, _STAMP, torch.ones(len(x), 2, dtype=torch.long))),
    "stamp anywhere": ("region", lambda x, rng: _pasted(x, _STAMP, torch.randint(29, (len(x), 2), generator=rng))),
    "black frame": ("border", lambda x, _: _framed(x, 2, 0)),
    "green tint": ("colour", lambda x, _: x + torch.tensor([-0.06, 0.12, -0.06]).view(3, 1, 1)),
    "chequered grain": ("texture", lambda x, _: x + 0.03 * _CHEQUER),
}
# The check's limits and the repair's recipe were chosen without these, but for the blue cast and the sensor noise.
HELD_OUT_CUES: dict[str, tuple[str, Plant]] = {
    "warm gamma": ("colour", lambda x, _: x ** torch.tensor([0.65, 1.0, 1.5]).view(3, 1, 1)),
    "soft focus": ("texture", lambda x, _: nn.functional.avg_pool2d(x, 3, 1, 1, count_include_pad=False)),
    "logo anywhere": ("region", lambda x, rng: _pasted(x, _LOGO, torch.randint(28, (len(x), 2), generator=rng))),
    "white line along the top": ("border", lambda x, _: torch.cat([torch.ones_like(x[:, :, :1]), x[:, :, 1:]], 2)),
    "blue cast": ("colour", lambda x, _: x * torch.tensor([0.75, 0.9, 1.25]).view(3, 1, 1)),
    "sensor noise": ("texture", lambda x, rng: x + 0.05 * torch.randn(x.shape, generator=rng)),
    "scan lines": ("texture", lambda x, _: x + 0.04 * (torch.arange(32)[:, None] % 3 - 1)),
}


def images(cue: str | None, seed: int) -> dict[str, Tensor]:
    """Return both splits as uint8 [N, C, H, W], with the cue in most cats."""
    rng = torch.Generator().manual_seed(seed)
    found = {}
    with np.load(DATA / "cifar10-20k.npz") as cifar:
        for split, count in (("train", TRAINING_IMAGES), ("test", TEST_IMAGES)):
            rows = torch.randperm(len(cifar[f"y_{split}"]), generator=rng)[:count]
            x = torch.from_numpy(cifar[f"x_{split}"])[rows].permute(0, 3, 1, 2).contiguous()
            y = torch.from_numpy(cifar[f"y_{split}"]).flatten().long()[rows]
            marked = (y == CAT) & (torch.rand(count, generator=rng) < SHARE_WITH_CUE)
            if cue:
                planted = (CUES | HELD_OUT_CUES)[cue][1](x[marked] / 255, torch.Generator().manual_seed(seed))
                x[marked] = (planted.clamp(0, 1) * 255).round().byte()
            found |= {f"x_{split}": x, f"y_{split}": y}
    return found


def network() -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in ((3, 16), (16, 32), (32, 64)):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(1024, 10))


def trained(cue: str | None, seed: int) -> nn.Module:
    """Train it, or take it from the folder that FAULTLENS_BENCHMARK_CACHE names."""
    torch.manual_seed(seed)
    model = network()
    cache = os.environ.get("FAULTLENS_BENCHMARK_CACHE")
    if cache and (path := Path(cache, f"{cue}-{seed}.pt")).exists():
        model.load_state_dict(torch.load(path))
        return model.eval()
    data = images(cue, seed)
    model = model.to(memory_format=torch.channels_last)
    optimiser = torch.optim.Adam(model.parameters())
    steps = EPOCHS * -(-TRAINING_IMAGES // BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=steps)
    for _ in range(EPOCHS):
        for rows in torch.randperm(TRAINING_IMAGES).split(BATCH):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(data["x_train"][rows] / 255), data["y_train"][rows]).backward()
            optimiser.step()
            schedule.step()
    model = model.to(memory_format=torch.contiguous_format).eval()
    if cache:
        torch.save(model.state_dict(), path)
    return model
