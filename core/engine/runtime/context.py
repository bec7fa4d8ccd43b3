"""How to run, never what to compute: device, randomness, time, progress and warnings."""

import hashlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol, Self, TypeVar

import pandas as pd
import torch
from torch import Tensor

from faultlens.core.base import Caveat
from faultlens.core.base.caveats import Measures, texts
from faultlens.core.base.errors import BudgetSpent, Cancelled
from faultlens.core.base.file_names import storable
from faultlens.core.engine.backends import Backend, backend_of
from faultlens.core.engine.classifier import Classifier
from faultlens.core.engine.noise import noise_of
from faultlens.core.engine.resources import RunResources
from faultlens.core.engine.samples import Samples
from faultlens.core.engine.transfers import random_on

T = TypeVar("T")

_SEED_BYTES = 7


class Workers(Protocol):
    """Other processes or machines, each with a copy of one model."""

    @property
    def model(self) -> Classifier: ...

    def map(
        self,
        work: Callable[[Classifier, Samples, "Context"], T],
        samples: Samples,
        ctx: "Context",
        *,
        step: int,
        most: int | None = None,
    ) -> Iterator[tuple[Tensor, T]]:
        """Do `work` on shards of the images, and yield each shard's places with its result, in their order.

        A shard has a multiple of `step` images, and at `most` so many. `work` and its result travel, so both must be
        picklable and on the CPU.
        """


@dataclass
class Journal:
    """What a run has to say while it works, and who listens. All contexts of a run share one."""

    on_progress: Callable[[float, str], None] = lambda fraction, stage: None
    on_table: Callable[[str, pd.DataFrame], None] = lambda name, table: None
    on_headline: Callable[[str, bool], None] = lambda words, is_settled: None
    on_finding: Callable[[str], None] = lambda sentence: None
    is_cancelled: Callable[[], bool] = lambda: False
    rows: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    conditions: dict[Caveat, bool | Tensor] = field(default_factory=dict)

    @property
    def caveats(self) -> list[Caveat]:
        return [caveat for caveat, holds in self.conditions.items() if holds]

    @property
    def warnings(self) -> list[str]:
        return texts(self.caveats)


@dataclass(frozen=True, kw_only=True)
class Context:
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    seed: int = 0
    batch_size: int = 256
    journal: Journal = field(default_factory=Journal)
    deadline: float | None = None  # on the clock of time.monotonic
    images: Sequence[str] = ()  # ids of the batch in hand
    resources: RunResources | None = None
    checkpoints: Path | None = None  # where training saves its state
    stage: str = ""
    span: tuple[float, float] = (0.0, 1.0)  # the part of the run's progress bar that this work fills
    measures: Measures | None = None  # those that this work gives, if its caveats bear on no other of the run's
    is_searching: bool = False  # so gradients only steer, and may be rough
    workers: Workers | None = None

    @property
    def backend(self) -> Backend:
        return backend_of(self.device)

    def workers_for(self, model: object) -> Workers | None:
        """Return the workers, if there are any and this is the model that they have."""
        return self.workers if self.workers and self.workers.model is model else None

    def child(self, *key: str | int) -> Self:
        """Return a context with its own random streams."""
        return replace(self, seed=self.derive(*key))

    def for_images(self, ids: Sequence[str]) -> Self:
        return replace(self, images=ids)

    def phase(self, start: float, end: float, stage: str | None = None) -> Self:
        """Return the context for the work from `start` to `end`, as shares of this context's work."""
        low, high = self.span
        return replace(self, span=(low + start * (high - low), low + end * (high - low)), stage=stage or self.stage)

    def without_progress(self) -> Self:
        """Return a context for a side task, which leaves the progress bar alone."""
        return replace(self, journal=replace(self.journal, on_progress=lambda fraction, stage: None))

    def without_tables(self) -> Self:
        """Return a context for a step of a study, whose own tables are not the run's."""
        return replace(self, journal=replace(self.journal, on_table=lambda name, table: None, rows={}))

    def within(self, seconds: float | None) -> Self:
        """Return a context whose time budget starts now. None lifts any budget."""
        return replace(self, deadline=None if seconds is None else time.monotonic() + seconds)

    def with_share_of_time(self, share: float) -> Self:
        """Return a context that has this share of the time that is left."""
        left = self.seconds_left
        return self if left is None else self.within(share * left)

    @property
    def seconds_left(self) -> float | None:
        return None if self.deadline is None else self.deadline - time.monotonic()

    @property
    def is_out_of_time(self) -> bool:
        return self.deadline is not None and time.monotonic() > self.deadline

    def derive(self, *key: str | int) -> int:
        """Return the seed of the stream for `key`. The key counts by its repr, so give plain texts and numbers."""
        text = repr((self.seed, key))
        return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=_SEED_BYTES).digest())

    def rng(self, *key: str | int) -> torch.Generator:
        """Return the stream for `key`. It lives on the CPU, so a seed means the same on every device."""
        return torch.Generator().manual_seed(self.derive(*key))

    def noise(self, draw: Callable[..., Tensor], shape: Sequence[int], *key: str | int) -> Tensor:
        """Return `draw` (torch.rand or torch.randn) of `shape` [N, ...], on the device.

        Where the batch's images are known, each has its own stream, so that batch size, order and device change
        nothing. Otherwise, as in training, an accelerator makes large draws itself.
        """
        if not self.images:
            return random_on(self.device, draw, shape, self.rng(*key))
        return noise_of(self.images, draw, shape[1:], self.derive(*key), self.device)

    def check(self) -> None:
        """Raise if the work should stop. Every long loop calls this."""
        if self.journal.is_cancelled():
            raise Cancelled
        if self.is_out_of_time:
            raise BudgetSpent

    def progress(self, done: float, total: float) -> None:
        low, high = self.span
        share = min(done / total, 1.0) if total else 1.0
        self.journal.on_progress(low + (high - low) * share, self.stage)

    def announce(self, headline: str, *, is_settled: bool = False) -> None:
        """Show whoever waits the result as it stands. Once it `is_settled`, the rest of the run only explains it."""
        self.journal.on_headline(headline, is_settled)

    def warn(self, caveat: Caveat, when: bool | Tensor = True) -> None:
        """Add a caveat to the result. A tensor as `when` is read only at the end, so the device never waits."""
        if self.measures is not None:
            caveat = caveat.narrowed_to(self.measures)
        caveat = replace(caveat, text=storable(caveat.text))
        self.journal.conditions[caveat] = when | self.journal.conditions.get(caveat, False)

    def record(self, table: str, *rows: dict[str, Any], anew: bool = False) -> None:
        """Add rows to one of the run's tables, or with `anew` replace them, where a page can see them at once."""
        earlier = [] if anew else self.journal.rows.get(table, [])
        self.journal.rows[table] = [*earlier, *rows]
        if self.journal.rows[table]:
            self.journal.on_table(table, pd.DataFrame(self.journal.rows[table]))
