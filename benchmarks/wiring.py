"""How often the wiring check blames a model that is only damaged, and how often it names a wrong normalisation."""

import copy
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from subjects import DATA, resnet
from torch import nn

import faultlens

IMAGES = 500
MISTAKES: dict[str, dict[str, Any]] = {
    "forgotten": {"mean": None, "std": None},
    "-1 to 1": {"mean": 0.5, "std": 0.5},
    "0 to 255": {"mean": None, "std": 1 / 255},
    "blue first": {"bgr": True},
}


def published() -> Iterator[tuple[str, nn.Module, dict[str, Any]]]:
    """Yield three CIFAR-10 models with their normalisations. The check was tuned on none of them."""
    loaded = resnet(10)
    yield "ResNet-20", loaded.loaded.model.network, {name: loaded.settings[name] for name in ("mean", "std")}
    for name in ("cifar_cnn_a_adv", "cifar_cnn_a_mix"):
        convolutions = [nn.Conv2d(3, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU()]
        network = nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(2048, 100), nn.ReLU(), nn.Linear(100, 10))
        network.load_state_dict(torch.load(DATA / "known-answers" / f"{name}.pth", map_location="cpu"))
        yield name, network, {"mean": np.array([125.3, 123, 113.9]) / 255, "std": np.array([63, 62.1, 66.7]) / 255}


def damaged(network: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    damages = {
        f"pruned by {share:.0%}": lambda w, share=share: w * (w.abs() > w.abs().quantile(share))
        for share in (0.5, 0.7, 0.8, 0.9)
    }
    damages["rounded to 3 bits"] = lambda w: (w / w.abs().max() * 3).round() * w.abs().max() / 3
    damages["with noise"] = lambda w: w + 0.5 * w.std() * torch.randn_like(w)
    for words, damage in damages.items():
        torch.manual_seed(0)
        other = copy.deepcopy(network)
        for weight in other.parameters():
            if weight.dim() > 1:
                weight.data = damage(weight.data)
        yield words, other


def is_blamed(words: str, network: nn.Module, flags: dict[str, Any]) -> bool:
    with tempfile.TemporaryDirectory() as workspace:
        found = faultlens.check(network, DATA / "cifar10-20k.npz", limit=IMAGES, workspace=workspace, **flags).summary
    blamed = any(caveat["code"] == "wiring" for caveat in found["caveats"])
    print(f"{words}: {found['clean']['count']} of {IMAGES} right, {'blamed' if blamed else 'not blamed'}", flush=True)
    return blamed


if __name__ == "__main__":
    if DATA is None:
        sys.exit("This needs the public data sets: set FAULTLENS_TEST_DATA.")
    alarms, named = [], []
    for name, network, flags in published():
        alarms += [is_blamed(f"{name} {words}", other, flags) for words, other in damaged(network)]
        named += [is_blamed(f"{name}, {words}", network, flags | wrong) for words, wrong in MISTAKES.items()]
    print(f"{sum(alarms)} of {len(alarms)} damaged models blamed; {sum(named)} of {len(named)} wrong inputs named")
