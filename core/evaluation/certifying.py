"""Both ends of robust accuracy: attacks lower the upper one, and proofs raise the lower."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from faultlens.core.base.presets import ADAPTIVE, QUICK
from faultlens.core.engine import Classifier, Context, Generator, LpBall, Samples, Threat
from faultlens.core.engine.judge import driver
from faultlens.core.engine.kinds.generators import Candidates
from faultlens.core.evaluation.band import Band
from faultlens.core.evaluation.worst_case import without_caveats, worst_case
from faultlens.core.methods.proofs.graph import Graph
from faultlens.core.methods.proofs.prover import Prover, is_too_large

USUAL_SECONDS = 60  # for slopes and branching, if no time is given
_ATTACK_SHARE = 0.25  # of the time that is left, for each search
# CROWN leaves these shares of all the time to the steps after it.
_FULL_ATTACK_SHARE = 0.15
_BAND_SHARE = 0.25
_MIN_BAND_SECONDS = 20  # if no time is given
_CONTROLS = 4  # broken images that CROWN is tried on too


class Contradiction(RuntimeError):
    """An image is both proved and broken. That is never the user's fault."""


@dataclass(frozen=True, kw_only=True)
class _Counterexamples(Generator):
    """Hands the driver what branching found."""

    name = "branching"
    images: dict[str, Tensor] = field(repr=False)  # by the seed's id

    def propose(self, model: Classifier, seeds: Samples, threat: Threat, ctx: Context) -> Iterator[Candidates]:
        for batch in seeds.batches(ctx.batch_size, ctx.device):
            yield Candidates(torch.stack([self.images[seed] for seed in batch.ids]).to(ctx.device), batch, self.name)


class Certification:
    """What has become of each image [N]. `right` says which the model has right, and `sink` takes the failures."""

    def __init__(
        self,
        model: Classifier,
        graph: Graph,
        samples: Samples,
        threat: LpBall,
        right: Tensor,
        sink: driver.FailureSink | None = None,
    ) -> None:
        self.prover = Prover(model, graph, samples, threat)
        self.right = right
        self.sink = sink
        self.band = Band(self.prover, right)
        self.broken = torch.zeros_like(right)
        self.searched = torch.zeros_like(right)  # by the full search, to its end
        self.ran_out_of_time = False
        self.steps: list[dict[str, object]] = []

    @property
    def proved(self) -> Tensor:
        return self.prover.proved

    @property
    def open(self) -> Tensor:
        return self.right & ~self.broken & ~self.proved

    def settle(self, ctx: Context, *, other_budgets: bool = False) -> None:
        """Work until no image is open, or the time of `ctx` is spent. With `other_budgets`, fill `band` on the way.

        Raises:
            Contradiction: An image is both proved and broken, at any budget.
        """
        started = time.monotonic()
        other_budgets = other_budgets and self.prover.threat.eps > 0 and bool(self.right.any())
        whole = ctx.seconds_left or 0
        for_attacks = _FULL_ATTACK_SHARE * whole
        for_band = _BAND_SHARE * whole if other_budgets else 0
        self._attack(QUICK, self.right, ctx.phase(0, 0.1, "Attacking"))
        self._note("quick attacks")
        # Bounds are tried on broken images too, where a fault in them would show.
        controls = self.broken & (self.broken.cumsum(0) <= _CONTROLS)
        self._prove("intervals", self.right, ctx.phase(0.1, 0.15, "Proving: intervals"))
        if not is_too_large(self.prover.graph):
            early = ctx if ctx.deadline is None else replace(ctx, deadline=ctx.deadline - for_attacks - for_band)
            self._prove("crown", self.open | controls, early.phase(0.15, 0.3, "Proving: linear bounds"))
            self.searched = self._attack(ADAPTIVE, self.open, ctx.phase(0.3, 0.4, "Attacking"), for_attacks)
            self._note("full attacks")
            if other_budgets:
                seconds = max(_MIN_BAND_SECONDS, time.monotonic() - started)
                if ctx.seconds_left is not None:
                    seconds = min(for_band, ctx.seconds_left)
                self._explore(ctx.within(seconds).phase(0.4, 0.5, "Trying other budgets"))
            if ctx.deadline is None:
                ctx = ctx.within(USUAL_SECONDS)
            self._prove("slopes", self.open, ctx.phase(0.5, 0.65, "Proving: optimised slopes"))
            self._prove("branching", self.open, ctx.phase(0.65, 1, "Proving: branching"))
        self.ran_out_of_time = ctx.seconds_left is not None and ctx.seconds_left <= 0

    def _attack(self, preset: str, among: Tensor, ctx: Context, least_seconds: float = 0) -> Tensor:
        """Search near these images, and say which were searched to the end."""
        prover = self.prover
        if not among.any():
            return among
        left = ctx.seconds_left
        seconds = None if left is None else min(left, max(least_seconds, left * _ATTACK_SHARE))
        own = without_caveats(ctx.child(preset).within(seconds))
        result = worst_case(prover.model, prover.samples, prover.threat, own, self.sink, among, preset=preset)
        self.broken |= result.broken
        return torch.zeros_like(among) if result.cut_short else among & ~result.untested

    def _prove(self, step: str, among: Tensor, ctx: Context) -> None:
        prover = self.prover
        prover.run(step, among, ctx)
        if found := prover.counterexamples:
            places = torch.tensor(sorted(found))
            generator = _Counterexamples(images={prover.samples.ids[place]: image for place, image in found.items()})
            seeds = prover.samples.take(places)
            untimed = ctx.without_progress().within(None)
            sink = self.sink and replace(self.sink, checkpoints=None)
            outcome = driver.generate(prover.model, generator, seeds, prover.threat, untimed, sink, known_right=True)
            self.broken[places[outcome.broken]] = True
        self._note(step)

    def _explore(self, ctx: Context) -> None:
        self.band.explore(ctx, self.sink)
        found = self.open & self.band.broken_at(self.prover.threat.eps)
        self.broken |= found
        self._check()
        if found.any():
            self._note("nearest failures")

    def _check(self) -> None:
        eps = self.prover.threat.eps
        self.band.add_proofs(self.proved, eps)
        self.band.add_failures(self.broken, eps)
        both = self.band.contradicted.nonzero()[:, 0]
        if len(both):
            image = self.prover.samples.ids[int(both[0])]
            raise Contradiction(f"Image {image} is both proved and broken, so no proof of this run can be trusted.")

    def _note(self, step: str) -> None:
        self._check()
        counts = {"proved": self.proved, "open": self.open, "broken": self.broken, "wrong": ~self.right}
        self.steps.append({"step": step} | {status: int(mask.sum()) for status, mask in counts.items()})
