"""What `harden` measures of the original model and of the new one: attacks, corruptions or proofs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import pandas as pd
import torch
from torch import Tensor

from faultlens.core.base import Caveat, Code, Rate, rate
from faultlens.core.base.rates import clearly_above
from faultlens.core.engine import Classifier, Context, LpBall, Samples
from faultlens.core.engine.inspection import sanity
from faultlens.core.engine.judge import driver
from faultlens.core.engine.judge.outcome import Outcome
from faultlens.core.engine.judge.variants import Variants, judge_variants
from faultlens.core.engine.kinds.corruption import SEVERITIES, CorruptionPlan
from faultlens.core.evaluation.accuracy_suite import AccuracySuite
from faultlens.core.evaluation.certifying import Contradiction
from faultlens.core.evaluation.probes import probe, probe_mismatch
from faultlens.core.evaluation.worst_case import without_caveats
from faultlens.core.methods.proofs.prover import prove
from faultlens.core.results.counting import Ledger
from faultlens.core.results.measures import class_keys, class_measure
from faultlens.core.results.rare_classes import lost_ground
from faultlens.core.results.studies import FOR_PROOFS, Accuracies, CorruptionChange, Gain
from faultlens.core.store.writer import RunWriter

_PASSES_OF_ATTACKS = 45  # of each test image, before and after
_PASSES_IN_FULL = 250  # if the new model holds on most
_PASSES_OF_PROOFS = 50
_SECONDS_FOR_LINEAR_BOUNDS = 15
_CONTROLS = 100
_FEW_PROVED = 0.25  # of the right images
_MANY_LOST = 0.25  # of those that the original had right
_PASSES_PER_ANSWER = 0.5  # forward only
_CLEAN_ANSWERS = 4  # for each test image: of two models, for the accuracy and for the defence metrics
_UPPER_95 = 0.975
_BEFORE_CUT_SHORT = Caveat(
    Code.SEARCH_NOTE,
    f"The proofs for the original model stopped after {_SECONDS_FOR_LINEAR_BOUNDS} seconds. `faultlens certify` can "
    "take longer over it, and may prove more of its images.",
)


def _outcome(text: str) -> Caveat:
    return Caveat(Code.TRAINING_NOTE, text)


class BeforeAndAfter:
    """Call `before`, and then `after`.

    Attributes:
        activity: What it does to a model, for the progress bar.
        measures: The accuracies that a target may be for. The first is the one that shows robustness.
        no_gain: The warning for when that one did not clearly rise.
        near_chance: The warning for when the new model is no better than guessing.
    """

    activity: ClassVar[str]
    measures: tuple[str, ...]
    no_gain: Caveat
    near_chance = _outcome(
        "The hardened model is near chance on clean images. Try a smaller budget, rate, or more epochs."
    )

    def __init__(self, classes: Sequence[str], guarded: Sequence[int]) -> None:
        self._classes = classes
        self._guarded = guarded
        # For the original model and then the new one: the figures of each class, if any is guarded.
        self.by_class: list[dict[str, Rate]] = []
        self.is_near_chance = False  # of the model that was measured last

    def _count(
        self, images: Samples, outcomes: Mapping[str, tuple[Tensor, int]], extra: Sequence[str] = ()
    ) -> Accuracies:
        """Note each class's share of `outcomes`, and return the overall ones. Each is counts [N] out of a number."""
        ledger = Ledger.of(images.ids, images.labels, images.groups, self._classes, self._guarded)
        ledger = replace(ledger, extras=dict.fromkeys(outcomes, extra))
        found: dict[str, Rate] = {}
        for measure, (correct, each) in outcomes.items():
            found |= ledger.scores(measure, pd.Series(correct.numpy(), index=images.ids), each)
        if self._guarded:
            self.by_class[-1] |= {name: value for name, value in found.items() if name not in outcomes}
        if "clean" in outcomes:
            self.is_near_chance = sanity.near_chance_by_class(outcomes["clean"][0], images)
        return {measure: found[measure] for measure in outcomes}

    def traded_classes(self) -> list[str]:
        """Return the guarded classes whose recall fell, under the first of `measures`."""
        before, after = self.by_class
        keys = class_keys(self._classes)
        own = {keys[label]: class_measure(self.measures[0], keys[label]) for label in self._guarded}
        return [key for key, name in own.items() if name in before and lost_ground(before[name], after[name])]

    def passes(self, images: int) -> float:
        """Return about how many forward and backward passes of one image it takes, for so many test images."""
        raise NotImplementedError

    def before(self, model: Classifier, test: Samples, ctx: Context, out: RunWriter) -> Accuracies:
        raise NotImplementedError

    def after(self, model: Classifier, test: Samples, ctx: Context) -> Accuracies:
        raise NotImplementedError

    def clearly_gained(self) -> bool:
        """Say whether the first of `measures` rose by more than chance explains."""
        raise NotImplementedError

    def details(self, ctx: Context) -> dict[str, Any]:
        """Return what it adds to the result, once both models are measured."""
        return {}


