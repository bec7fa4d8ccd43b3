"""Both ends of robust accuracy: attacks lower the upper one, and proofs raise the lower."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from faultlens.core.base.presets import ADAPTIVE, QUICK
from faultlens.core.engine.balls import LpBall
from faultlens.core.engine.classifier import Classifier
from faultlens.core.engine.judge import driver
from faultlens.core.engine.methods.kinds import Candidates, Generator
from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.samples import Samples
from faultlens.core.engine.threat import Threat
from faultlens.core.evaluation.worst_case import worst_case
from faultlens.core.proofs.graph import Graph
from faultlens.core.proofs.prover import Prover, is_too_large

USUAL_SECONDS = 60  # for slopes and branching, if no time is given
_ATTACK_SHARE = 0.25  # of the time that is left, for each search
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

    def settle(self, ctx: Context) -> None:
        """Work until no image is open, or the time of `ctx` is spent.

        Raises:
            Contradiction: An image is both proved and broken.
        """
        self._attack(QUICK, self.right, ctx.phase(0, 0.1, "Attacking"))
        self._note("quick attacks")
        # Bounds are tried on broken images too, where a fault in them would show.
        controls = self.broken & (self.broken.cumsum(0) <= _CONTROLS)
        self._prove("intervals", self.right, ctx.phase(0.1, 0.15, "Proving: intervals"))
        if not is_too_large(self.prover.graph):
            self._prove("crown", self.open | controls, ctx.phase(0.15, 0.3, "Proving: linear bounds"))
            self.searched = self._attack(ADAPTIVE, self.open, ctx.phase(0.3, 0.5, "Attacking"))
            self._note("full attacks")
            if ctx.deadline is None:
                ctx = ctx.within(USUAL_SECONDS)
            self._prove("slopes", self.open, ctx.phase(0.5, 0.65, "Proving: optimised slopes"))
            self._prove("branching", self.open, ctx.phase(0.65, 1, "Proving: branching"))
        self.ran_out_of_time = ctx.seconds_left is not None and ctx.seconds_left <= 0

    def _attack(self, preset: str, among: Tensor, ctx: Context) -> Tensor:
        """Search near these images, and say which were searched to the end."""
        prover = self.prover
        if not among.any():
            return among
        left = ctx.seconds_left
        own = ctx.child(preset).within(None if left is None else left * _ATTACK_SHARE)
        # Its warnings are about a figure that rests on attacks alone.
        own = replace(own, journal=replace(own.journal, conditions={}))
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
            untimed = ctx.quiet().within(None)
            sink = self.sink and replace(self.sink, checkpoints=None)
            outcome = driver.generate(prover.model, generator, seeds, prover.threat, untimed, sink, known_right=True)
            self.broken[places[outcome.broken]] = True
        self._note(step)

    def _note(self, step: str) -> None:
        both = (self.proved & self.broken).nonzero()[:, 0]
        if len(both):
            image = self.prover.samples.ids[int(both[0])]
            raise Contradiction(f"Image {image} is both proved and broken, so no proof of this run can be trusted.")
        counts = {"proved": self.proved, "open": self.open, "broken": self.broken, "wrong": ~self.right}
        self.steps.append({"step": step} | {status: int(mask.sum()) for status, mask in counts.items()})
