"""The metrics of an attack and of a model, as rows for a run's tables."""

import math
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from faultlens.core.base import rate
from faultlens.core.engine import Classifier, Context, Generator, Samples, Threat
from faultlens.core.engine.inspection import cost
from faultlens.core.engine.judge.outcome import Outcome
from faultlens.core.engine.speed.tuning import tuned_copy
from faultlens.core.evaluation.cases import as_samples, collect
from faultlens.core.methods.metrics.attack import attack_metrics
from faultlens.core.methods.metrics.clever import DUAL, Clever
from faultlens.core.store.cases import CaseSet

_MAX_CASES = 1000
_CLEVER_AT_ONCE = 16
_CLEVER_RADII = {"l1": 30.0, "l2": 3.0, "linf": 0.1}


def measure_attack(
    model: Classifier, generator: Generator, samples: Samples, threat: Threat, ctx: Context, folder: Path, **about: Any
) -> tuple[Outcome, CaseSet, dict[str, Any]]:
    """Run `generator`, store its failures, and return its metrics too: means over the failures, or a sample of them."""
    outcome, cases = collect(model, generator, samples, threat, ctx, folder, **about)
    attacked = len(samples) - int(outcome.unfit.sum())
    wrong = int((~outcome.right & ~outcome.unfit).sum()) + outcome.success["count"]
    tested = attacked - outcome.untested
    metrics: dict[str, Any] = {"mr": rate(wrong, attacked), "cc": outcome.seconds / max(1, tested)}
    return outcome, cases, metrics | _case_means(model, cases, ctx.within(None))


def _case_means(model: Classifier, cases: CaseSet, ctx: Context) -> dict[str, Any]:
    if not len(cases):
        return {"averaged_over": 0}
    images = as_samples(cases)
    seeds = as_samples(cases, seeds=True)
    shuffled = sorted(range(len(cases)), key=lambda row: ctx.derive(images.ids[row]))
    rows = torch.tensor(shuffled[:_MAX_CASES])
    tuned = tuned_copy(model, seeds.first(ctx.device))
    parts = []
    for batch in images.batches(ctx.batch_size, ctx.device, rows):
        ctx.check()
        originals = seeds.load(batch.places, ctx.device).x
        found = attack_metrics(tuned, batch.x, originals, batch.y, cost.copies_for_free(tuned, batch.x, ctx))
        parts.append(pd.DataFrame({name: values.cpu().numpy() for name, values in found.items()}))
    means = pd.concat(parts).mean()
    finite = {str(name): float(mean) if math.isfinite(mean) else None for name, mean in means.items()}
    return {"averaged_over": len(rows), **finite}


def as_row(outcome: Outcome, metrics: dict[str, Any]) -> dict[str, Any]:
    """Flatten an attack's result: its success rate, and one number for each metric."""
    mr = metrics["mr"]
    return {**outcome.success, **metrics, "mr": mr["count"] / mr["total"] if mr["total"] else None}


def mean_clever(model: Classifier, right: Samples, eps: float, clever: Clever, ctx: Context) -> dict[str, Any]:
    """Return the mean score in each norm, over images that the model gets right. `eps` is the attack's L∞ budget."""
    radii = _CLEVER_RADII | {"linf": max(_CLEVER_RADII["linf"], eps)}
    tuned = tuned_copy(model, right.first(ctx.device))
    scores: dict[str, list[float]] = {norm: [] for norm in DUAL}
    fallbacks = 0
    for number, batch in enumerate(right.batches(_CLEVER_AT_ONCE, ctx.device)):
        for place, norm in enumerate(DUAL, start=1):
            found, fell_back = clever.scores(tuned, batch.x, norm, radii[norm], ctx.for_images(batch.ids))
            scores[norm] += found.tolist()
            fallbacks += fell_back
            ctx.progress(number * _CLEVER_AT_ONCE + len(found) * place / len(DUAL), len(right))
    fits = len(right) * len(DUAL) * min(clever.rivals, len(model.info.classes) - 1)
    means = {f"clever_{norm}": sum(found) / len(found) for norm, found in scores.items()}
    return {**means, "clever_images": len(right), "clever_fallbacks": rate(fallbacks, fits)}
