"""How well `monitor` and `harden --method adapt` do, on the seven corruptions that nothing was tuned on.

python benchmarks/monitoring.py [drift] [adapt] [cost] [others]

With `others`, two models take their place that nothing was tuned on either.
"""

import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scale import measured
from sklearn.metrics import roc_auc_score
from subjects import DATA, Subject, resnet, subject
from torch import Tensor, nn

from faultlens.core.base import rate
from faultlens.core.base.phrases import rate_text
from faultlens.core.checks.new_images.guess import Guesser
from faultlens.core.checks.new_images.reference import Reference
from faultlens.core.checks.new_images.signals import signals_of
from faultlens.core.checks.new_images.two_samples import compare, corrected
from faultlens.core.engine import Samples
from faultlens.core.engine.judge import driver
from faultlens.core.engine.kinds.trainer import NewImages, TrainingData
from faultlens.core.engine.samples import InMemory
from faultlens.core.methods.corruptions.sets import BUILT_IN
from faultlens.core.methods.training.adapt import Adapt
from faultlens.core.store.labelling import accuracy_of
from faultlens.core.store.references import AboutReference

HELD_OUT = BUILT_IN[1::2]
SEVERITIES = (1, 3, 5)
IMAGES = 1000  # in the reference, and in each new batch
DRAWS = 1000
SMALL_BATCH = 200
LABELS = 100
RNG = np.random.default_rng(2)


def as_samples(x: Tensor, y: Tensor) -> Samples:
    return Samples.of(InMemory(x.cpu()), y.cpu(), "new")


class Trial:
    def __init__(self, found: Subject) -> None:
        self.found = found
        self.model = found.loaded.model
        order = torch.tensor(RNG.permutation(len(found.y)))
        self.known, self.new = (as_samples(found.x[half], found.y[half]) for half in order.chunk(2))
        assert found.loaded.data.train is not None
        self.training = found.loaded.data.train.split(5000, found.ctx.rng())[0]

    def reference(self, images: Samples) -> Reference:
        about = AboutReference(name="", data="", shape=[], classes=[], tags=[])
        return Reference.of(about, self.model, images, self.training, (), self.found.ctx)

    def scored(self, reference: Reference, images: Samples) -> pd.DataFrame:
        return reference.scored(signals_of(self.model, images, self.found.ctx), None).assign(
            label=images.labels.numpy()
        )

    def shifts(self) -> Iterator[tuple[str, Samples]]:
        x = self.new.load(torch.arange(len(self.new)), self.found.ctx.device).x
        for corruption in HELD_OUT:
            for severity in SEVERITIES:
                yield (
                    f"{corruption.name} {severity}",
                    as_samples(corruption.render(x, severity, self.found.ctx), self.new.labels),
                )

    def has_drifted(self, known: pd.DataFrame, new: pd.DataFrame) -> bool:
        return any(signal["drifted"] for signal in corrected(compare(known, new, self.model.info.classes, ())))


def accuracy(table: pd.DataFrame) -> float:
    return float((table["label"] == table["prediction"]).mean())


def with_other_mix(table: pd.DataFrame) -> pd.DataFrame:
    weights = RNG.dirichlet([0.5] * table["label"].nunique())[table["label"]]
    return table.iloc[RNG.choice(len(table), SMALL_BATCH, replace=False, p=weights / weights.sum())]


def guesses(guesser: Guesser, tables: list[pd.DataFrame]) -> str:
    found = pd.DataFrame([guesser.guess(table) for table in tables]).assign(truth=list(map(accuracy, tables)))
    holds = found["truth"].between(found["low"], found["high"])
    off = ((found["low"] + found["high"]) / 2 - found["truth"]).abs()
    return (
        f"holds {holds.sum()} of {len(found)} (truth below it: {(found['truth'] < found['low']).sum()}), "
        f"{100 * (found['high'] - found['low']).mean():.1f} points wide, middle off by {100 * off.mean():.1f}"
    )


def false_alarms(trial: Trial, whole: Reference) -> str:
    """Each draw makes its reference anew from one half, with that half's own scale and limit for outliers."""
    alarms = 0
    for _ in range(DRAWS):
        first, second = np.split(RNG.permutation(len(whole.distances)), 2)
        half = replace(whole, distances=whole.distances.iloc[first])
        alarms += trial.has_drifted(half.table, half.with_scores(whole.distances.iloc[second]))
    return rate_text(rate(alarms, DRAWS))


def strangers(trial: Trial, others: dict[str, Tensor]) -> Iterator[tuple[str, Samples]]:
    channels, *size = trial.new.shape
    made = {"noise": torch.rand(300, channels, *size), "flat colours": torch.rand(300, channels, 1, 1)}
    for name, x in (others | made).items():
        x = nn.functional.interpolate(x.cpu()[:300], size, mode="bilinear", antialias=True)
        x = x if x.shape[1] == channels else x.mean(1, keepdim=True).expand(-1, channels, -1, -1)
        yield name, as_samples(x, torch.zeros(len(x), dtype=torch.long))


