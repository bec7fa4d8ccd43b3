"""Small models and data with answers that can be worked out by hand."""

import os
from pathlib import Path

import pytest
import torch
from PIL import Image
from torch import nn

from faultlens.core.engine.classifier import Classifier, ModelInfo
from faultlens.core.engine.samples import InMemory, Samples


def wrap(network, shape, classes):
    names = tuple(map(str, range(classes)))
    return Classifier(network, ModelInfo(name="test", source="test", shape=tuple(shape), classes=names))


def linear_network(weight, bias=None):
    weight = torch.as_tensor(weight, dtype=torch.float32).flatten(1)
    layer = nn.Linear(weight.shape[1], len(weight))
    layer.load_state_dict(
        {"weight": weight, "bias": torch.zeros(len(weight)) if bias is None else torch.as_tensor(bias)}
    )
    return nn.Sequential(nn.Flatten(), layer)


def linear_problem(classes=3, shape=(1, 8, 8), count=60, seed=0):
    """Return a linear network, 8-bit images, and the network's own answers as their labels."""
    rng = torch.Generator().manual_seed(seed)
    weight = torch.randn(classes, *shape, generator=rng).flatten(1)
    network = linear_network(weight, -0.5 * weight.sum(1))
    x = torch.randint(256, (count, *shape), generator=rng) / 255
    return network, x, network(x).argmax(1)


def exactly_robust(network, x, y, eps):
    """Say for each image whether a linear network is right everywhere in its L∞ ball, pixel range included."""
    weight, bias = network[1].weight.detach().double(), network[1].bias.detach().double()
    flat = x.flatten(1).double()[:, None]
    gain = weight[None] - weight[y][:, None]
    worst = torch.where(gain > 0, (flat + eps).clamp(0, 1), (flat - eps).clamp(0, 1))
    margins = (gain * worst).sum(2) + bias[None] - bias[y][:, None]
    return margins.scatter(1, y[:, None], -1.0).amax(1) < 0


def small_network(shape=(1, 8, 8), classes=3, seed=0):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        features = 4 * (shape[1] // 2) * (shape[2] // 2)
        return nn.Sequential(
            nn.Conv2d(shape[0], 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(),
            nn.Linear(features, 12), nn.ReLU(), nn.Dropout(0.2), nn.Linear(12, classes),
        )  # fmt: skip


def small_problem(shape=(1, 8, 8), classes=3, count=40, seed=0):
    """Return a small convolutional network that uses all its classes, images, and its answers as their labels."""
    network = small_network(shape, classes, seed).eval()
    x = torch.randint(256, (count, *shape), generator=torch.Generator().manual_seed(seed)) / 255
    with torch.no_grad():
        network[-1].weight *= 30
        network[-1].bias -= network(x).mean(0)
        return network, x, network(x).argmax(1)


def samples_of(x, y):
    return Samples.of(InMemory(x), y, "test")


class Around(nn.Module):
    """A network with a function before it and another after it."""

    def __init__(self, network, before=lambda x: x, after=lambda z: z):
        super().__init__()
        self.network, self.before, self.after = network, before, after

    def forward(self, x):
        return self.after(self.network(self.before(x)))


def outside_data(name):
    if "FAULTLENS_TEST_DATA" not in os.environ:
        pytest.skip("FAULTLENS_TEST_DATA does not name a folder of public data sets")
    return Path(os.environ["FAULTLENS_TEST_DATA"], name)


def warned(run, words):
    return any(words in warning for warning in run.summary["warnings"])


def save_image(path, pixels):
    """Save floats [C, H, W] as an 8-bit image."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((pixels * 255).round().byte().permute(1, 2, 0).squeeze(2).numpy()).save(path)
    return path


def save_folder(root, x, y, names=None):
    for number, (pixels, label) in enumerate(zip(x, y.tolist(), strict=True)):
        save_image(root / (names[label] if names else str(label)) / f"{number:03d}.png", pixels)
    return root
