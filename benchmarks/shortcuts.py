"""Planted cues, named and repaired: `python benchmarks/shortcuts.py [named|honest|repaired|held-out ...]`."""

import sys
import tempfile
import time

import planted
import torch
from safetensors.torch import load_file
from subjects import DATA
from torch import nn

import faultlens
from faultlens.core.inputs.data import washers

SEEDS = range(3)
ONLY = {"checks": "shortcuts"}


def _described(run: faultlens.Run) -> str:
    result = run.summary
    if "shortcut" in result["not_measured"]:
        return f"not measured. {result['not_measured']['shortcut']}"
    found = [
        f"{one['cue']} of {one['class']}, {one['carried']['count']} of {one['carried']['total']}"
        for one in result["shortcuts"]
    ]
    return f"{'; '.join(found) or 'none'} ({len(result['shown_regions'])} only shown)"


def _name(cues: dict[str, tuple[str, planted.Plant]], seeds: range, folder: str) -> None:
    for cue, (kind, _) in cues.items():
        for seed in seeds:
            model, data = planted.trained(cue, seed), planted.images(cue, seed)
            run = faultlens.audit(model, data, seed=seed, options=ONLY, workspace=folder)
            is_right = [(one["label"], one["cue"]) for one in run.summary["shortcuts"]] == [(planted.CAT, kind)]
            print(f"{cue}, seed {seed}: {'right' if is_right else 'WRONG'}: {_described(run)}", flush=True)


def _cat_recall(model: nn.Module, seed: int) -> float:
    """Return it on cats that never had the cue, and so not by the repair's own way of removing one."""
    data = planted.images(None, seed)
    with torch.no_grad():
        return float(
            (model.eval()(data["x_test"][data["y_test"] == planted.CAT] / 255).argmax(1) == planted.CAT).float().mean()
        )


def _repair(cues: dict[str, tuple[str, planted.Plant]], seed: int, folder: str) -> None:
    ideal = _cat_recall(planted.trained(None, seed), seed)
    print(f"A model that never saw a cue finds {ideal:.0%} of the cats.")
    for cue in cues:
        model, data = planted.trained(cue, seed), planted.images(cue, seed)
        audit = faultlens.audit(model, data, seed=seed, options=ONLY, workspace=folder)
        if not audit.summary["shortcuts"]:
            print(f"{cue}: not named")
            continue
        start = time.perf_counter()
        run = faultlens.harden(model, data, method="repair", cases=audit, seed=seed, workspace=folder)
        seconds = time.perf_counter() - start
        before = _cat_recall(model, seed)
        model.load_state_dict(load_file(run.summary["weights"]))
        after = _cat_recall(model, seed)
        own, others = (
            "/".join(f"{one[side]['count'] / one[side]['total']:.0%}" for side in ("before", "control", "after"))
            for one in run.summary["repair"][:2]
        )
        accuracy = [run.summary[side]["without_cue"]["count"] for side in ("before", "control", "after")]
        print(
            f"{cue}: {before:.0%} to {after:.0%}, or {after / ideal:.0%} of that model's. As reported for the "
            f"original, the control and the repair: cats {own}, others with the cue {others}, all correct {accuracy}; "
            f"helped: {run.summary['helped']}; {run.summary['rounds']} rounds, {seconds:.0f} s",
            flush=True,
        )


def honest(folder: str) -> None:
    def show(title: str, *subject: object, **flags: object) -> None:
        print(f"{title}: {_described(faultlens.audit(*subject, **flags, options=ONLY, workspace=folder))}", flush=True)

    for name in ("lenet1", "lenet4", "lenet5", "lenet1-pgd", "lenet4-pgd", "lenet5-pgd", "lenet5-certified"):
        for data in ("fashion-mini", "mnist-mini"):
            show(f"{name} on {data}", name, data)
    for seed in SEEDS:
        show(f"no cue, seed {seed}", planted.trained(None, seed), planted.images(None, seed), seed=seed)
    cifar = {"data": DATA / "cifar10-20k.npz", "limit": 2000}
    show("the shipped ResNet-20", "resnet20@cifar10", **cifar)
    published = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
    show(
        "the published ResNet-20",
        "resnet20",
        weights=DATA / "resnet20-cifar10/resnet20-12fca82f.th",
        **published,
        **cifar,
    )
    show("timm:resnet18.a1_in1k", "timm:resnet18.a1_in1k", DATA / "imagenet-100")
    parts = washers.arrays(stickers=False)
    rule = {"positive": 1, "threshold": 0.1}  # which gives the rare class its weight in training
    detector = faultlens.train("minicnn", parts, **rule, options={"epochs": 15, "rate": 0.05}, workspace=folder)
    for threshold in (0.5, 0.03):
        show(f"a detector of small defects, at {threshold}", detector.id, parts, positive=1, threshold=threshold)


PARTS = {
    "named": lambda folder: _name(planted.CUES, SEEDS, folder),
    "honest": honest,
    "repaired": lambda folder: _repair(planted.CUES, 1, folder),
    "held-out": lambda folder: (
        _name(planted.HELD_OUT_CUES, range(1), folder),
        _repair(planted.HELD_OUT_CUES, 0, folder),
    ),
}

if __name__ == "__main__":
    if DATA is None:
        sys.exit("Skipped: FAULTLENS_TEST_DATA is not set.")
    for part in sys.argv[1:] or PARTS:
        with tempfile.TemporaryDirectory() as scratch:
            PARTS[part](scratch)
