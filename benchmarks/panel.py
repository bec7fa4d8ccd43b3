"""The models on which the strength of `evaluate` is measured, each with its images and budget."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from subjects import DATA, Normalise, resnet, subject
from torch import Tensor, nn

from faultlens.core.inputs.models import lenet

KEPT = Path(__file__).with_name(".kept")  # trained weights and the references' results
_MAX_IMAGES = 1000
_CIFAR_MEAN = torch.tensor([125.3, 123.0, 113.9]).view(3, 1, 1) / 255
_CIFAR_STD = torch.tensor([63.0, 62.1, 66.7]).view(3, 1, 1) / 255
_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Member:
    model: nn.Module
    x: Tensor
    y: Tensor
    eps: float
    norm: str = "linf"
    is_linear: bool = False

    def rows(self, start: int, stop: int) -> "Member":
        return replace(self, x=self.x[start:stop], y=self.y[start:stop])


def _member(model: nn.Module, x: Tensor, y: Tensor, eps: float, norm: str) -> Member:
    """Shuffle the images, so that the first few hundred are a fair sample."""
    order = torch.randperm(len(x), generator=torch.Generator().manual_seed(0))
    return Member(model.eval().requires_grad_(False), x[order], y[order], eps, norm)


def twin(model: str, data: str, eps: float, norm: str = "linf") -> Member:
    found = subject(_MAX_IMAGES, model=model, data=data, device="cpu")
    return _member(found.plain(), found.x, found.y, eps, norm)


def published_resnet() -> Member:
    found = resnet(_MAX_IMAGES, device="cpu")
    return _member(found.plain(), found.x, found.y, 1 / 255, "linf")


def checkpoint(name: str, eps: float, norm: str = "linf") -> Member:
    """Return one of the α,β-CROWN team's robustly trained networks."""
    is_grey = name.startswith("mnist")
    found = subject(_MAX_IMAGES, model="lenet1", data="mnist-mini", device="cpu") if is_grey else resnet(_MAX_IMAGES)
    channels, side, _ = found.x.shape[1:]
    convolutions = [nn.Conv2d(channels, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU()]
    dense = [nn.Linear(32 * (side // 4) ** 2, 100), nn.ReLU(), nn.Linear(100, 10)]
    network = nn.Sequential(*convolutions, nn.Flatten(), *dense)
    network.load_state_dict(torch.load(DATA / "known-answers" / f"{name}.pth", map_location="cpu"))
    model = network if is_grey else nn.Sequential(Normalise(_CIFAR_MEAN, _CIFAR_STD), network)
    return _member(model, found.x.cpu(), found.y.cpu(), eps, norm)


def one_step(data: str, eps: float, random_start: bool) -> Member:
    """Return a LeNet-4 trained against single gradient steps, which tends to bend its gradients near the images."""
    found = subject(_MAX_IMAGES, model="lenet1", data=data, device="cpu")
    torch.manual_seed(0)
    network = lenet.build("lenet4", (1, 28, 28), 10, 1.0)
    file = KEPT / f"one-step-{data}.pt"
    if not file.exists():
        train = found.loaded.data.train.load(torch.arange(4000), _CPU)
        _train_on_single_steps(network, train.x, train.y, eps, random_start)
        KEPT.mkdir(exist_ok=True)
        torch.save(network.state_dict(), file)
    network.load_state_dict(torch.load(file))
    return _member(network, found.x, found.y, eps, "linf")


def _train_on_single_steps(network: nn.Module, x: Tensor, y: Tensor, eps: float, random_start: bool) -> None:
    optimiser = torch.optim.Adam(network.parameters(), 2e-3)
    for epoch in range(10):
        budget = eps * min(1, (epoch + 1) / 4)
        for rows in torch.randperm(len(x)).split(50):
            change = torch.empty_like(x[rows]).uniform_(-budget, budget) if random_start else torch.zeros_like(x[rows])
            start = (x[rows] + change).clamp(0, 1).requires_grad_()
            (gradient,) = torch.autograd.grad(F.cross_entropy(network(start), y[rows]), start)
            change = (change + 1.25 * budget * gradient.sign()).clamp(-budget, budget)
            optimiser.zero_grad()
            F.cross_entropy(network((x[rows] + change).clamp(0, 1)), y[rows]).backward()
            optimiser.step()


def linear(data: str, eps: float, norm: str = "linf") -> Member:
    from sklearn.linear_model import LogisticRegression

    found = subject(_MAX_IMAGES, model="lenet1", data=data, device="cpu")
    train = found.loaded.data.train.load(torch.arange(4000), _CPU)
    fit = LogisticRegression(C=0.05, max_iter=300).fit(train.x.flatten(1), train.y)
    layer = nn.Linear(784, 10)
    layer.load_state_dict({"weight": torch.tensor(fit.coef_).float(), "bias": torch.tensor(fit.intercept_).float()})
    return replace(_member(nn.Sequential(nn.Flatten(), layer), found.x, found.y, eps, norm), is_linear=True)


def exactly_left(member: Member) -> int:
    """Return how many images a linear model gets right everywhere in their balls, pixel range included."""
    layer = member.model[1]
    weight = layer.weight.double()
    bias = layer.bias.double()
    x = member.x.flatten(1).double()[:, None]
    gain = weight - weight[member.y][:, None]
    if member.norm == "linf":
        worst = (x + member.eps * gain.sign()).clamp(0, 1)
    else:  # the best point is a multiple of the gain, clipped to the pixel range; bisection finds the multiple
        low = torch.full((*gain.shape[:2], 1), -20.0, dtype=torch.double)
        high = -low
        for _ in range(50):
            middle = (low + high) / 2
            worst = (x + middle.exp() * gain).clamp(0, 1)
            fits = (worst - x).norm(dim=2, keepdim=True) <= member.eps
            low = torch.where(fits, middle, low)
            high = torch.where(fits, high, middle)
    leads = (gain * worst).sum(2) + bias - bias[member.y][:, None]
    return int((leads.scatter(1, member.y[:, None], -1.0).amax(1) < 0).sum())


# The search's constants were chosen on the first half only.
TUNED_ON: dict[str, Callable[[], Member]] = {
    "lenet1-pgd, mnist": partial(twin, "lenet1-pgd", "mnist-mini", 0.3),
    "lenet5-pgd, mnist": partial(twin, "lenet5-pgd", "mnist-mini", 0.3),
    "lenet4-pgd, fashion": partial(twin, "lenet4-pgd", "fashion-mini", 0.1),
    "one-step, mnist": partial(one_step, "mnist-mini", 0.3, random_start=True),
    "lenet1-pgd, mnist, L2": partial(twin, "lenet1-pgd", "mnist-mini", 2.0, "l2"),
    "linear, mnist, L2": partial(linear, "mnist-mini", 0.8, "l2"),
    "mnist_cnn_a_adv": partial(checkpoint, "mnist_cnn_a_adv", 0.1),
    "cifar_cnn_a_mix": partial(checkpoint, "cifar_cnn_a_mix", 2 / 255),
}
HELD_OUT: dict[str, Callable[[], Member]] = {
    "lenet4-pgd, mnist": partial(twin, "lenet4-pgd", "mnist-mini", 0.3),
    "lenet1-pgd, fashion": partial(twin, "lenet1-pgd", "fashion-mini", 0.1),
    "lenet5-pgd, fashion": partial(twin, "lenet5-pgd", "fashion-mini", 0.1),
    "one-step, fashion": partial(one_step, "fashion-mini", 0.1, random_start=False),
    "lenet5-pgd, fashion, L2": partial(twin, "lenet5-pgd", "fashion-mini", 1.0, "l2"),
    "linear, fashion": partial(linear, "fashion-mini", 8 / 255),
    "cifar_cnn_a_adv": partial(checkpoint, "cifar_cnn_a_adv", 2 / 255),
    "cifar_cnn_a_adv, L2": partial(checkpoint, "cifar_cnn_a_adv", 0.5, "l2"),
    "resnet20": published_resnet,
}
PANEL = TUNED_ON | HELD_OUT
NEED_OUTSIDE_DATA = [name for name in PANEL if "cnn_a" in name or name == "resnet20"]
