"""PGD as anyone writes it, in torch alone: the rival where no library is, and of the whole command."""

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
