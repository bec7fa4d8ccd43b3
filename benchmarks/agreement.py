"""Are our figures as strong as the peers'? `python benchmarks/agreement.py [NAME ...]`

The names are rounding, coverage, resnet20, and the hardened twins, such as lenet5-pgd@mnist-mini.
"""

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from unittest.mock import patch

import numpy as np
import peers
import torch
from subjects import Subject, resnet, subject
from torch import Tensor, nn

import faultlens
from faultlens.core.engine.inspection.activations import Recorder
from faultlens.core.engine.judge import driver
from faultlens.core.evaluation.racing.race import Race
from faultlens.core.methods.attacks.pgd import PGD
from faultlens.core.methods.coverage.meter import Meter
from faultlens.core.methods.coverage.nc import NC
from faultlens.core.methods.coverage.profile import profile_of
from faultlens.core.methods.coverage.ranges import KMNC, NBC, SNAC
from faultlens.core.methods.coverage.top import TKNC


def _ours(model: object, data: object, **settings: object) -> int:
    with tempfile.TemporaryDirectory() as workspace:
        options = {"curve": False, "compare": 0, "clever": 0}
        return faultlens.evaluate(model, data, workspace=workspace, options=options, **settings).summary["robust"][
            "count"
        ]


def _theirs(model: nn.Module, x: Tensor, y: Tensor, eps: float) -> int:
    from pyautoattack import AutoAttack

    attack = AutoAttack(model, norm="Linf", eps=eps, version="standard", seed=0, device=x.device)
    images = attack.run_standard_evaluation(x, y, batch_size=500 if x.is_cuda else 128)[0]
    return int((model(images).argmax(1) == y).sum())


def ensemble(make: Callable[[], Subject]) -> str:
    one = make()
    settings = dict(one.settings)
    ours = _ours(**settings)
    with patch.object(Race, "run"):  # which the exhaustive preset begins with
        fixed = _ours(**settings, preset="exhaustive")
    fresh = driver.generate(
        one.loaded.model, PGD(early_stop=True), one.loaded.samples, one.loaded.threat, one.ctx
    ).survived["count"]
    theirs = _theirs(one.plain().requires_grad_(False), one.x, one.y, one.loaded.threat.eps)
    return f"of {len(one.x)} images: PGD-40 {fresh}, evaluate {ours}, the fixed ensemble {fixed}, pyautoattack {theirs}"


class _Rounded(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return (x * 255).round() / 255


def rounding() -> str:
    """A linear model on digits, behind a layer that rounds to 8 bits. The budget is a whole number of levels."""
    from sklearn.linear_model import LogisticRegression

    one, eps = subject(200, data="mnist-mini", device="cpu"), 8 / 255
    train = one.loaded.data.train.load(torch.arange(4000), torch.device("cpu"))
    fit = LogisticRegression(C=0.3, max_iter=300).fit(train.x.flatten(1), train.y)
    weight, bias = torch.tensor(fit.coef_).float(), torch.tensor(fit.intercept_).float()
    layer = nn.Linear(784, 10)
    layer.load_state_dict({"weight": weight, "bias": bias})
    model = nn.Sequential(_Rounded(), nn.Flatten(), layer).eval()
    gain, flat = weight - weight[one.y][:, None], one.x.flatten(1)[:, None]
    worst = (gain * (flat + eps * gain.sign()).clamp(0, 1)).sum(2) + bias - bias[one.y][:, None]
    exact = int((worst.scatter(1, one.y[:, None], -1.0).amax(1) < 0).sum())
    ours, theirs = _ours(model, (one.x, one.y), eps=eps, device="cpu"), _theirs(model, one.x, one.y, eps)
    return f"of 200 images: exact {exact}, evaluate {ours}, pyautoattack {theirs}"


def coverage() -> str:
    from dnn_tip import neuron_coverage as tip

    one = subject(500, device="cpu")
    profile = profile_of(Recorder(one.loaded.model, one.x), one.loaded.data.train, one.ctx)
    criteria = [NC(mode="raw", threshold=0.5), KMNC(), NBC(), SNAC(), TKNC()]
    meter = Meter(one.loaded.model, criteria, one.x, one.ctx, profile=profile)
    ours, trace = meter.cover(one.loaded.samples, one.ctx), meter.read(one.x)[0]
    layers = [layer.numpy() for layer in trace.layers]
    # dnn-tip counts a value equal to an end as beyond it, so it is given ends just outside ours.
    wider = profile.low - profile.slack, profile.high + profile.slack
    low, high = ([part.numpy() for part in ends.split(list(trace.sizes))] for ends in wider)
    zeros = [np.zeros_like(part) for part in low]
    theirs = {
        "nc": tip.NAC(0.5),
        "kmnc": tip.KMNC(low, high, 10),
        "nbc": tip.NBC(low, high, zeros, 0),
        "snac": tip.SNAC(high, zeros, 0),
        "tknc": tip.TKNC(2),
    }
    lines = [f"{name} {ours[name]:.4f} and {method(layers)[1].any(0).mean():.4f}" for name, method in theirs.items()]
    return f"ours and dnn-tip's: {', '.join(lines)}"


TWINS = [(f"lenet{depth}-pgd", data) for depth in (5, 4, 1) for data in ("fashion-mini", "mnist-mini")]
CHECKS: dict[str, Callable[[], str]] = {
    "coverage": coverage,
    "rounding": rounding,
    **{f"{model}@{data}": partial(ensemble, partial(subject, 500, model=model, data=data)) for model, data in TWINS},
    "resnet20": partial(ensemble, partial(resnet, 200, eps=1 / 255)),
}

if __name__ == "__main__":
    peers.provide()
    for name in sys.argv[1:] or CHECKS:
        print(f"{name}: {CHECKS[name]()}", flush=True)
