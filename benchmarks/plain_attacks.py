"""PGD as anyone writes it, in torch alone. As a script, it is what the whole `generate` command races.

python benchmarks/plain_attacks.py PROBLEM BATCH prints how many images are left right.
"""

import sys

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def plain_pgd(network: nn.Module, eps: float, steps: int, x: Tensor, y: Tensor) -> Tensor:
    images = (x + torch.empty_like(x).uniform_(-eps, eps)).clamp(0, 1)
    for _ in range(steps):
        images.requires_grad_()
        (gradient,) = torch.autograd.grad(F.cross_entropy(network(images), y), images)
        images = (images.detach() + 2.5 * eps / steps * gradient.sign()).clamp(x - eps, x + eps).clamp(0, 1)
    return images


class Normalise(nn.Module):
    def __init__(self, mean: Tensor, std: Tensor) -> None:
        super().__init__()
        self.mean, self.std = mean, std

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.std


def main(problem: str, batch: str) -> None:
    network, eps, steps, images, labels = torch.load(problem, weights_only=False)  # the benchmark has just saved it
    right = 0
    for x, y in zip(images.split(int(batch)), labels.split(int(batch)), strict=True):
        attacked = plain_pgd(network, eps, steps, x, y)
        with torch.no_grad():
            right += int((network(attacked).argmax(1) == y).sum())
    print(right)


if __name__ == "__main__":
    main(*sys.argv[1:])