class UnderAttack(BeforeAndAfter):
    """PGD alone leaves some images that can be broken, so for a gate on `fresh` the search is made `in_full`."""

    activity = "Attacking"
    measures: tuple[str, ...] = ("fresh", "replayed")
    no_gain = _outcome(
        "Accuracy under a fresh attack did not clearly rise, so this model is not shown to be more robust."
    )

    def __init__(
        self, threat: LpBall, data_name: str, *, in_full: bool, classes: Sequence[str], guarded: Sequence[int] = ()
    ) -> None:
        super().__init__(classes, guarded)
        self._threat = threat
        self._in_full = in_full
        self._about = {"data": data_name, "split": "test"}

    def passes(self, images: int) -> float:
        return (_PASSES_IN_FULL if self._in_full else _PASSES_OF_ATTACKS) * images

    def before(self, model: Classifier, test: Samples, ctx: Context, out: RunWriter) -> Accuracies:
        self._suite = AccuracySuite.of(model, test, self._threat, ctx.phase(0, 0.6), out.cases_folder(), **self._about)
        self._before = self._measure(model, ctx.phase(0.6, 1), is_original=True)
        probe(model, test, self._before["clean"], ctx)
        return self._before

    def after(self, model: Classifier, test: Samples, ctx: Context) -> Accuracies:
        self._after = self._measure(model, ctx, is_original=False)
        ctx.warn(sanity.NO_GRADIENTS, when=not sanity.has_gradients(model, test, ctx))
        return self._after

    def clearly_gained(self) -> bool:
        return clearly_above(self._after["fresh"], self._before["fresh"])

    def _measure(self, model: Classifier, ctx: Context, *, is_original: bool) -> Accuracies:
        return self._attack(model, ctx, is_original=is_original)[0]

    def _attack(self, model: Classifier, ctx: Context, *, is_original: bool) -> tuple[Accuracies, Outcome]:
        ctx = without_caveats(ctx) if is_original else ctx
        found, outcome = self._suite.measure_each(model, ctx, in_full=self._in_full)
        self.by_class.append({})
        outcomes = {"clean": (outcome.right, 1), "fresh": (outcome.survivors, 1)}
        return found | self._count(self._suite.images, outcomes), outcome


class UnderProofs(UnderAttack):
    """Beside the attacks, the prover tries the images that they leave unbroken.

    The new model was trained for intervals, and gains little from other bounds. They would not do the original justice,
    so it gets linear bounds too.
    """

    activity = "Attacking and proving"
    measures = ("proved", "fresh", "replayed")
    no_gain = _outcome(
        "The share of images that are proved did not clearly rise, so this training gained no guarantee."
    )
    near_chance = _outcome(
        "The model collapsed: it is near chance on clean images, so its proofs are worth nothing. This architecture "
        f"does not train for proofs at this budget. {FOR_PROOFS}"
    )

    def passes(self, images: int) -> float:
        return super().passes(images) + _PASSES_OF_PROOFS * images

    def after(self, model: Classifier, test: Samples, ctx: Context) -> Accuracies:
        found = super().after(model, test, ctx)
        proved, right = found["proved"]["count"], found["clean"]["count"]
        ctx.warn(
            _outcome(
                f"Only {proved:,} of the {right:,} images that the new model has correct are proved. {FOR_PROOFS}"
            ),
            when=proved < _FEW_PROVED * right,
        )
        right_before = self._before["clean"]["count"]
        lost = f"This cost much accuracy: {right:,} clean images are correct, against {right_before:,} before."
        ctx.warn(
            _outcome(f"{lost} {FOR_PROOFS}"),
            when=right < (1 - _MANY_LOST) * right_before and not self.is_near_chance,
        )
        return found

    def clearly_gained(self) -> bool:
        return clearly_above(self._after["proved"], self._before["proved"])

    def _measure(self, model: Classifier, ctx: Context, *, is_original: bool) -> Accuracies:
        """Raises `Contradiction` if an image is both proved and broken."""
        images = self._suite.images
        found, attacked = self._attack(model, ctx.phase(0, 0.6), is_original=is_original)
        # Bounds are tried on some broken images too, where a fault in them would show.
        controls = attacked.broken & (attacked.broken.cumsum(0) <= _CONTROLS)
        proved = self._prove(model, attacked.survivors | controls, "intervals", ctx.phase(0.6, 0.9))
        if is_original:
            timed = ctx.phase(0.9, 1).within(_SECONDS_FOR_LINEAR_BOUNDS)
            proved |= self._prove(model, attacked.survivors & ~proved, "crown", timed)
            ctx.warn(_BEFORE_CUT_SHORT, when=timed.is_out_of_time)
        if both := (proved & attacked.broken).nonzero()[:, 0].tolist():
            image = images.ids[both[0]]
            raise Contradiction(f"Image {image} is both proved and broken, so no proof of this run can be trusted.")
        return found | self._count(images, {"proved": (proved, 1)})

    def _prove(self, model: Classifier, among: Tensor, last_step: str, ctx: Context) -> Tensor:
        proved = among.clone()
        if among.any():
            proved[among] = prove(model, self._suite.images.take(among), self._threat, ctx, last_step)
        return proved


