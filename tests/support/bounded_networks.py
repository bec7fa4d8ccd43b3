"""Random small networks of every operation that proofs cover, and the exact answer for dense ones."""

from itertools import pairwise

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import Bounds, LinearConstraint, milp
from torch import nn

CHANNELS = 2
SHAPE = (CHANNELS, 5, 6)


class Step(nn.Module):
    """A function of the values and of these layers."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def conv(kernel=3, **settings):
    return nn.Conv2d(CHANNELS, CHANNELS, kernel, **({"padding": 1} | settings))


def batch_norm():
    layer = nn.BatchNorm2d(CHANNELS)
    for values in (layer.weight, layer.bias, layer.running_mean):
        nn.init.normal_(values)
    nn.init.uniform_(layer.running_var, 0.5, 2)
    return layer


def _in_place_on_views(x, layer):
    y = layer(x)
    first = y[:, 0]
    y.add_(x.relu())  # which `first` must see
    y[:, 1] -= 2 * first
    y[:, 0, 0] = 0.25
    return y.mul_(1.5)


def _residual(x, first, second):
    y = second(first(x).relu())
    y += x
    return y


# Each keeps the number of channels, and takes any height and width.
BLOCKS = {
    "relu": lambda: nn.ReLU(),
    "convolution": lambda: nn.Sequential(conv(), nn.ReLU(inplace=True)),
    "strided": lambda: conv((3, 2), stride=(2, 1), bias=False),
    "grouped and dilated": lambda: conv(groups=2, dilation=2, padding=2),
    "same padding": lambda: conv(2, padding="same"),
    "replicated padding": lambda: conv(padding_mode="replicate"),
    "circular padding": lambda: conv((3, 2), padding=(2, 1), padding_mode="circular"),
    "reflected padding": lambda: nn.Sequential(nn.ConstantPad2d((1, 0, 0, 1), 0.3), nn.ReflectionPad2d(1)),
    "batch norm": batch_norm,
    "max pool": lambda: nn.MaxPool2d(2, ceil_mode=True),
    "padded max pool": lambda: nn.MaxPool2d(3, 2, 1),
    "adaptive max pool": lambda: nn.AdaptiveMaxPool2d((3, 4)),
    "average pool": lambda: nn.Sequential(nn.ZeroPad2d(1), nn.AvgPool2d(3, 2, 1, True, count_include_pad=False)),
    "adaptive average pool": lambda: nn.AdaptiveAvgPool2d((3, 4)),
    "reductions": lambda: Step(lambda x: x - x.mean((2, 3), True) + x.sum(1, True) / 3 - x.amax(-1, True)),
    "slices": lambda: Step(lambda x: F.pad(x[:, :1, ::2], (0, 0, 0, 0, 1, 0)).flip(3) + x[:, [1, 0], ::2]),
    "reshaping": lambda: Step(lambda x: x.permute(0, 3, 2, 1).reshape(x.shape).transpose(2, 3).contiguous()),
    "joining": lambda: Step(lambda x: torch.cat([1 - x, torch.stack(x.unbind(1)[::-1], 1), torch.ones_like(x)], 2)),
    "arithmetic": lambda: Step(lambda x: torch.add(-x, x.relu(), alpha=3) * torch.tensor([2, -0.5]).view(2, 1, 1)),
    "dense on channels": lambda: Step(lambda x, f: f(x.movedim(1, 3)).movedim(3, 1), nn.Linear(CHANNELS, CHANNELS)),
    "residual": lambda: Step(_residual, conv(), conv()),
    "in place": lambda: Step(_in_place_on_views, conv()),
    "dropout": lambda: nn.Dropout(0.5),
}


def network_of(blocks, seed, classes=3):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        body = nn.Sequential(*(BLOCKS[name]() for name in blocks), nn.Flatten()).eval()
        features = body(torch.zeros(1, *SHAPE)).shape[1]
        return nn.Sequential(body, nn.Linear(features, 6), nn.ReLU(), nn.Linear(6, classes)).eval()


def rescaled(network, exponents):
    """Multiply each hidden layer of a dense network by a power of ten, and undo that in the next. Return it."""
    before = 1.0
    for layer, exponent in zip(network[1::2], [*exponents, 0], strict=True):
        layer.weight *= 10.0**exponent / before
        layer.bias *= 10.0**exponent
        before = 10.0**exponent
    return network


def dense_network(sizes, seed):
    rng = torch.Generator().manual_seed(seed)
    layers = [nn.Flatten()]
    for inputs, outputs in pairwise(sizes):
        layer = nn.Linear(inputs, outputs).requires_grad_(False)
        layer.weight.copy_(2 * torch.randn(outputs, inputs, generator=rng) / inputs**0.5)
        layer.bias.copy_(-0.5 * layer.weight.sum(1))
        layers += [layer, nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def exact_least_lead(network, x, label, eps):
    """Return the true class's least lead over the L∞ ball, by a mixed-integer program with a switch for each ReLU."""
    *hidden, last = [(one.weight.double().numpy(), one.bias.double().numpy()) for one in network[1::2]]
    x = x.flatten().double().numpy()
    low, high = (x - eps).clip(0, 1), (x + eps).clip(0, 1)
    variables = np.eye(len(x) + 2 * sum(len(bias) for _, bias in hidden))
    lows, highs, whole, constraints = [*low], [*high], [0] * len(x), []
    before = variables[: len(x)]
    for weight, bias in hidden:
        big = np.abs(weight) @ high + np.abs(bias)
        outputs, switches = np.split(variables[len(lows) : len(lows) + 2 * len(bias)], 2)
        excess = outputs - weight @ before
        constraints.append(LinearConstraint(excess, lb=bias))
        constraints.append(LinearConstraint(excess + big[:, None] * switches, ub=bias + big))
        constraints.append(LinearConstraint(outputs - big[:, None] * switches, ub=0))
        lows += [0] * 2 * len(bias)
        highs += [*big, *[1] * len(bias)]
        whole += [0] * len(bias) + [1] * len(bias)
        before, high = outputs, big
    weight, bias = last
    settings = {"constraints": constraints, "integrality": whole, "bounds": Bounds(lows, highs)}
    return min(
        milp((weight[label] - weight[rival]) @ before, **settings).fun + bias[label] - bias[rival]
        for rival in range(len(bias))
        if rival != label
    )
