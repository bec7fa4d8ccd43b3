"""A data set: its splits, and what its labels mean."""

from dataclasses import dataclass

import torch

from faultlens.core.base.errors import UserError
from faultlens.core.engine.samples import Samples


@dataclass(frozen=True, kw_only=True)
class Data:
    name: str
    test: Samples
    train: Samples | None = None
    classes: tuple[str, ...]
    fingerprint: str  # changes when the images or labels do
    family: str | None = None  # set for the named data sets
    skipped: tuple[str, ...] = ()  # files that could not be read, each with its cause

    @property
    def shape(self) -> tuple[int, ...]:
        return self.test.shape

    def for_training(self, rng: torch.Generator) -> tuple[Samples, Samples]:
        """Return training and test images. Data without splits holds out a fifth."""
        if self.train is not None:
            return self.train, self.test
        if len(self.test) < 5:
            raise UserError(f"{self.name} has {len(self.test)} images: too few to train on and hold out a fifth.")
        test, train = self.test.split(len(self.test) // 5, rng)
        return train, test