class UnderCorruptions(BeforeAndAfter):
    """Both models meet the same variants of the same images. No attack is run, so those accuracies are 0 of 0."""

    activity = "Testing"

    def __init__(self, plan: CorruptionPlan, *, classes: Sequence[str], guarded: Sequence[int] = ()) -> None:
        super().__init__(classes, guarded)
        self._plan = plan
        self._groups = {"seen": [one.name for one in plan.seen], "unseen": [one.name for one in plan.unseen]}
        self.measures = ("unseen", "corrupted") if plan.unseen else ("corrupted",)
        changes = "the changes that it never saw" if plan.unseen else "the changes"
        self.no_gain = _outcome(
            f"Accuracy under {changes} did not clearly rise, so this model is not shown to be more robust."
        )

    def passes(self, images: int) -> float:
        variants = min(images, self._plan.images) * len(self._plan.corruptions) * len(SEVERITIES)
        return _PASSES_PER_ANSWER * (2 * variants + _CLEAN_ANSWERS * images)

    def before(self, model: Classifier, test: Samples, ctx: Context, out: RunWriter) -> Accuracies:
        self._before, found = self._measure(model, test, ctx)
        probe_mismatch(model, test, found["clean"], ctx)
        return found

    def after(self, model: Classifier, test: Samples, ctx: Context) -> Accuracies:
        self._after, found = self._measure(model, test, ctx)
        return found

    def clearly_gained(self) -> bool:
        low = self._gain(self._groups["unseen"] or self._groups["seen"])["low"]
        return low is not None and low > 0

    def details(self, ctx: Context) -> dict[str, Any]:
        changes = [
            CorruptionChange(
                name=name,
                seen=group == "seen",
                before=self._before.rate([name]),
                after=self._after.rate([name]),
                gain=self._gain([name]),
            )
            for group, names in self._groups.items()
            for name in names
        ]
        rows = []
        for one in changes:
            labels = {"corruption": one["name"], "seen": one["seen"]}
            rows += [labels | {"model": "before", **one["before"]}, labels | {"model": "after", **one["after"]}]
        ctx.record("corruptions", *rows)
        gains = {group: self._gain(names) for group, names in self._groups.items() if names}
        return {"corruptions": changes, "gain": gains, "corrupted_images": int(self._after.tested.sum())}

    def _measure(self, model: Classifier, test: Samples, ctx: Context) -> tuple[Variants, Accuracies]:
        self.by_class.append({})
        correct = driver.predict(model, test, ctx.phase(0, 0.2)) == test.labels
        found = self._count(test, {"clean": (correct, 1)}) | {"replayed": rate(0, 0), "fresh": rate(0, 0)}
        counted, others = test.split_groups(self._plan.images, ctx.rng("corrupted images"))
        rare = others.take(torch.isin(others.labels, torch.tensor(self._guarded, dtype=torch.long)))
        extra = rare.split_groups(self._plan.images // 2, ctx.rng("rare images"))[0].ids if len(rare) else ()
        images = test.without(set(others.ids) - set(extra))
        variants = judge_variants(model, images, self._plan.corruptions, SEVERITIES, ctx.phase(0.2, 1))
        every = [one.name for one in self._plan.corruptions]
        for measure, names in {"corrupted": every, **self._groups}.items():
            right = variants.right[:, [every.index(name) for name in names]].flatten(1)
            found |= self._count(images, {measure: (right.sum(1), right.shape[1])}, extra)
        self._items = counted.groups
        return variants.among(torch.tensor([image not in extra for image in images.ids])), found

    def _gain(self, names: list[str]) -> Gain:
        columns = [place for place, one in enumerate(self._plan.corruptions) if one.name in names]
        differences = self._after.right[:, columns].double() - self._before.right[:, columns].double()
        gains = differences.mean((1, 2))[self._after.tested]
        return paired_gain(gains, self._items)


def paired_gain(differences: Tensor, groups: Tensor | None = None) -> Gain:
    """Return the mean of each image's gain [N], with Student's 95% interval. One image or group has none."""
    mean = float(differences.mean())
    # The spread of a few whole images, or of gains that are all alike, is too small to trust.
    is_coarse = bool((differences == differences.round()).all() or (differences == differences[0]).all())
    if groups is not None:  # each group's share of the deviation from the mean
        places = groups.unique(return_inverse=True)[1]
        sums = places.bincount(differences - mean)
        differences = mean + sums * len(sums) / len(differences)
    if len(differences) < 2:
        return Gain(mean=mean, low=None, high=None)
    if is_coarse:  # Bonett and Price (2012) add one gain and one loss
        differences = torch.cat([differences, differences.new_tensor([1, -1])])
    from scipy.special import stdtrit  # only here: every command loads this module

    count = len(differences)
    centre = float(differences.mean())
    half = float(stdtrit(count - 1, _UPPER_95)) * float(differences.std()) / math.sqrt(count)
    return Gain(mean=mean, low=max(-1.0, centre - half), high=min(1.0, centre + half))
