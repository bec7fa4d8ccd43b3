"""Signs of a preprocessing or label-map mismatch. Every study looks for the cheap ones, and `check` for all."""

import math
from typing import NamedTuple

import pandas as pd
import torch

from faultlens.core.base import Caveat, Code, Rate, share
from faultlens.core.engine import Classifier, Context, Samples
from faultlens.core.engine.inspection import sanity
from faultlens.core.engine.judge import driver
from faultlens.core.engine.samples import InMemory, few_enough, is_small
from faultlens.core.evaluation.mismatches import try_label_orders, try_normalisations
from faultlens.core.results.rare_classes import rare_classes

# Below these accuracies, other normalisations and label orders are tried.
_SUSPECT_IF_THOROUGH = 0.99
_SUSPECT_ON_THUMBNAILS = 0.9
_SUSPECT_ON_PHOTOGRAPHS = 0.7
# They are tried on a sample of about so many pixel values, within these numbers of images.
_SAMPLED_VALUES = 1 << 19
_THOROUGH_VALUES = 3 * _SAMPLED_VALUES
_MIN_SAMPLED = 32
_MAX_SAMPLED = 1000


class Probed(NamedTuple):
    has_mismatch: bool  # another normalisation or order of labels does clearly better
    gradients: bool  # gradient attacks apply


def probe(model: Classifier, samples: Samples, clean: Rate, ctx: Context, *, thorough: bool = False) -> Probed:
    """Warn of what would make the figures mislead."""
    has_mismatch = probe_mismatch(model, samples, clean, ctx, thorough=thorough)
    usable = sanity.has_gradients(model, samples, ctx)
    ctx.warn(sanity.NO_GRADIENTS, when=not usable)
    return Probed(has_mismatch, usable)


def probe_mismatch(model: Classifier, samples: Samples, clean: Rate, ctx: Context, *, thorough: bool = False) -> bool:
    """Warn of a wrong normalisation or order of labels, and say whether there is one."""
    ctx = ctx.without_progress().within(None)
    has_rare = bool(rare_classes(samples.labels.numpy()))
    if has_rare:  # the plain accuracy would favour whatever makes the model say the common class
        samples = balanced_sample(samples, ctx)
        clean = driver.accuracy(model, samples, ctx)
    if (share(clean) or 0.0) >= _suspect_below(samples, thorough):
        return False
    few = _sample(samples, ctx, thorough)
    by_ranking = has_rare or model.rule.threshold is not None
    explained = model.capabilities.float_input and try_normalisations(model, few, ctx, thorough, by_ranking)
    explained = explained or try_label_orders(model, few, ctx)
    which = "images of a class-balanced sample" if has_rare else "clean images"
    ctx.warn(
        Caveat(
            Code.NEAR_CHANCE,
            f"The model gets only {clean['count']:,} of {clean['total']:,} {which} right, which is near chance. "
            "The likely causes are its preprocessing (--mean, --std, --bgr), the class order, its weights, or "
            f"training on another size than {samples.shape[1]}x{samples.shape[2]} (--resize, --crop).",
        ),
        when=not explained and sanity.near_chance(clean, samples),
    )
    return explained


def balanced_sample(samples: Samples, ctx: Context) -> Samples:
    """Return about equally many images of each class, so that their accuracy is the balanced accuracy."""
    counts = samples.labels.unique(return_counts=True)[1]
    each = min(int(counts.sort().values[:-1].max()), max(1, _MAX_SAMPLED // len(counts)))
    order = torch.randperm(len(samples), generator=ctx.rng("balanced"))
    rank = pd.Series(order.numpy()).groupby(samples.labels[order].numpy()).cumcount().to_numpy()
    return samples.take(order[torch.tensor(rank < each)].sort().values)


def _suspect_below(samples: Samples, thorough: bool) -> float:
    if thorough:
        return _SUSPECT_IF_THOROUGH
    return _SUSPECT_ON_THUMBNAILS if is_small(samples.shape) else _SUSPECT_ON_PHOTOGRAPHS


def _sample(samples: Samples, ctx: Context, thorough: bool) -> Samples:
    """Return a few of the images, read once into memory."""
    values = _THOROUGH_VALUES if thorough else _SAMPLED_VALUES
    affordable = min(_MAX_SAMPLED, values // math.prod(samples.shape))
    count = max(few_enough(_MIN_SAMPLED, samples.shape), affordable)
    chosen, _ = samples.split(count, ctx.rng("probe"))
    return Samples.of(InMemory(chosen.source.read(chosen.rows)), chosen.labels, "probe")
