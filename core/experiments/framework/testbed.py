"""What the parts of a study work with. It holds everything, so that it can travel to another machine."""

import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from faultlens.core.attacks.pgd import PGD
from faultlens.core.base.errors import UserError
from faultlens.core.base.rates import Rate, share
from faultlens.core.coverage.meter import Meter
from faultlens.core.coverage.nc import NC
from faultlens.core.engine.balls import (
    LpBall,
)
from faultlens.core.engine.classifier import Classifier, clone
from faultlens.core.engine.data import Data
from faultlens.core.engine.judge import driver
from faultlens.core.engine.methods.kinds import Generator, Selector, TrainingData
from faultlens.core.engine.pixels import to_bytes, to_unit
from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.samples import InMemory, Samples
from faultlens.core.evaluation.cases import count_for, pick, scored_for
from faultlens.core.evaluation.measures import as_row, measure_attack
from faultlens.core.reports.text.figures import Figure
from faultlens.core.store.cases import CaseSet
from faultlens.core.training.retrain import Retrain

Row = dict[str, Any]
Pool = dict[str, Tensor]  # failures: images, seeds, labels, the number of each one's seed, and scores
_SCORES = ("fol", "zol", "deepgini", "lsa", "dsa")


@dataclass(frozen=True)
class Result:
    tables: dict[str, list[Row]] = field(default_factory=dict)
    tensors: dict[str, Tensor] = field(default_factory=dict)  # for the parts that need this one
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Part:
    key: str
    work: Callable[..., Result]  # (testbed, context, the tensors of each part in `needs`)
    passes: float  # its cost, as `Study.passes` counts it
    needs: tuple[str, ...] = ()


@dataclass(frozen=True)
class Testbed:
    data: Data
    models: dict[str, Classifier]  # the first is `--model`
    threat: LpBall

    @property
    def model(self) -> Classifier:
        return next(iter(self.models.values()))

    @property
    def train(self) -> Samples:
        assert self.data.train is not None
        return self.data.train

    @property
    def test(self) -> Samples:
        return self.data.test

    def on(self, device: torch.device) -> "Testbed":
        return replace(self, models={name: clone(model).to(device) for name, model in self.models.items()})

    def packed(self) -> "Testbed":
        """Return it with every image in memory, for a machine that does not share this one's disk."""
        train, test = (
            replace(one, source=InMemory(one.source.read(one.rows)), rows=torch.arange(len(one)))
            for one in (self.train, self.test)
        )
        return replace(self.on(torch.device("cpu")), data=replace(self.data, train=train, test=test))

    def attack(
        self,
        model: Classifier,
        generator: Generator,
        seeds: Samples,
        ctx: Context,
        selectors: tuple[Selector, ...] = (),
        threat: LpBall | None = None,
    ) -> tuple[Pool, Row]:
        """Return the failures, with the scores that `selectors` need, and the attack's metrics."""
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            bound = threat or generator.own_threat or self.threat
            outcome, cases, metrics = measure_attack(model, generator, seeds, bound, ctx, Path(folder))
            table = scored_for(selectors, lambda: model, cases, ctx.within(None)) if len(cases) else cases.table
            return as_pool(cases, table), as_row(outcome, metrics) | {"cases": len(cases)}

    def training(self, cases: Samples | None = None) -> TrainingData:
        return TrainingData(images=self.train, threat=self.threat, mirror_safe=self.data.mirror_safe, cases=cases)

    def retrain(self, model: Classifier, cases: Samples, epochs: int, ctx: Context, repeat: int = 0) -> Classifier:
        """Every arm of one repeat has the same random stream."""
        return Retrain(epochs=epochs).fit(model, self.training(cases), ctx.child("train", repeat)).model

    def accuracies(self, model: Classifier, ctx: Context, replay: Pool | None = None) -> dict[str, Rate]:
        fresh = driver.generate(model, PGD(early_stop=True), self.test, self.threat, ctx.child("fresh"))
        replayed = {} if replay is None else {"replayed": driver.accuracy(model, samples_of(replay), ctx)}
        return {"clean": fresh.clean, **replayed, "fresh": fresh.survived}


def as_pool(cases: CaseSet, table: pd.DataFrame) -> Pool:
    rows = np.argsort(table["case"].to_numpy(dtype=str), kind="stable")
    columns = table.reindex(
        columns=["label", "seed", *(name for name in _SCORES if name in table or table.empty)]
    ).iloc[rows]
    return {
        "images": torch.from_numpy(cases.images(rows)),
        "seeds": torch.from_numpy(cases.seeds(rows)),
        "labels": torch.tensor(columns.pop("label").to_numpy(dtype=np.int64)),
        "seed": torch.tensor(pd.factorize(columns.pop("seed"))[0]),
        **{str(name): torch.tensor(values.to_numpy(dtype=np.float32)) for name, values in columns.items()},
    }


def samples_of(pool: Pool, key: str = "images") -> Samples:
    return Samples.of(InMemory(pool[key]), pool["labels"], "case")


def rows_of(pool: Pool, rows: Any) -> Pool:
    return {name: values[rows] for name, values in pool.items()}


def scores_of(pool: Pool) -> pd.DataFrame:
    names = [f"{row:09d}" for row in range(len(pool["labels"]))]
    return pd.DataFrame({"case": names, **{name: pool[name].numpy() for name in _SCORES if name in pool}})


def picked(pool: Pool, selector: Selector, fraction: float, ctx: Context) -> Samples:
    if not (count := len(pool["labels"])):
        raise UserError("No failure was found to pick from. Try a larger --eps.")
    return samples_of(rows_of(pool, pick(selector, scores_of(pool), count_for(fraction, count), ctx)))


def mapped(samples: Samples, change: Callable[[Tensor, Tensor, Context], Tensor], ctx: Context) -> Samples:
    """Return every image changed once, whether or not the change fools anything."""
    batches = samples.batches(ctx.batch_size, ctx.device)
    parts = [to_bytes(change(batch.x, batch.y, ctx.child(batch.ids[0])).clamp(0, 1)).cpu() for batch in batches]
    return replace(samples, source=InMemory(torch.cat(parts)), rows=torch.arange(len(samples)))


def wakes_more_neurons(model: Classifier, images: Tensor, seeds: Tensor, ctx: Context) -> Tensor:
    """Say which 8-bit images pass CAGFuzz's coverage test against their seeds."""
    if not len(images):
        return torch.zeros(0, dtype=torch.bool)
    meter = Meter(model, [NC(mode="scale_first", threshold=0.1)], to_unit(images[:2]).to(ctx.device), ctx)
    after, before = (
        torch.cat([meter.read(to_unit(x).to(ctx.device))[1]["nc"].sum(1) for x in side.split(ctx.batch_size)])
        for side in (images, seeds)
    )
    return (after > before).cpu()


def points(figure: Figure, group: str, values: Mapping[str, Any], x: float = 0, repeat: int = 0) -> list[Row]:
    """Return rows of the table `results`, from rates or plain numbers."""
    where = {"figure": figure.key, "group": group, "x": float(x), "repeat": repeat}
    return [
        {
            **where,
            "measure": name,
            **({"value": share(cast(Rate, value)), **value} if isinstance(value, dict) else {"value": value}),
        }
        for name, value in values.items()
    ]
