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


def clean_count(run):
    return run.summary["clean"]["count"], run.summary["clean"]["total"]


def save_listed(root, x, y, table="labels.csv", folder="", header="file,label", row="{file},{label}"):
    """Save images in one folder, and a label file whose `row` may use file, stem, label and number."""
    lines = [header]
    for number, (pixels, label) in enumerate(zip(x, y, strict=True)):
        save_image(root / folder / f"i{number:03d}.png", pixels)
        file = f"{folder}/i{number:03d}.png".lstrip("/")
        lines.append(row.format(file=file, stem=f"i{number:03d}", label=label, number=number))
    (root / table).write_text("\n".join(lines) + "\n", encoding="utf-8")
    return root / table


def save_model_file(folder, network, body="return self.layers(x)"):
    """Write a user's class for a linear network, with its weights beside it. Return the flags that load it."""
    outputs, inputs = network[1].weight.shape
    (folder / "net.py").write_text(
        "from torch import nn\n"
        "class Net(nn.Module):\n"
        f"    def __init__(self, classes={outputs}):\n"
        "        super().__init__()\n"
        f"        self.layers = nn.Sequential(nn.Flatten(), nn.Linear({inputs}, classes))\n"
        f"    def forward(self, x):\n        {body}\n"
    )
    if not (folder / "net.pt").exists():
        torch.save({f"layers.{key}": value for key, value in network.state_dict().items()}, folder / "net.pt")
    return {"model": f"{folder}/net.py:Net", "weights": folder / "net.pt", "trust_code": True}


class TinyTransformer(nn.Module):
    def __init__(self, classes=3, batch_first=True):
        super().__init__()
        self.token, self.patches = nn.Parameter(torch.randn(1, 1, 16)), nn.Conv2d(3, 16, 4, 4)
        self.block = nn.TransformerEncoderLayer(16, 2, 32, 0.0, "gelu", batch_first=batch_first)
        self.head, self.batch_first = nn.Linear(16, classes), batch_first

    def forward(self, x):
        tokens = torch.cat([self.token.expand(len(x), -1, -1), self.patches(8 * x - 4).flatten(2).mT], 1)
        tokens = self.block(tokens) if self.batch_first else self.block(tokens.transpose(0, 1)).transpose(0, 1)
        return self.head(tokens[:, 1:].mean(1))
