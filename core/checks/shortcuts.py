"""The check for shortcuts: cues that the model follows, and that have nothing to do with the class."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from faultlens.core.base import Caveat, Code, option, rate, share
from faultlens.core.base.errors import BudgetSpent
from faultlens.core.base.phrases import plural
from faultlens.core.checks.check import AuditCheck, AuditInput, CheckOutput
from faultlens.core.checks.sampling import in_order_of_lots
from faultlens.core.engine import Context, register
from faultlens.core.engine.judge import driver
from faultlens.core.engine.judge.rounding import Failures
from faultlens.core.engine.losses import firmly_wrong
from faultlens.core.engine.pixels import to_bytes, to_levels
from faultlens.core.engine.samples import is_small
from faultlens.core.evaluation.shortcuts import MIN_PAIRS, Carrier, CueTest, without_mirror_images
from faultlens.core.results import shortcuts
from faultlens.core.results.measures import SHORTCUT
from faultlens.core.results.shortcuts import CarriedCue

# For small images, and for photographs.
_PAIRS = 48, 24
_FIRST_PAIRS = 12, MIN_PAIRS
_CLASSES = 50, 10
_EXAMPLES = 2
_SHARE_OF_TIME = 0.25
_NAMED = 3


@register
class Shortcuts(AuditCheck):
    """Moves a region, the border, the colour or the texture of a class's images into others. Does the class follow?"""

    name = "shortcuts"
    title = "Shortcuts"
    measures = (SHORTCUT,)
    needs = ("labels",)
    order = 5
    searches = True
    effort = 0.3

    shortcut_classes: int | None = option(
        None,
        low=1,
        title="Classes to test for shortcuts",
        help=f"The most that are tested. Auto: {_CLASSES[0]}, or {_CLASSES[1]} if the images are large.",
    )

    def run(self, audit: AuditInput, ctx: Context) -> CheckOutput:
        size = 0 if is_small(audit.samples.shape) else 1
        labels = _by_suspicion(audit)
        most = self.shortcut_classes or _CLASSES[size]
        correct = torch.tensor(audit.images["clean"].to_numpy())
        order = in_order_of_lots(audit.images["digest"].tolist(), None, ctx.child("shortcuts"))
        order = order[correct[order]]
        timed = ctx.with_share_of_time(_SHARE_OF_TIME)
        test = CueTest(audit.model, timed, has_gradients=audit.has_gradients)
        tested: list[int] = []
        carriers = []
        with suppress(BudgetSpent):
            for label in labels:
                is_own = audit.samples.labels[order] == label
                if len(tested) == most or (~is_own).sum() < MIN_PAIRS:
                    continue
                own, others = order[is_own], order[~is_own]
                donors = _donors(audit, own, label, _FIRST_PAIRS[size], timed)
                if donors is None:
                    continue
                first = audit.samples.load(others[: len(donors)], ctx.device).x
                if test.is_worth_a_look(label, donors[: len(first)], first):
                    donors = _donors(audit, own, label, min(_PAIRS[size], len(others)), timed)
                    assert donors is not None
                    carriers.append(test.carrier(label, donors, audit.samples.load(others[: len(donors)], ctx.device)))
                tested.append(label)
                ctx.progress(len(tested), min(most, len(labels)))

        untested = [audit.classes[label] for label in labels if label not in tested]
        reason = f"It takes {MIN_PAIRS} correct images of a class, and as many of other classes."
        if len(tested) == most:
            reason = "The option shortcut_classes allows no more."
        elif timed.is_out_of_time or audit.model.queries_left < _PAIRS[size]:
            reason = "Its budget ran out."
        if not tested:
            return CheckOutput(not_measured={SHORTCUT.name: f"No class was tested. {reason}"})
        found = without_mirror_images([one for one in carriers if one], audit.setup.guarded)
        records = [_stored(number, carrier, audit) for number, carrier in enumerate(found)]
        called = [one for one in records if one["sign"]]
        for one in called:
            ctx.warn(Caveat(Code.SHORTCUT, shortcuts.caveat_text(one)))
        left_out = list(_left_out(untested, reason))
        for text in left_out if SHORTCUT.name in audit.setup.ruled else ():
            ctx.warn(Caveat(Code.CLASSES_UNTESTED, text))
        return CheckOutput(
            scores={SHORTCUT.name: max((share(one["carried"]) or 0.0 for one in called), default=0.0)},
            findings=list(map(shortcuts.finding, records)),
            notes=left_out,
            details={"shortcuts": called, "shown_regions": [one for one in records if not one["sign"]]},
        )


def _by_suspicion(audit: AuditInput) -> list[int]:
    """The guarded classes come first, and then those with the highest recall, as a shortcut gives."""
    recalls = audit.images.groupby("label")["clean"].mean().sort_values(ascending=False, kind="stable")
    return list(dict.fromkeys([*(label for label in audit.setup.guarded if label in recalls), *recalls.index]))


def _donors(audit: AuditInput, own: Tensor, label: int, count: int, ctx: Context) -> Tensor | None:
    """Training images make up for too few correct test images, as when only the training images have the cue."""
    images = audit.samples.take(own[:count])
    if len(images) < count and audit.training is not None:
        of_class = audit.training.take(audit.training.labels == label)
        tried = of_class.take(torch.randperm(len(of_class), generator=ctx.rng("donors", label))[: 2 * count])
        images += tried.take(driver.predict(audit.model, tried, ctx.without_progress()) == label)
    return images.load(torch.arange(min(count, len(images))), ctx.device).x if len(images) >= MIN_PAIRS else None


def _stored(number: int, carrier: Carrier, audit: AuditInput) -> CarriedCue:
    """Store its pictures. Images that got a real defect are no failures, so only a shortcut's become cases."""
    carried = carrier.carried
    recipients = carrier.recipients
    shown = carried.nonzero()[:_EXAMPLES, 0]
    pictures = torch.stack([carrier.donors, carrier.alone, recipients.x, carrier.images], 1)[shown].flatten(0, 1)
    audit.out.pictures(shortcuts.PICTURES.format(number), to_bytes(pictures).cpu().numpy())
    name = audit.setup.ledger.keys[carrier.label]
    rows = (carried & firmly_wrong(carrier.logits, recipients.y)).nonzero()[:, 0].tolist()
    if carrier.sign and rows:
        seeds = to_levels(recipients.x)
        failures = Failures(
            images=carrier.images,
            seeds=seeds,
            labels=recipients.y,
            logits=carrier.logits,
            seed_logits=audit.model.logits(seeds),
            repaired=torch.zeros_like(carried),
            seed_ids=recipients.ids,
            method=shortcuts.METHOD,
            chains=[f"with {shortcuts.CUE_WORDS[carrier.cue]} of an image of {name}"] * len(carried),
        )
        audit.sink.add(failures.take(rows))
    return {
        "number": number,
        "class": name,
        "label": carrier.label,
        "cue": carrier.cue.value,
        "carried": rate(int(carried.sum()), len(carried)),
        "control": rate(int(carrier.control.sum()), len(carried)),
        "sign": carrier.sign,
        "examples": np.asarray(recipients.y[shown].cpu()).tolist(),
    }


def _left_out(names: list[str], reason: str) -> Iterator[str]:
    if names:
        listed = ", ".join(names[:_NAMED]) + (", and so on" if len(names) > _NAMED else "")
        yield f"Shortcuts were not measured for {plural(len(names), 'class')} ({listed}). {reason}"
