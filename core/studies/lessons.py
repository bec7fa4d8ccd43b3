"""The small experiments behind the Playground's lessons."""

from dataclasses import replace
from typing import Any

import torch

from faultlens.core.attacks.noise import Noise
from faultlens.core.attacks.pgd import PGD
from faultlens.core.base.rates import Rate
from faultlens.core.coverage.meter import Meter
from faultlens.core.coverage.nc import NC
from faultlens.core.coverage.top import TKNC
from faultlens.core.engine import cost, driver
from faultlens.core.engine.context import Context
from faultlens.core.engine.samples import InMemory, Samples
from faultlens.core.studies.inputs import Inputs

_ATTACK = PGD(steps=20, early_stop=True)


def attack_against_noise(inputs: Inputs, ctx: Context) -> dict[str, Rate]:
    few = _few(inputs, ctx)
    return {one.name: driver.generate(inputs.model, one, few, inputs.threat, ctx).success for one in (Noise(), _ATTACK)}


def coverage_against_robustness(inputs: Inputs, ctx: Context) -> dict[str, Any]:
    few = _few(inputs, ctx)
    meter = Meter(inputs.model, [NC(), TKNC()], few.first(ctx.device), ctx)
    static = replace(
        few, source=InMemory(torch.rand(len(few), *few.shape, generator=ctx.rng("static"))), rows=torch.arange(len(few))
    )
    sets = {"a tenth": few.split(max(1, len(few) // 10), ctx.rng("tenth"))[0], "all": few, "static": static}
    return {
        "images": {name: len(images) for name, images in sets.items()},
        "coverage": {name: meter.cover(images, ctx) for name, images in sets.items()},
        "fresh": driver.generate(inputs.model, _ATTACK, few, inputs.threat, ctx).survived,
    }


def _few(inputs: Inputs, ctx: Context) -> Samples:
    size = cost.operations(inputs.model, inputs.data.test.first(ctx.device))
    few = inputs.data.test.split(200 if size < cost.SMALL else 40 if size < cost.MEDIUM else 5, ctx.rng("lesson"))[0]
    return few if inputs.data.labelled else replace(few, labels=driver.predict(inputs.model, few, ctx))
