"""Looks for another normalisation, or another order of labels, under which a model does clearly better."""

import math
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from faultlens.core.base import Caveat, Code, rate
from faultlens.core.base.numbers import eps_text
from faultlens.core.engine import Classifier, Context, Samples
from faultlens.core.engine.inspection import sanity
from faultlens.core.engine.judge import driver
from faultlens.core.engine.losses import log_odds
from faultlens.core.engine.preprocessing import Preprocessing

NOT_AS_USED = "With such a mismatch, no figure is that of the model as it is used."

_MNIST = Preprocessing(mean=(0.1307,), std=(0.3081,))
_FASHION_MNIST = Preprocessing(mean=(0.286,), std=(0.353,))
_IMAGENET = Preprocessing(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
_CIFAR10 = Preprocessing(mean=(0.4914, 0.4822, 0.4465), std=(0.247, 0.243, 0.261))
_CENTRED = Preprocessing(mean=(0.5,), std=(0.5,))
_BYTES = Preprocessing(std=(1 / 255,))
_CAFFE = Preprocessing(mean=(0.408, 0.458, 0.485), std=(1 / 255,), bgr=True)
_BY_CHANNELS = {1: [_MNIST, _FASHION_MNIST], 3: [_IMAGENET, _CIFAR10]}

_BEYOND_CHANCE = 2.6  # standard deviations, in McNemar's test
_MIN_WRONG = 7  # with fewer, no gain can be beyond chance
_GOOD = 0.9  # a balanced accuracy
_MIN_GAIN_IN_AUC = 0.01
_CLEAR_LEAD = 0.5  # in log odds
_NEARLY_BEST = 0.95
_FEW_LEFT = 0.4  # of the mistakes
_ONE_SIDED = 0.45  # the share of the mistakes that no mistake the other way makes up for
_TILT_LEVEL = 0.01
_MIN_CLASSES_TO_TILT = 3  # with two, one-sided mistakes are usual: a threshold or a rare class makes them
# A new order of labels must gain so many images, and this share of them.
_MIN_GAIN = 5
_MIN_GAIN_SHARE = 0.15
_SWAPS_NAMED = 4


def try_normalisations(model: Classifier, few: Samples, ctx: Context, record: bool, by_ranking: bool = False) -> bool:
    """Warn if a usual normalisation does clearly better, and say so. With `record`, the Set-up page can offer it.

    Another normalisation also shifts all scores, which for a rare class or a threshold merely moves the operating
    point. So `by_ranking` it must also rank the classes far better, or make a model good whose scores hardly
    differ between them.
    """
    own = model.info.preprocessing
    right = driver.predict(model, few, ctx) == few.labels
    if int((~right).sum()) < _MIN_WRONG:
        return False
    best, answers_then = _best_normalisation(model, few, ctx)
    right_then = answers_then == few.labels
    count = int(right_then.sum())
    gained = int((right_then & ~right).sum())
    lost = int((right & ~right_then).sum())
    if gained - lost <= _BEYOND_CHANCE * math.sqrt(gained + lost) or sanity.near_chance(rate(count, len(few)), few):
        return False
    if _is_still_damaged(answers_then, few.labels, mistakes_before=int((~right).sum())):
        return False

    if by_ranking:
        (now, lead), (then, _) = (_ranking(one, few, ctx) for one in (model, _with(model, best)))
        is_revived = lead < _CLEAR_LEAD and count >= _GOOD * len(few)
        if then >= now / 2 - _MIN_GAIN_IN_AUC and not is_revived:
            return False
    if record:
        ctx.record("normalisation", {"mean": _numbers(best.mean), "std": _numbers(best.std), "bgr": best.bgr})
    figures = f"{count} of {len(few)} sampled images are correct, against {int(right.sum())} now"
    if best == Preprocessing():
        fault, remedy = "doubled or wrong", "without --mean, --std and --bgr"
    else:
        fault = "wrong" if own.mean or own.std else "forgotten"
        remedy = f"with {_flags(best)}"
    ctx.warn(Caveat(Code.WIRING, f"The normalisation looks {fault}: {remedy}, {figures}. {NOT_AS_USED}"))
    return True


def _best_normalisation(model: Classifier, few: Samples, ctx: Context) -> tuple[Preprocessing, Tensor]:
    """Return the plainest normalisation that does nearly as well as any, and the predictions under it."""
    own = model.info.preprocessing
    channels = few.shape[0]
    plainest_first = [Preprocessing(), *_BY_CHANNELS.get(channels, []), _CENTRED, _BYTES]
    if channels == 3:
        plainest_first += [_CAFFE, Preprocessing(mean=own.mean, std=own.std, bgr=not own.bgr)]
    answers = {steps: driver.predict(_with(model, steps), few, ctx) for steps in plainest_first}
    right = {steps: int((said == few.labels).sum()) for steps, said in answers.items()}
    best = next(steps for steps in plainest_first if right[steps] >= _NEARLY_BEST * max(right.values()))
    return best, answers[best]


def _ranking(model: Classifier, few: Samples, ctx: Context) -> tuple[float, float]:
    """Return how well the scores set each class apart from the rest, whatever the threshold, as means over classes.

    The first figure is one less the area under the ROC curve. The second is the lead of the class's median log odds.
    """
    from scipy.stats import mannwhitneyu

    logits = torch.empty(len(few), len(model.info.classes), device=ctx.device)
    driver.predict(model, few, ctx, logits)
    errors = []
    leads = []
    for label in few.labels.unique().tolist():
        odds = -log_odds(logits, torch.full((len(few),), label, device=ctx.device)).nan_to_num(0).cpu()
        own, others = odds[few.labels == label].numpy(), odds[few.labels != label].numpy()
        errors.append(1 - mannwhitneyu(own, others).statistic / (len(own) * len(others)) if len(others) else 0)
        leads.append(np.median(own) - np.median(others) if len(others) else 0)
    return float(np.mean(errors)), float(np.mean(leads))


def _is_still_damaged(answers: Tensor, labels: Tensor, mistakes_before: int) -> bool:
    """Say whether these predictions, under a better normalisation, are those of a model whose weights are at fault.

    Pruning or coarse rounding tilts a model towards some classes, and another normalisation may happen to undo a part
    of that. But only the normalisation that a model was trained with makes it whole: most of its mistakes go, or those
    that are left run about equally into and out of each class.
    """
    from scipy.special import chdtrc

    wrong = answers != labels
    mistakes = int(wrong.sum())
    if mistakes <= _FEW_LEFT * mistakes_before:
        return False
    classes = int(max(answers.max(), labels.max())) + 1
    into = answers[wrong].clamp_min(0).bincount(minlength=classes)
    out_of = labels[wrong].bincount(minlength=classes)
    involved = into + out_of > 0
    surplus = (into - out_of)[involved]
    if len(surplus) < _MIN_CLASSES_TO_TILT:
        return False
    # McNemar's statistic for each class, summed. Few mistakes among many classes always look one-sided.
    p_value = chdtrc(len(surplus), float((surplus**2 / (into + out_of)[involved]).sum()))
    return bool(p_value < _TILT_LEVEL) and int(surplus.clamp_min(0).sum()) > _ONE_SIDED * mistakes


def try_label_orders(model: Classifier, few: Samples, ctx: Context) -> bool:
    """Warn if a renumbering of the labels, found on half of the images, helps on the other half, and say so."""
    labels = few.labels.numpy()
    answers = driver.predict(model, few, ctx).clamp_min(0).numpy()
    fitting = np.argsort(labels, kind="stable")[::2]
    judging = np.setdiff1d(np.arange(len(few)), fitting)
    moved = _best_renumbering(labels, answers, fitting)
    renumbered = np.array([moved[label] for label in labels])
    better = int((renumbered == answers)[judging].sum())
    now = int((labels == answers)[judging].sum())
    if better - now < max(_MIN_GAIN, _MIN_GAIN_SHARE * len(judging)) or better < len(judging) / 2:
        return False

    swaps = [
        f"label {label} is its class {to} ({model.info.classes[to]})"
        for label, to in moved.items()
        if label != to and label in labels
    ]
    if len(swaps) > _SWAPS_NAMED:
        swaps = [*swaps[:_SWAPS_NAMED], "and so on"]
    ctx.warn(
        Caveat(
            Code.WIRING,
            f"The labels look permuted: if {', '.join(swaps)}, the model gets {better} of {len(judging)} sampled "
            f"images right, against {now} now. Give the model's own order as --classes. {NOT_AS_USED}",
        )
    )
    return True


def _best_renumbering(
    labels: NDArray[np.int64], answers: NDArray[np.int64], fitting: NDArray[np.int64]
) -> dict[int, int]:
    """Return a class for every class that occurs, so that most of the rows `fitting` become right."""
    from scipy.optimize import linear_sum_assignment

    used, places = np.unique(np.concatenate([labels, answers]), return_inverse=True)
    label_places, answer_places = np.split(places, 2)
    confusion = np.zeros((len(used), len(used)))
    np.add.at(confusion, (label_places[fitting], answer_places[fitting]), 1)
    _, assigned = linear_sum_assignment(confusion, maximize=True)
    return dict(zip(used.tolist(), used[assigned].tolist(), strict=True))


def _with(model: Classifier, steps: Preprocessing) -> Classifier:
    return Classifier(model.network, replace(model.info, preprocessing=steps)).to(model.device)


def _numbers(values: tuple[float, ...] | None) -> str:
    return ",".join(map(eps_text, values or ()))


def _flags(steps: Preprocessing) -> str:
    values = {"mean": steps.mean, "std": steps.std}
    flags = [f"--{name} {_numbers(numbers)}" for name, numbers in values.items() if numbers]
    if steps.bgr:
        flags.append("--bgr")
    return " ".join(flags)
