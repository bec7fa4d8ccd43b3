"""What became of each image in an attack, judged in floating point: rounding first would shrink the budget."""

from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor

from faultlens.core.base import Rate, rate
from faultlens.core.engine.runtime.checkpoints import State

_MASKS = ("broken", "reached", "finished")
_NUMBERS = ("aimed", "stored", "lost_to_rounding", "seeds_done", "seconds")


def success_rate(broken: int, seeds: int, untested: int) -> Rate:
    """Return the broken among the seeds. A search that tested none has no rate, rather than one of zero."""
    return rate(broken, 0 if untested == seeds else seeds)


@dataclass
class Outcome:
    right: Tensor  # [N] bool: before the attack
    unfit: Tensor  # the method cannot take it, as when the target is its own class
    broken: Tensor  # right at first, and then made wrong
    reached: Tensor  # made the class that was aimed at
    finished: Tensor  # the generator did all that it meant to
    aimed: bool = False
    stored: int = 0
    lost_to_rounding: int = 0
    duplicates: int = 0
    seeds_done: int = 0
    seconds: float = 0.0
    pairs: set[tuple[int, int]] = field(default_factory=set)  # true and predicted class of the stored cases
    fuzzer_stats: dict[str, Any] = field(default_factory=dict)  # a fuzzer's last word on its mutants and coverage
    notes: dict[str, Any] = field(default_factory=dict)  # the generator's, by the seed's id; no checkpoint has them

    @classmethod
    def before_attack(cls, right: Tensor, unfit: Tensor) -> Self:
        return cls(
            right,
            unfit,
            broken=torch.zeros_like(right),
            reached=torch.zeros_like(right),
            finished=torch.zeros_like(right),
        )

    @property
    def clean(self) -> Rate:
        return rate(int(self.right.sum()), len(self.right))

    @property
    def seeds(self) -> Tensor:
        """The images to attack."""
        return self.right & ~self.unfit

    @property
    def success(self) -> Rate:
        return success_rate(int(self.broken.sum()), int(self.seeds.sum()), self.untested)

    @property
    def survivors(self) -> Tensor:
        return self.right & self.finished & ~self.broken

    @property
    def survived(self) -> Rate:
        return rate(int(self.survivors.sum()), len(self.right))

    @property
    def untested(self) -> int:
        return int((self.seeds & ~self.finished & ~self.broken).sum())

    def take_in(self, shard: "Outcome", places: Tensor) -> None:
        """Add what became of the seeds at `places`."""
        for name in _MASKS:
            getattr(self, name)[places] = getattr(shard, name)
        self.aimed |= shard.aimed
        self.stored += shard.stored
        self.lost_to_rounding += shard.lost_to_rounding
        self.seeds_done += len(places)
        self.pairs |= shard.pairs
        self.notes |= shard.notes

    def state(self) -> State:
        masks = {name: getattr(self, name) for name in _MASKS}
        numbers = {name: torch.tensor(getattr(self, name)) for name in _NUMBERS}
        return masks | numbers | {"pairs": torch.tensor(sorted(self.pairs))}

    def restore(self, state: State) -> None:
        for name in _MASKS:
            setattr(self, name, state[name])
        for name in _NUMBERS:
            setattr(self, name, state[name].item())
        self.pairs = {(label, predicted) for label, predicted in state["pairs"].tolist()}
