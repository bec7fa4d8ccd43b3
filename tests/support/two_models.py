"""Two models whose answers are written in the images, so that what each gets right is known by construction."""

import torch
from helpers import linear_network

import faultlens

SIDE = 8
QUICK = {"corrupted_images": 0, "attacked_images": 0}


def reader(row):
    """Return a model that says class 1 where that row of pixels is bright."""
    weight = torch.zeros(2, 1, SIDE, SIDE)
    weight[1, 0, row] = 1
    return linear_network(weight, [0, -SIDE / 2])


def planted(count=100, fixed=4, regressed=8, both_wrong=2):
    """Return images and labels. The model of row 0 is the earlier one; the first `regressed` images regress."""
    x = torch.randint(256, (count, 1, SIDE, SIDE), generator=torch.Generator().manual_seed(0)) / 255
    y = torch.arange(count) % 2
    changed = regressed + fixed
    wrong = torch.zeros(2, count, dtype=torch.bool)
    wrong[1, :regressed] = True
    wrong[0, regressed:changed] = True
    wrong[:, changed : changed + both_wrong] = True
    for row in (0, 1):
        x[:, 0, row] = torch.where((y == 1) ^ wrong[row], 204 / 255, 51 / 255)[:, None]
    return x, y


def audited(row, data, options=None, **flags):
    return faultlens.audit(reader(row), data, options=QUICK | (options or {}), **flags)
