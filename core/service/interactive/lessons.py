"""The small experiments behind the Playground's lessons."""

from dataclasses import replace
from typing import Any

import torch

from faultlens.core.base import Rate
from faultlens.core.engine import Context, Samples
from faultlens.core.engine.inspection import cost
from faultlens.core.engine.judge import driver
from faultlens.core.engine.pixels import to_bytes
from faultlens.core.engine.samples import InMemory
from faultlens.core.methods.attacks.noise import Noise
from faultlens.core.methods.attacks.pgd import PGD
from faultlens.core.methods.coverage.meter import Meter
from faultlens.core.methods.coverage.nc import NC
from faultlens.core.studies.runner.subject import ModelSubject

_ATTACK = PGD(steps=20, early_stop=True)
_IMAGES_FOR_SMALL_MODEL = 200
_IMAGES_FOR_MEDIUM_MODEL = 40
_IMAGES_FOR_LARGE_MODEL = 5


def attack_against_noise(subject: ModelSubject, ctx: Context) -> dict[str, Rate]:
    few = few_images(subject, ctx)
    return {
        one.name: driver.generate(subject.model, one, few, subject.threat, ctx).success for one in (Noise(), _ATTACK)
    }


def coverage_against_robustness(subject: ModelSubject, ctx: Context) -> dict[str, Any]:
    few = few_images(subject, ctx)
    meter = Meter(subject.model, [NC()], few.first(ctx.device), ctx)
    tenth, _ = few.split(max(1, len(few) // 10), ctx.rng())
    noise = torch.rand(len(few), *few.shape, generator=ctx.rng("static"))
    static = Samples.of(InMemory(noise), few.labels, "static")
    return {
        "images": (len(tenth), len(few)),
        "shown": {
            name: to_bytes(some.first(ctx.device)).cpu().numpy() for name, some in (("real", tenth), ("static", static))
        },
        "coverage": [meter.cover(images, ctx)["nc"] for images in (tenth, tenth + static, few)],
        "fresh": driver.generate(subject.model, _ATTACK, few, subject.threat, ctx).survived,
    }


def few_images(subject: ModelSubject, ctx: Context) -> Samples:
    size = cost.operations(subject.model, subject.data.test.first(ctx.device))
    if size < cost.SMALL:
        count = _IMAGES_FOR_SMALL_MODEL
    elif size < cost.MEDIUM:
        count = _IMAGES_FOR_MEDIUM_MODEL
    else:
        count = _IMAGES_FOR_LARGE_MODEL
    few, _ = subject.data.test.split(count, ctx.rng("lesson"))
    return few if subject.data.labelled else replace(few, labels=driver.predict(subject.model, few, ctx))
