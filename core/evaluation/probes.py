"""Signs of a model that is wired wrongly. Every study looks for the cheap ones, and `check` for all."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from faultlens.core.base.numbers import eps_text
from faultlens.core.base.rates import Rate, rate, share
from faultlens.core.engine.classifier import Classifier
from faultlens.core.engine.inspection import sanity
from faultlens.core.engine.judge import driver
from faultlens.core.engine.preprocessing import Preprocessing
from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.samples import InMemory, Samples, few_enough, is_small

_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_USUAL: dict[int, list[tuple[tuple[float, ...], tuple[float, ...]]]] = {
    1: [((0.1307,), (0.3081,)), ((0.286,), (0.353,))],
    3: [_IMAGENET, ((0.4914, 0.4822, 0.4465), (0.247, 0.243, 0.261))],
}
_CAFFE = Preprocessing(mean=(0.408, 0.458, 0.485), std=(1 / 255,), bgr=True)
_MOST_VALUES_COMPARED = 1 << 28


class Probed(NamedTuple):
    wrongly_wired: bool  # another normalisation or order of labels does clearly better
    gradients: bool  # gradient attacks apply


def probe(model: Classifier, samples: Samples, clean: Rate, ctx: Context, *, thorough: bool = False) -> Probed:
    """Warn of what would make the figures mislead."""
    wrongly_wired = probe_wiring(model, samples, clean, ctx, thorough=thorough)
    usable = sanity.has_gradients(model, samples, ctx)
    ctx.warn(sanity.NO_GRADIENTS, when=not usable)
    return Probed(wrongly_wired, usable)


def probe_wiring(model: Classifier, samples: Samples, clean: Rate, ctx: Context, *, thorough: bool = False) -> bool:
    """Warn of a wrong normalisation or order of labels, and say whether there is one."""
    ctx, explained = ctx.quiet().within(None), False
    if (share(clean) or 0.0) < (0.99 if thorough else 0.9 if is_small(samples.shape) else 0.7):
        explained = any(tried(model, samples, ctx, thorough) for tried in (_try_normalisations, _try_label_orders))
        ctx.warn(
            f"The model gets only {clean['count']:,} of {clean['total']:,} clean images right, which is near chance. "
            "The likely causes are its preprocessing (--mean, --std, --bgr, --resize), the class order, or its "
            "weights.",
            when=not explained and sanity.near_chance(clean, samples),
        )
    return explained


def warn_of_overlap(train: Samples, test: Samples, ctx: Context) -> None:
    most = _MOST_VALUES_COMPARED // math.prod(train.shape)
    seen = set(train.split(most, ctx.rng("overlap"))[0].digests())
    shared = [name for name, digest in zip(test.ids, test.digests(), strict=True) if digest in seen]
    if shared:
        ctx.warn(
            f"{'At least ' if most < len(train) else ''}{len(shared):,} of the {len(test):,} test images are also in "
            f"the training set, such as {shared[0]}. They flatter accuracy and any gain from training: remove them."
        )


def _sample(samples: Samples, ctx: Context, thorough: bool) -> Samples:
    count = max(
        few_enough(32, samples.shape), min(1000, (3 << 19 if thorough else 1 << 19) // math.prod(samples.shape))
    )
    chosen = samples.split(count, ctx.rng("probe"))[0]
    return Samples.of(InMemory(chosen.source.read(chosen.rows)), chosen.labels, "probe")


def _try_normalisations(model: Classifier, samples: Samples, ctx: Context, thorough: bool) -> bool:
    few, own, channels = _sample(samples, ctx, thorough), model.info.preprocessing, samples.shape[0]
    pairs = [(None, None), *_USUAL.get(channels, []), ((0.5,), (0.5,)), (None, (1 / 255,))]
    tries = [Preprocessing(mean=mean, std=std) for mean, std in pairs]
    tries += [_CAFFE, Preprocessing(mean=own.mean, std=own.std, bgr=not own.bgr)] if channels == 3 else []
    right = driver.predict(model, few, ctx) == few.labels
    if int((~right).sum()) < 7:  # too few for any gain to be beyond chance
        return False
    found = {steps: driver.predict(_with(model, steps), few, ctx) == few.labels for steps in tries}
    nearly_best = 0.95 * max(int(right_then.sum()) for right_then in found.values())
    best = next(steps for steps in tries if int(found[steps].sum()) >= nearly_best)  # the plainest of those
    gained, lost = int((found[best] & ~right).sum()), int((right & ~found[best]).sum())
    if gained - lost <= 2.6 * math.sqrt(gained + lost) or sanity.near_chance(
        rate(int(found[best].sum()), len(few)), few
    ):
        return False
    figures = f"{int(found[best].sum())} of {len(few)} sampled images are right, against {int(right.sum())} now"
    if thorough:  # for the Set-up page to offer
        ctx.record("normalisation", {"mean": _numbers(best.mean), "std": _numbers(best.std), "bgr": best.bgr})
    if best == Preprocessing():
        ctx.warn(f"The normalisation looks doubled or wrong: without --mean, --std and --bgr, {figures}.")
    else:
        fault = "wrong" if own.mean or own.std else "forgotten"
        ctx.warn(f"The normalisation looks {fault}: with {_flags(best)}, {figures}.")
    return True


def _try_label_orders(model: Classifier, samples: Samples, ctx: Context, thorough: bool) -> bool:
    """Look for a renumbering of the labels, found on half of the images, that helps on the other half."""
    from scipy.optimize import linear_sum_assignment

    few, names = _sample(samples, ctx, thorough), model.info.classes
    labels, answers = few.labels.numpy(), driver.predict(model, few, ctx).clamp_min(0).numpy()
    used, compact = np.unique(np.concatenate([labels, answers]), return_inverse=True)
    fitting = np.argsort(labels, kind="stable")[::2]
    judging = np.setdiff1d(np.arange(len(few)), fitting)
    confusion = np.zeros((len(used), len(used)))
    np.add.at(confusion, (compact[fitting], compact[len(few) + fitting]), 1)
    moved = dict(zip(used.tolist(), used[linear_sum_assignment(confusion, maximize=True)[1]].tolist(), strict=True))
    better = sum(moved[label] == answer for label, answer in zip(labels[judging], answers[judging], strict=True))
    now = int((labels == answers)[judging].sum())
    if better - now < max(5, 0.15 * len(judging)) or better < len(judging) / 2:
        return False
    swaps = [
        f"label {label} is its class {to} ({names[to]})"
        for label, to in moved.items()
        if label != to and label in labels
    ]
    ctx.warn(
        f"The labels look permuted: if {', '.join(swaps[:4])}{', and so on' if len(swaps) > 4 else ''}, the model gets "
        f"{better} of {len(judging)} sampled images right, against {now} now. Give the model's own order as --classes."
    )
    return True


def _with(model: Classifier, steps: Preprocessing) -> Classifier:
    return Classifier(model.network, replace(model.info, preprocessing=steps)).to(model.device)


def _numbers(values: tuple[float, ...] | None) -> str:
    return ",".join(map(eps_text, values or ()))


def _flags(steps: Preprocessing) -> str:
    values = {"mean": steps.mean, "std": steps.std}
    flags = [f"--{name} {_numbers(numbers)}" for name, numbers in values.items() if numbers]
    return " ".join(flags + ["--bgr"] * steps.bgr)
