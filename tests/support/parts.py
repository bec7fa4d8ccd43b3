"""A team that inspects parts: few defects, and a model whose probabilities are low even for those."""

import math

import pandas as pd
import torch
from PIL import Image

CLASSES = ["ok", "defect"]
RULE = {"positive": "defect", "threshold": 0.03}
SIDE = 16


def parts(count=300, defects=24, seed=0, depth=0.35):
    """Return 8-bit images of a grey surface, of which the first `defects` have a scratch down one column."""
    generator = torch.Generator().manual_seed(seed)
    x = 0.4 + 0.04 * torch.randn(count, 1, SIDE, SIDE, generator=generator)
    x[:defects, :, :, 3] += depth * (0.6 + 0.4 * torch.rand(defects, 1, 1, generator=generator))
    return (x.clamp(0, 1) * 255).round() / 255, (torch.arange(count) < defects).long()


def scratch_finder(gain=12.0, at_rest=0.004):
    """A linear model of that column against the mean. At 0.5 it misses most scratches, and at 0.03 it finds all."""
    weight = torch.full((1, SIDE, SIDE), -1 / SIDE**2)
    weight[:, :, 3] += 1 / SIDE
    layer = torch.nn.Linear(SIDE**2, 2)
    layer.weight.data = torch.stack([torch.zeros(SIDE**2), gain * weight.flatten()])
    layer.bias.data = torch.tensor([0.0, math.log(at_rest / (1 - at_rest))])
    return torch.nn.Sequential(torch.nn.Flatten(), layer)


def saved(folder, x, **columns):
    """Write the images and a labels.csv with these columns, and return that file."""
    folder.mkdir(parents=True, exist_ok=True)
    names = [f"{number:04}.png" for number in range(len(x))]
    for name, image in zip(names, (x * 255).round().byte(), strict=True):
        Image.fromarray(image[0].numpy()).save(folder / name)
    pd.DataFrame({"file": names, **columns}).to_csv(folder / "labels.csv", index=False)
    return folder / "labels.csv"


def names_of(y):
    return [CLASSES[label] for label in y.tolist()]
