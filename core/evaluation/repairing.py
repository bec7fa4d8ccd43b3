"""What `harden --method repair` measures: each fault, for the original model, a control and the repaired model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from faultlens.core.base import Caveat, Code, Rate, rate, share
from faultlens.core.base.titles import method_title
from faultlens.core.engine import Classifier, Context, Corruption, Samples
from faultlens.core.engine.inspection import sanity
from faultlens.core.engine.judge import driver
from faultlens.core.engine.judge.variants import judge_variants
from faultlens.core.engine.kinds.corruption import SEVERITIES
from faultlens.core.engine.kinds.trainer import Faults
from faultlens.core.engine.samples import is_small
from faultlens.core.evaluation.before_and_after import BeforeAndAfter, paired_gain
from faultlens.core.evaluation.probes import probe_mismatch
from faultlens.core.evaluation.shortcuts import MIN_PAIRS, CueTest
from faultlens.core.methods.corruptions.sets import BUILT_IN
from faultlens.core.results.measures import class_keys, class_measure
from faultlens.core.results.rare_classes import lost_ground
from faultlens.core.results.shortcuts import CUE_WORDS
from faultlens.core.results.studies import Accuracies, RepairTarget, SideEffect
from faultlens.core.store.writer import RunWriter

_CORRUPTED_THUMBNAILS = 500
_CORRUPTED_PHOTOGRAPHS = 100
_SIDE_EFFECT_THUMBNAILS = 200
_SIDE_EFFECT_PHOTOGRAPHS = 30
_MIDDLE_SEVERITY = 3
_PAIRS_TO_TEST_AGAIN = 32
_SIDES = ("before", "control", "after")
_PASSES = 3  # forward, of each image under three models


@dataclass(frozen=True)
class _Outcomes:
    fault: str
    title: str
    images: Samples
    correct: Tensor  # [N], out of `each`
    each: int = 1

    @property
    def rate(self) -> Rate:
        return self.images.rate(self.correct, self.each)


class UnderRepair(BeforeAndAfter):
    """`faults` are those of the test images. Call `control` too, before `details`."""

    activity = "Testing"
    measures = ("repaired",)  # the lowest of the targets' accuracies
    no_gain = Caveat(Code.TRAINING_NOTE, "The repair did no better than the control.")

    def __init__(
        self, faults: Faults, slice_names: Sequence[str], *, classes: Sequence[str], guarded: Sequence[int] = ()
    ) -> None:
        super().__init__(classes, list(dict.fromkeys([*guarded, *(cue.label for cue in faults.cues)])))
        self._faults = faults
        self._slice_names = slice_names
        self._outcomes: dict[str, list[_Outcomes]] = {}
        self._corrupted: dict[str, _Outcomes] = {}
        self._has_shortcut = False  # the new model

    def passes(self, images: int) -> float:
        return _PASSES * images * (1 + len(self._faults.cues))

    def without_cues(self, images: Samples, ctx: Context) -> Samples:
        for number, cue in enumerate(self._faults.cues):
            images = cue.dealt(images, 0, ctx.rng("without the cue", number))
        return images

    def before(self, model: Classifier, test: Samples, ctx: Context, out: RunWriter) -> Accuracies:
        found = self._measure("before", model, test, ctx)
        probe_mismatch(model, test, found["clean"], ctx)
        return found

    def control(self, model: Classifier, test: Samples, ctx: Context) -> None:
        self._control = self._measure("control", model, test, ctx)
        self.by_class.pop()

    def after(self, model: Classifier, test: Samples, ctx: Context) -> Accuracies:
        found = self._measure("after", model, test, ctx)
        plain = self.without_cues(test, ctx)
        for cue in self._faults.cues:
            if left := _shortcut_left(model, cue.label, plain, ctx.without_progress()):
                self._has_shortcut = True
                text = (
                    f"The repaired model still tells {self._classes[cue.label]} by {CUE_WORDS[left]}, also after the "
                    "cue's removal. So its figures without the cue are too high, and do not count as a gain."
                )
                ctx.warn(Caveat(Code.SHORTCUT, text, only=self.measures))
        return found

    def clearly_gained(self) -> bool:
        return any(target["helped"] for target in self._targets())

    def traded_classes(self) -> list[str]:
        """With a shortcut, the recall that counts is the one without it."""
        before, after = self.by_class
        keys = class_keys(self._classes)
        measure = "without_cue" if self._faults.cues else "clean"
        own = {keys[label]: class_measure(measure, keys[label]) for label in self._guarded}
        return [key for key, name in own.items() if name in before and lost_ground(before[name], after[name])]

    def details(self, ctx: Context) -> dict[str, Any]:
        targets = self._targets()
        rows = ({"target": one.title, "model": side, **one.rate} for side in _SIDES for one in self._outcomes[side])
        ctx.record("repair", *rows, anew=True)
        return {
            "repair": targets,
            "control": self._control,
            "helped": self.clearly_gained(),
            "side_effect": self._side_effect(),
        }

    def _side_effect(self) -> SideEffect:
        before, control, after = (self._corrupted[side] for side in _SIDES)
        gain = paired_gain((after.correct - before.correct) / after.each, after.images.groups)
        return SideEffect(title=after.title, before=before.rate, control=control.rate, after=after.rate, gain=gain)

    def _targets(self) -> list[RepairTarget]:
        targets = []
        for before, control, after in zip(*(self._outcomes[side] for side in _SIDES), strict=True):
            gain = paired_gain((after.correct - control.correct) / after.each, after.images.groups)
            helped = (gain["low"] or 0) > 0 and after.rate["count"] > before.rate["count"] and not self._has_shortcut
            targets.append(
                RepairTarget(
                    fault=after.fault,
                    title=after.title,
                    before=before.rate,
                    control=control.rate,
                    after=after.rate,
                    gain=gain,
                    helped=helped,
                )
            )
        return targets

    def _measure(self, side: str, model: Classifier, test: Samples, ctx: Context) -> Accuracies:
        faults = self._faults
        quiet = ctx.without_progress()

        def correct_on(images: Samples) -> Tensor:
            return (driver.predict(model, images, quiet) == images.labels).double()

        self.by_class.append({})
        correct = correct_on(test)
        found = self._count(test, {"clean": (correct.bool(), 1)}) | {"replayed": rate(0, 0), "fresh": rate(0, 0)}
        plain = self.without_cues(test, ctx)
        if faults.cues:
            correct = correct_on(plain)
            found |= self._count(test, {"without_cue": (correct.bool(), 1)})
        ctx.progress(1, 2)

        outcomes = []
        for cue in faults.cues:
            name, is_own = self._classes[cue.label], test.labels == cue.label
            others = cue.dealt(test.take(~is_own), 1, ctx.rng("with the cue"))
            outcomes.append(
                _Outcomes("shortcuts", f"Recall of {name} without the cue", test.take(is_own), correct[is_own])
            )
            if len(others):
                title = f"Accuracy on other classes with the cue of {name}"
                outcomes.append(_Outcomes("shortcuts", title, others, correct_on(others)))
        for name, ids in zip(self._slice_names, faults.slices, strict=True):
            is_in = torch.tensor([image in ids for image in test.ids])
            outcomes.append(_Outcomes("slices", f"Accuracy on {name}", test.take(is_in), correct[is_in]))
        outcomes += self._under_corruptions(model, plain, quiet)
        if faults.doubted or not outcomes:
            outcomes.append(_Outcomes("labels", "Accuracy by the corrected labels", test, correct))
        self._corrupted[side] = _under_all_corruptions(model, plain, quiet)
        self._outcomes[side] = [one for one in outcomes if len(one.images)]
        return found | {"repaired": min((one.rate for one in self._outcomes[side]), key=lambda one: share(one) or 0)}

    def _under_corruptions(self, model: Classifier, test: Samples, ctx: Context) -> list[_Outcomes]:
        """A guarded class gets a figure of its own, which the others would drown."""
        corruptions = self._faults.corruptions
        if not corruptions:
            return []
        most = _CORRUPTED_THUMBNAILS if is_small(test.shape) else _CORRUPTED_PHOTOGRAPHS
        names = ", ".join(method_title(one.name) for one in corruptions)
        parts = {f"Accuracy under {names}": test}
        for label in self._guarded[:1]:
            parts[f"Recall of {self._classes[label]} under {names}"] = test.take(test.labels == label)
        found = []
        for title, images in parts.items():
            if len(images):
                few = images.split_groups(most, ctx.rng("corrupted images"))[0]
                found.append(_corrupted(title, model, few, corruptions, SEVERITIES, ctx))
        return found


def _under_all_corruptions(model: Classifier, test: Samples, ctx: Context) -> _Outcomes:
    """A model that loses its shortcut must go by finer detail, which noise and blur destroy."""
    most = _SIDE_EFFECT_THUMBNAILS if is_small(test.shape) else _SIDE_EFFECT_PHOTOGRAPHS
    few = test.split_groups(most, ctx.rng("side effect"))[0]
    title = f"Accuracy under all {len(BUILT_IN)} corruptions at severity {_MIDDLE_SEVERITY}"
    return _corrupted(title, model, few, BUILT_IN, (_MIDDLE_SEVERITY,), ctx)


def _corrupted(
    title: str,
    model: Classifier,
    images: Samples,
    corruptions: Sequence[Corruption],
    severities: Sequence[int],
    ctx: Context,
) -> _Outcomes:
    right = judge_variants(model, images, corruptions, severities, replace(ctx, deadline=None)).right.flatten(1)
    return _Outcomes("corruptions", title, images, right.sum(1).double(), right.shape[1])


def _shortcut_left(model: Classifier, label: int, images: Samples, ctx: Context) -> str | None:
    """Make the audit's test again. A cue that was only partly removed would otherwise pass for a repair."""
    correct = images.take(driver.predict(model, images, ctx) == images.labels)
    sides = [correct.take(mask) for mask in (correct.labels == label, correct.labels != label)]
    count = min(_PAIRS_TO_TEST_AGAIN, *map(len, sides))
    if count < MIN_PAIRS:
        return None
    donors, recipients = (one.split(count, ctx.rng("pairs"))[0].load(torch.arange(count), ctx.device) for one in sides)
    test = CueTest(model, ctx, has_gradients=sanity.has_gradients(model, images, ctx))
    carrier = test.carrier(label, donors.x, recipients)
    return carrier.cue if carrier and carrier.sign else None
