"""Cases in memory, as one task hands them to another."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from faultlens.core.base import UserError
from faultlens.core.engine import Context, Samples
from faultlens.core.engine.kinds.selector import Selector
from faultlens.core.engine.samples import InMemory
from faultlens.core.evaluation.picking import count_for, pick
from faultlens.core.store.cases import CaseSet
from faultlens.core.studies.experiments.framework.task import Tensors

_SCORES = ("fol", "zol", "deepgini", "lsa", "dsa")


@dataclass(frozen=True)
class ImageSet:
    """8-bit images and their labels. The names of the tensors are stored, so they never change."""

    images: Tensor
    labels: Tensor

    @classmethod
    def from_tensors(cls, tensors: Tensors) -> Self:
        return cls(tensors["images"], tensors["labels"])

    def tensors(self) -> Tensors:
        return {"images": self.images, "labels": self.labels}

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Any) -> Self:
        return self.from_tensors({name: values[rows] for name, values in self.tensors().items()})

    def samples(self) -> Samples:
        return Samples.of(InMemory(self.images), self.labels, "case")


@dataclass(frozen=True)
class Pool(ImageSet):
    """Failures, each with the image that it was made from."""

    seeds: Tensor
    seed_numbers: Tensor  # from zero, and the same for all the cases of one seed
    scores: Tensors

    @classmethod
    def from_cases(cls, cases: CaseSet, table: pd.DataFrame) -> Self:
        """Read the cases in the order of their ids. `table` is theirs, with any scores added."""
        rows = np.argsort(table["case"].to_numpy(dtype=str), kind="stable")
        scores = [name for name in _SCORES if name in table or table.empty]
        ordered = table.reindex(columns=["label", "seed", *scores]).iloc[rows]
        seed_numbers, _ = pd.factorize(ordered["seed"])
        return cls(
            images=torch.from_numpy(cases.images(rows)),
            labels=torch.tensor(ordered["label"].to_numpy(dtype=np.int64)),
            seeds=torch.from_numpy(cases.seeds(rows)),
            seed_numbers=torch.tensor(seed_numbers),
            scores={name: torch.tensor(ordered[name].to_numpy(dtype=np.float32)) for name in scores},
        )

    @classmethod
    def from_tensors(cls, tensors: Tensors) -> Self:
        return cls(
            images=tensors["images"],
            labels=tensors["labels"],
            seeds=tensors["seeds"],
            seed_numbers=tensors["seed"],
            scores={name: tensors[name] for name in _SCORES if name in tensors},
        )

    def tensors(self) -> Tensors:
        return {**super().tensors(), "seeds": self.seeds, "seed": self.seed_numbers, **self.scores}

    def seed_samples(self) -> Samples:
        return ImageSet(self.seeds, self.labels).samples()

    def score_table(self) -> pd.DataFrame:
        names = [f"{row:09d}" for row in range(len(self))]
        return pd.DataFrame({"case": names, **{name: values.numpy() for name, values in self.scores.items()}})

    def picked(self, selector: Selector, fraction: float, ctx: Context) -> Samples:
        if not len(self):
            raise UserError("No failure was found to pick from. Try a larger --eps.")
        rows = pick(selector, self.score_table(), count_for(fraction, len(self)), ctx)
        return self.take(rows).samples()
