"""One case from each seed, whether or not the model gets it wrong: CAGFuzz's generated set."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from faultlens.core.engine import Attack, Context, LpBall, Samples
from faultlens.core.engine.pixels import per_image, to_bytes, to_unit
from faultlens.core.engine.samples import InMemory
from faultlens.core.methods.fuzzers.fuzzer import Fuzzer
from faultlens.core.studies.experiments.framework.pool import ImageSet
from faultlens.core.studies.experiments.framework.task import Tensors
from faultlens.core.studies.experiments.framework.testbed import Testbed

_HALVINGS = 24
_LARGEST_SCALE = 255  # which takes a change of one grey level across the whole range
_NEAR_ENOUGH = 0.99  # of the length


@dataclass(frozen=True)
class GeneratedSet(ImageSet):
    seeds: Tensor

    @classmethod
    def made_by(cls, generator: Attack | Fuzzer, seeds: Samples, testbed: Testbed, ctx: Context) -> Self:
        """`seeds` are images that the model gets right. One whose mutants the fuzzer itself rejects gives no case."""
        threat = generator.threat_for(seeds.shape, testbed.threat)
        assert isinstance(threat, LpBall)
        propose = generator.one_each if isinstance(generator, Fuzzer) else generator.propose
        images = [torch.empty(0, *seeds.shape, dtype=torch.uint8)]
        originals = images.copy()
        labels = [seeds.labels[:0]]
        for candidates in propose(testbed.model, seeds, threat, ctx) if len(seeds) else ():
            batch = candidates.seeds
            images.append(to_bytes(threat.quantize(candidates.images.detach(), batch.x)).cpu())
            originals.append(to_bytes(batch.x).cpu())
            labels.append(batch.y.cpu())
            ctx.progress(int(batch.places[-1]) + 1, len(seeds))
        return cls(torch.cat(images), torch.cat(labels), torch.cat(originals))

    @classmethod
    def from_tensors(cls, tensors: Tensors) -> Self:
        return cls(tensors["images"], tensors["labels"], tensors["seeds"])

    def tensors(self) -> Tensors:
        return {**super().tensors(), "seeds": self.seeds}

    def lengths(self) -> Tensor:
        """Return each change's length in L2 [N]."""
        return _lengths(to_unit(self.images) - to_unit(self.seeds))

    def scaled_to(self, length: float, ctx: Context) -> Samples:
        """Return the cases with every change shrunk or stretched until, after clipping, it is this long in L2.

        They are not rounded, which would change the length. A change that cannot grow so long is left out.
        """
        scaled = []
        reached = []
        for images, seeds in zip(self.images.split(ctx.batch_size), self.seeds.split(ctx.batch_size), strict=True):
            ctx.check()
            x = to_unit(seeds)
            scaled.append(_scaled(x, to_unit(images) - x, length))
            reached.append(_lengths(scaled[-1] - x) >= _NEAR_ENOUGH * length)
        return Samples.of(InMemory(torch.cat(scaled)), self.labels, "case").take(torch.cat(reached))


def _scaled(x: Tensor, change: Tensor, length: float) -> Tensor:
    short = torch.zeros(len(x))
    long = torch.full_like(short, _LARGEST_SCALE)
    for _ in range(_HALVINGS):
        middle = (short + long) / 2
        fits = _lengths((x + per_image(middle) * change).clamp(0, 1) - x) <= length
        short = torch.where(fits, middle, short)
        long = torch.where(fits, long, middle)
    return (x + per_image(short) * change).clamp(0, 1)


def _lengths(changes: Tensor) -> Tensor:
    lengths: Tensor = changes.flatten(1).norm(dim=1)
    return lengths
