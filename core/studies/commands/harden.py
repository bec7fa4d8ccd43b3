"""`faultlens harden`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple, cast

import pandas as pd

from faultlens.core.base import Caveat, Code, UserError, option
from faultlens.core.base.rates import FLOAT_SLACK
from faultlens.core.engine import Context, Samples, register
from faultlens.core.engine.kinds.trainer import Faults, Trained, Trainer, TrainingData
from faultlens.core.evaluation.accuracy_suite import as_rows, without_seeds_of
from faultlens.core.evaluation.before_and_after import BeforeAndAfter, UnderAttack, UnderCorruptions, UnderProofs
from faultlens.core.evaluation.cases import collect, for_training
from faultlens.core.evaluation.repairing import UnderRepair
from faultlens.core.methods.attacks.fgsm_pgd import FGSMAndPGD
from faultlens.core.methods.metrics.defence import defence_metrics
from faultlens.core.methods.proofs.agreement import checked_graph
from faultlens.core.methods.proofs.prover import is_too_large
from faultlens.core.methods.training.adversarial import Adversarial
from faultlens.core.methods.training.blend import within_clean_drop
from faultlens.core.methods.training.certified import require_boundable, starts_too_wide
from faultlens.core.methods.training.repair import Repair
from faultlens.core.results.requirements import Figure
from faultlens.core.results.rules import Rule, target_rules
from faultlens.core.results.studies import FOR_PROOFS, NEW_IMAGES, TOO_LARGE_TO_TRAIN, HardenResult, clean_drop
from faultlens.core.store.run import WEIGHTS_FILE
from faultlens.core.store.writer import RunWriter
from faultlens.core.studies.runner.adapting import AdaptingSubject, judged, split_for_adapting
from faultlens.core.studies.runner.audited_faults import RepairSubject, faults_of, split_for_repair
from faultlens.core.studies.runner.gate import GatedStudy
from faultlens.core.studies.runner.loader import Loader
from faultlens.core.studies.runner.subject import ModelSubject, TrainingSubject
from faultlens.core.studies.runner.training_once import trained_model

_VALIDATE_ONE_IN = 5
_IMAGES_TO_STEER_BY = 500  # they are attacked in every round
_IMAGES_TO_CHOOSE_BY = 2000  # enough to measure a drop to about half a point
_POOL_MAKER = FGSMAndPGD()
_CHOOSING_SHARE = 0.05  # of training's progress bar
_SHARE_BEFORE_CONTROL = 0.5  # of a repair's time
_MUCH = 0.05  # of clean accuracy, to lose for nothing
_BLENDED_PROOFS = (
    "A blend with the original weights keeps few proofs. To lose less clean accuracy, leave max_clean_drop out, and "
    "give a smaller --eps or a larger --set clean_weight."
)
_TOO_WIDE = (
    "Intervals grow too wide through this network's layers, so training for proofs is likely to cost it much of its "
    f"accuracy. {FOR_PROOFS}"
)


class _Splits(NamedTuple):
    train: Samples
    test: Samples
    validation: Samples | None  # to steer and choose by; in no reported figure


@register
class Harden(GatedStudy[TrainingSubject]):
    """Can training make the model harder to fool, and at what cost in clean accuracy?"""

    name = "harden"
    title = "Harden"
    trains_given_model = True
    makes_model = True
    gate_option = "target"

    method: Trainer = option(
        Adversarial(),
        choices=("adversarial", "adapt", "augment", "certified", "repair", "retrain", "robot"),
        help="How to harden.",
    )
    max_clean_drop: float | None = option(
        None,
        low=0,
        high=1,
        help="The most clean accuracy to lose: 0.02 is two points. New and old weights are blended to keep to it.",
    )
    target: float | None = option(None, low=0, high=1, help="The accuracy to reach. RobOT's loop aims at 0.6 if auto.")
    target_on: str | None = option(
        None,
        choices=("fresh", "replayed", "unseen", "corrupted", "proved", "repaired", NEW_IMAGES),
        help="The accuracy that the target is for. Auto is the one that shows robustness: fresh, unseen or proved.",
    )

    def prepare(self, loader: Loader) -> TrainingSubject:
        if self.method.takes_new_images:
            if self.target_on not in (None, NEW_IMAGES):
                raise UserError(f"An adaptation is judged on the new images, so target_on may only be {NEW_IMAGES}.")
            return split_for_adapting(loader, validates=self.max_clean_drop is not None)
        if loader.reads_new_images:
            raise UserError(f"Run {loader.request.cases} holds new images, and no failures. Give --method adapt.")
        loaded = ModelSubject.load(loader)
        subject = (
            split_for_repair(loaded, self.method.against)
            if isinstance(self.method, Repair)
            else loaded.split_for_training()
        )
        measures = self._comparison(subject).measures
        if self.target_on not in (None, *measures):
            raise UserError(
                f"With these options there is no {self.target_on} accuracy. target_on may be {' or '.join(measures)}."
            )
        subject.model.require_trainable()
        self._splits(subject, Context())  # refuses too few images
        if self.method.trains_for_proofs:
            require_boundable(subject.model, subject.train.first(subject.device), subject.threat)
        return subject

    def rules(self, subject: TrainingSubject) -> list[Rule]:
        if isinstance(subject, AdaptingSubject):
            return target_rules(NEW_IMAGES, self.target)
        return target_rules(self.target_on or self._comparison(subject).measures[0], self.target)

    def figure(self, measure: str, result: Mapping[str, Any]) -> Figure:
        if measure not in result["after"]:
            return Figure(not_measured="No fair sample of the new images is labelled.")
        return Figure.of(result["after"][measure], images=result.get("corrupted_images"))

    def forewarning(self, subject: TrainingSubject) -> Caveat | None:
        if not self.method.trains_for_proofs:
            return None
        x = subject.train.first(subject.device)
        if is_too_large(checked_graph(subject.model, x)):
            return Caveat(Code.TRAINING_NOTE, TOO_LARGE_TO_TRAIN)
        return Caveat(Code.TRAINING_NOTE, _TOO_WIDE) if starts_too_wide(subject.model, x, subject.threat.eps) else None

    def passes(self, subject: TrainingSubject, ctx: Context) -> float:
        if isinstance(subject, AdaptingSubject):
            return self.method.passes(subject.training_data()) + len(subject.test) + len(subject.old_test or ())
        passes = self._comparison(subject).passes(len(subject.test)) + self.method.passes(subject.training_data())
        if self.method.needs_cases and subject.cases is None:
            passes += _POOL_MAKER.passes(subject.data.shape) * len(subject.train)
        return passes

    def run(self, subject: TrainingSubject, ctx: Context, out: RunWriter) -> HardenResult:
        if isinstance(subject, AdaptingSubject):
            adapting = ctx.phase(0, 0.85, "Adapting").child("train")
            adapted = trained_model(
                subject, ctx, out, lambda: self._train(subject, subject.training_data(), adapting, out)
            )
            return judged(subject, adapted, ctx.phase(0.85, 1, "Testing both models"))
        original = subject.model
        splits = self._splits(subject, ctx)
        test = splits.test
        out.table("images", pd.DataFrame({"image": test.ids, "label": test.labels}))
        faults = test_faults = None
        if isinstance(subject, RepairSubject):
            faults, test_faults = faults_of(subject, ctx.phase(0, 0, "Finding the faults in the training images"))
        comparison = self._comparison(subject, test_faults)
        data = replace(
            subject.training_data(),
            images=splits.train,
            faults=faults,
            validation=splits.validation,
            target=self.target,
            target_on=self.target_on or comparison.measures[0],
            max_clean_drop=self.max_clean_drop,
            scratch=out.cases_folder,
        )
        if splits.validation and isinstance(comparison, UnderRepair):  # a drop that is only the cue's is no loss
            data = replace(data, validation=comparison.without_cues(splits.validation, ctx))

        before = comparison.before(original, test, ctx.phase(0, 0.1, f"{comparison.activity} the original model"), out)
        ctx.record("accuracies", *as_rows(before, model="before"))

        training = ctx.phase(0.1, 0.87, "Training").child("train")
        own = training.phase(0, _SHARE_BEFORE_CONTROL) if faults else training
        trained = trained_model(subject, ctx, out, lambda: self._train(subject, data, own, out))
        if isinstance(self.method, Repair) and isinstance(comparison, UnderRepair):
            rest = training.phase(_SHARE_BEFORE_CONTROL, 1, "Training a control").within(self._seconds(subject))
            control = self.method.control(original, data, trained.summary["kept_rounds"], rest)
            comparison.control(control, test, ctx.phase(0.87, 0.87, "Testing the control"))

        after = comparison.after(trained.model, test, ctx.phase(0.87, 1, f"{comparison.activity} the hardened model"))
        ctx.record("accuracies", *as_rows(after, model="after"))
        result = HardenResult(
            before=before | comparison.by_class[0],
            after=after | comparison.by_class[1],
            weights=WEIGHTS_FILE,
            threat=subject.threat.describe(),
            defence=defence_metrics(original, trained.model, test, ctx),
            train_images=len(splits.train),
            held_out=subject.data.train is None and (faults is None or subject.request.reference is None),
        )
        result.update(cast(HardenResult, trained.summary | comparison.details(ctx)))
        near_chance = comparison.is_near_chance
        gained = comparison.clearly_gained() and not near_chance  # one answer for all images resists any attack
        if traded := comparison.traded_classes():
            result["traded"] = traded
        result["failed"] = bool(traded) or (not gained if faults else _has_failed(result, gained=gained))
        ctx.warn(comparison.near_chance, when=near_chance)
        ctx.warn(comparison.no_gain, when=not gained and not near_chance and not result["failed"])
        if subject.model.info.output_column is not None:
            text = "Only this one output was trained and measured. The model's others have changed too: audit each."
            ctx.warn(Caveat(Code.TRAINING_NOTE, text))
        for key in traded:
            text = f"Hardening lowered the recall of {key}, so an overall gain would only be a trade against it."
            ctx.warn(Caveat(Code.RARE_CLASS, text, only=comparison.measures))
        blended = "blend" in result and 0 < result["blend"]["share"] < 1
        ctx.warn(Caveat(Code.TRAINING_NOTE, _BLENDED_PROOFS), when=blended and self.method.trains_for_proofs)
        return result

    def _comparison(self, subject: TrainingSubject, faults: Faults | None = None) -> BeforeAndAfter:
        plan = self.method.corruption_plan(subject.data.shape)
        is_gated = self.target is not None
        classes: dict[str, Any] = {"classes": subject.model.info.classes, "guarded": subject.guarded}
        name = subject.data.name
        if isinstance(subject, RepairSubject):
            return UnderRepair(faults or Faults(), list(subject.found.slices), **classes)
        if self.method.trains_for_proofs:
            return UnderProofs(subject.threat, name, in_full=is_gated and self.target_on == "fresh", **classes)
        if plan is None:
            return UnderAttack(subject.threat, name, in_full=is_gated and self.target_on != "replayed", **classes)
        if subject.cases is not None:
            plan = plan.having_seen(set(subject.cases.table["method"]))
        return UnderCorruptions(plan, **classes)

    def _seconds(self, subject: TrainingSubject) -> float | None:
        """Return the time budget for one model's training."""
        seconds = subject.request.seconds
        return seconds * _SHARE_BEFORE_CONTROL if seconds and self.method.takes_audit else seconds

    def _train(self, subject: TrainingSubject, data: TrainingData, ctx: Context, out: RunWriter) -> Trained:
        cases = subject.case_samples
        if cases is None and self.method.needs_cases:
            making = ctx.phase(0, 0.5, "Making cases from training images")
            ctx = ctx.phase(0.5, 1)
            _, pool = collect(subject.model, _POOL_MAKER, data.images, subject.threat, making, out.cases_folder("pool"))
            cases = for_training(pool)
        data = replace(data, cases=cases)
        if self.max_clean_drop is None:
            return self.method.fit(subject.model, data, ctx.within(self._seconds(subject)))

        assert data.validation is not None
        trained = self.method.fit(subject.model, data, ctx.phase(0, 1 - _CHOOSING_SHARE).within(self._seconds(subject)))
        choosing = ctx.phase(1 - _CHOOSING_SHARE, 1, "Choosing a blend of the weights")
        limit = self.max_clean_drop
        model, blend = within_clean_drop(
            subject.model, trained.model, data.validation, limit, choosing, subject.guarded
        )
        return Trained(model, trained.summary | {"blend": blend})

    def _splits(self, subject: TrainingSubject, ctx: Context) -> _Splits:
        """Images to validate on are test images: the model has trained on the rest, and they would flatter it."""
        train = subject.train
        test = without_seeds_of(subject.cases, subject.test, ctx)
        steers = self.method.needs_validation
        if not steers and self.max_clean_drop is None:
            return _Splits(train, test, None)
        most = _IMAGES_TO_STEER_BY if steers else _IMAGES_TO_CHOOSE_BY
        rng = ctx.rng("validation")

        # In data without splits the two parts are alike, and the larger can better spare some.
        if (
            subject.data.train is None
            and subject.request.cases is None
            and not steers
            and len(train) >= _VALIDATE_ONE_IN
        ):
            validation, train = train.split_groups(min(most, len(train) // _VALIDATE_ONE_IN), rng)
            return _Splits(train, test, validation)
        spare = subject.spare_test()
        count = min(most, (len(test) + len(spare)) // _VALIDATE_ONE_IN)
        if subject.cases is None and 0 < count <= len(spare):
            return _Splits(train, test, spare.split_groups(count, rng)[0])
        if len(test) < _VALIDATE_ONE_IN:
            needing = self.method.title if steers else "max_clean_drop"
            raise UserError(f"{needing} holds out a fifth of the test images, and needs at least 5.")
        validation, test = test.split_groups(min(count, len(test) // _VALIDATE_ONE_IN), rng)
        return _Splits(train, test, validation)


def _has_failed(result: HardenResult, *, gained: bool) -> bool:
    """Say whether the user is better off with the original model. Losing one image is never losing much."""
    if "blend" in result and result["blend"]["share"] == 0:
        return True
    before = result["before"]
    after = result["after"]
    images_lost = before["clean"]["count"] - after["clean"]["count"]
    return not gained and images_lost > 1 and clean_drop(before, after) >= _MUCH - FLOAT_SLACK
