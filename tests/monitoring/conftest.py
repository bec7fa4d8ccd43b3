import numpy as np
import pytest
import torch
from torch import nn

import faultlens
from faultlens.core.store.reviews import Reviews


class Stripes:
    """Three classes of small colour images, and a model with batch norm that tells them apart in full light."""

    classes = ("red", "green", "blue")

    def __init__(self):
        torch.manual_seed(0)
        self.model = nn.Sequential(
            *(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU()),
            *(nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU()),
            *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 3)),
        )
        x, y = self.images(300, seed=0)
        self.reference = dict(
            zip(("x_train", "y_train", "x_test", "y_test"), (x, y, *self.images(200, 1)), strict=True)
        )
        optimiser = torch.optim.Adam(self.model.parameters(), 0.02)
        for _ in range(60):
            optimiser.zero_grad()
            nn.functional.cross_entropy(self.model(self.tensor(x)), torch.tensor(y)).backward()
            optimiser.step()
        self.model.eval()

    @staticmethod
    def images(count, seed):
        rng = np.random.default_rng(seed)
        y = rng.integers(3, size=count)
        x = rng.normal(0.5, 0.08, (count, 12, 12, 3)) + rng.normal(0, 0.02, (count, 1, 1, 3))
        x[np.arange(count), ::2, :, y] += 0.15
        return (x.clip(0, 1) * 255).round().astype(np.uint8), y

    def tinted(self, count, seed):
        """Return images under a red lamp, in which the model takes nearly all for red."""
        x, y = self.images(count, seed)
        return (x * [1.0, 0.6, 0.6]).astype(np.uint8), y

    @staticmethod
    def tensor(x):
        return torch.tensor(x).permute(0, 3, 1, 2) / 255

    def predict(self, x):
        return self.model(self.tensor(x)).argmax(1).numpy()

    def monitor(self, data, **keywords):
        keywords = {"reference": self.reference, "classes": self.classes, **keywords}
        return faultlens.monitor(keywords.pop("model", self.model), data, **keywords)

    @staticmethod
    def label(run, truth, count=None):
        """Give a run's first cases their true labels. `truth` is by the number that ends an image's name."""
        names = run.cases().table["case"].tolist()[:count]
        labels = [int(truth[int("".join(filter(str.isdigit, name.rpartition("/")[2])))]) for name in names]
        Reviews(run).give("tester", names, "relabelled", labels)
        return names


@pytest.fixture(scope="session")
def stripes():
    return Stripes()