def drift(name: str, trial: Trial, others: dict[str, Tensor]) -> None:
    reference = trial.reference(trial.known)
    guesser = Guesser.of(reference.table)
    clean = trial.scored(reference, trial.new)
    shifted = {shift: trial.scored(reference, images) for shift, images in trial.shifts()}
    costly = [table for table in shifted.values() if accuracy(table) <= accuracy(clean) - 0.05]
    flagged = sum(
        trial.has_drifted(reference.table, costly[n % len(costly)].sample(SMALL_BATCH, random_state=RNG))
        for n in range(DRAWS)
    )
    print(f"{name}: drift flagged under {len(costly)} costly shifts: {rate_text(rate(flagged, DRAWS))}")
    print(f"  false alarms between halves: {false_alarms(trial, trial.reference(trial.found.samples))}")
    mixes = [with_other_mix(clean) for _ in range(100)]
    print(f"  a new mix of classes flagged: {sum(trial.has_drifted(reference.table, one) for one in mixes)} of 100")
    print(f"  the guess under corruptions: {guesses(guesser, list(shifted.values()))}")
    print(f"  from {SMALL_BATCH} images: {guesses(guesser, [one.head(SMALL_BATCH) for one in shifted.values()])}")
    print(f"  under a new mix of classes: {guesses(guesser, mixes)}")
    print(f"  under both: {guesses(guesser, list(map(with_other_mix, shifted.values())))}")
    for kind, images in strangers(trial, others):
        scores = trial.scored(reference, images)["outlier_score"]
        area = roc_auc_score([0] * len(clean) + [1] * len(scores), [*clean["outlier_score"], *scores])
        print(f"  AUROC for {kind}: {area:.3f}")
    held = 0
    tables = list(shifted.values())
    for number in range(DRAWS):
        table = tables[number % len(tables)]
        found = accuracy_of(table.sample(LABELS, random_state=RNG).assign(review="relabelled"))
        held += (found["low"] or 0) <= accuracy(table) <= (found["high"] or 0)
    print(f"  the interval from {LABELS} labels holds the truth: {rate_text(rate(held, DRAWS))}", flush=True)


def adapt(name: str, trial: Trial, labels: int) -> None:
    """Half of each batch is judged, and the other half adapts."""
    ctx = trial.found.ctx
    rows = []
    for shift, images in trial.shifts():
        judged, used = images.split(len(images) // 2, ctx.rng())
        data = TrainingData(
            images=used.split(labels, ctx.rng())[0],
            threat=trial.found.loaded.threat,
            new=NewImages(unlabelled=used, old=trial.training.split(500, ctx.rng())[0]),
        )
        models = (trial.model, Adapt().fit(trial.model, data, ctx).model)
        rows.append(
            [shift, *((driver.predict(one, judged, ctx) == judged.labels).float().mean().item() for one in models)]
        )
    table = pd.DataFrame(rows, columns=["shift", "before", "after"])
    gains = 100 * (table["after"] - table["before"])
    print(
        f"{name}, with {labels} labels, under {len(table)} shifts: {table['before'].mean():.1%} to "
        f"{table['after'].mean():.1%}, {gains.mean():+.1f} points ({gains.min():+.1f} to {gains.max():+.1f})",
        flush=True,
    )


def _as_flag(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple | list) else str(value)


def cost(found: Subject) -> None:
    """Time whole commands beside a script that only classifies the same images. Memory is above an idle worker's."""
    import faultlens

    settings = {name: value for name, value in found.settings.items() if name not in ("limit", "data")}
    train = found.loaded.data.train
    assert train is not None
    pixels = (found.x.cpu() * 255).round().byte().permute(0, 2, 3, 1).numpy()
    neighbours = train.source.read(train.rows[:5000]).permute(0, 2, 3, 1).numpy()
    with tempfile.TemporaryDirectory() as folder:
        known = {
            "x_test": pixels,
            "y_test": found.y.cpu().numpy(),
            "x_train": neighbours,
            "y_train": train.labels[:5000].numpy(),
        }
        np.savez(Path(folder, "reference.npz"), **known)
        for count in (2000, 20_000):
            np.savez(Path(folder, "new.npz"), x=np.resize(pixels, (count, *pixels.shape[1:])))
            given: dict[str, Any] = {
                "data": f"{folder}/new.npz",
                "reference": f"{folder}/reference.npz",
                "workspace": folder,
            }
            start = time.perf_counter()
            faultlens.monitor(**settings, **given)
            ours = time.perf_counter() - start
            total = count + len(pixels) + len(neighbours)
            start = time.perf_counter()
            for done in range(0, total, found.ctx.batch_size):
                found.loaded.model.logits(found.x[: min(found.ctx.batch_size, total - done)])
            plain = time.perf_counter() - start
            flags = [f"--{name}={_as_flag(value)}" for name, value in (settings | given).items()]
            memory = measured("monitor", *flags)["megabytes"]
            print(
                f"{count:,} new images: {ours:.1f} s, {ours / plain:.2f} times the forward passes; {memory:,.0f} MB",
                flush=True,
            )


if __name__ == "__main__":
    if DATA is None:
        sys.exit("This needs the published ResNet-20 and CIFAR-10. Name their folder in FAULTLENS_TEST_DATA.")
    wanted = sys.argv[1:] or ("drift", "adapt", "cost")
    torch.manual_seed(0)
    subjects = {"LeNet-5": subject(2 * IMAGES), "ResNet-20": resnet(2 * IMAGES)}
    if "others" in wanted:
        subjects = {
            "LeNet-1": subject(2 * IMAGES, model="lenet1"),
            "the shipped ResNet-20": subject(2 * IMAGES, model="resnet20@cifar10", data=str(DATA / "cifar10-20k.npz")),
        }
    digits = subject(300, data="mnist-mini").x
    for (name, found), other in zip(subjects.items(), ("photographs", "clothes"), strict=True):
        trial = Trial(found)
        if "drift" in wanted:
            drift(name, trial, {"digits": digits, other: next(one.x for one in subjects.values() if one is not found)})
        if "adapt" in wanted:
            for labels in (0, LABELS) if name == "ResNet-20" else (LABELS,):
                adapt(name, trial, labels)
    if "cost" in wanted:
        cost(subjects["ResNet-20"])
