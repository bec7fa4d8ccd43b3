"""`harden --method adapt`: which images it may learn from, and how it is judged on the others."""

from dataclasses import dataclass, replace

import pandas as pd
import torch

from faultlens.core.base import Caveat, Code, Rate, UserError
from faultlens.core.engine import Classifier, Context, Samples
from faultlens.core.engine.judge import driver
from faultlens.core.engine.kinds.trainer import NewImages, Trained, TrainingData
from faultlens.core.engine.samples import by_image_size
from faultlens.core.evaluation.before_and_after import paired_gain
from faultlens.core.methods.training.adapt import early_layers
from faultlens.core.results.counting import Ledger
from faultlens.core.results.measures import class_measure
from faultlens.core.results.rare_classes import lost_ground
from faultlens.core.results.studies import NEW_IMAGES, Adaptation, Gain, HardenResult
from faultlens.core.store import labelling, references
from faultlens.core.store.locating import monitor_behind
from faultlens.core.store.reviews import Verdict
from faultlens.core.store.run import WEIGHTS_FILE, Run
from faultlens.core.studies.runner.loader import Loader
from faultlens.core.studies.runner.new_images import images_of, labelled_reference, with_labels
from faultlens.core.studies.runner.subject import ModelSubject, TrainingSubject

_OLD_IMAGES = (2000, 400)  # the most thumbnails, and photographs, to judge on
_VALIDATE_ONE_IN = 5


@dataclass(frozen=True, kw_only=True)
class AdaptingSubject(TrainingSubject):
    """`train` and `test` are labelled new images, and either may be empty. `test` is a fair sample."""

    new: NewImages
    old_test: Samples | None
    old_validation: Samples | None  # to choose a blend by
    guarded_in_reference: list[int]

    @property
    def guarded(self) -> list[int]:
        return self.guarded_in_reference

    def training_data(self) -> TrainingData:
        return replace(super().training_data(), new=self.new, validation=self.old_validation)


def split_for_adapting(loader: Loader, *, validates: bool) -> AdaptingSubject:
    monitor = monitor_behind(loader.workspace, loader.request.cases)
    if monitor is None:
        raise UserError("Adapting takes new images. Run `faultlens monitor` on them, and give that run as --cases.")
    subject = ModelSubject.load(loader)
    subject.model.require_trainable()
    ctx = Context(seed=loader.request.seed)
    images = images_of(monitor, subject)
    fair, picks, of_no_class = _labelled(monitor, images, subject)
    # A fair sample is halved, unless the picks alone give as much to train on as that half would.
    test, spare = (
        (fair, fair.without(fair.ids))
        if 2 * len(picks) >= len(fair)
        else fair.split_groups(len(fair) // 2, ctx.rng("judged"))
    )
    kin = _kin(test, images, monitor)
    train = (picks + spare).without(kin)
    if not len(train) and not early_layers(subject.model):
        raise UserError(
            f"{subject.model.info.name} has no batch norm to refit, and no labelled image is left to fine-tune it on. "
            f"Label some images of run {monitor.id} at the review desk first."
        )
    unlabelled = images.without(kin | of_no_class)
    if not len(unlabelled):
        raise UserError("Every new image is needed to judge the result, or shows no class. Give more images.")

    old_train = old_test = old_validation = None
    if not references.is_stored(loader.request.reference):
        reference = labelled_reference(subject)
        old_train, old_test = reference.train, reference.test
        if old_train is None and len(old_test) >= 2 * _VALIDATE_ONE_IN:  # it must show what the old images look like
            old_train, old_test = old_test.split_groups(len(old_test) // 2, ctx.rng("old halves"))
        if validates:
            old_validation, old_test = old_test.split_groups(len(old_test) // _VALIDATE_ONE_IN, ctx.rng("validation"))
        old_test = old_test.split_groups(by_image_size(_OLD_IMAGES, images.shape), ctx.rng("old"))[0]
    elif validates:
        raise UserError("max_clean_drop is measured on the reference's images, and a stored reference holds none.")
    leaked = (
        subject.leaked_among(test, old_train and replace(old_train, groups=None), decode=False)
        if len(test)
        else frozenset[str]()
    )
    return AdaptingSubject(
        **vars(replace(subject, data=replace(subject.data, train=None))),  # so the weights record all that trained them
        train=train,
        test=test.without(leaked),
        all_test=test,
        leaked=leaked if len(leaked) < len(test) else frozenset(),
        cases=None,
        case_samples=None,
        new=NewImages(unlabelled=unlabelled, old=old_train),
        old_test=old_test,
        old_validation=old_validation,
        guarded_in_reference=references.read(monitor.folder / references.REFERENCE_FILE)[0]["guarded"],
    )


def _labelled(monitor: Run, images: Samples, subject: ModelSubject) -> tuple[Samples, Samples, set[str]]:
    """Return the fair sample and the other labelled images, and the ids of those that show no class."""
    if subject.data.labelled:
        return images, subject.data.train or images.without(images.ids), set()
    given = labelling.every_label(monitor).set_index("image")
    labels = given.loc[given["review"] == Verdict.RELABELLED, ["label", "is_fair"]]
    fair, picks = (with_labels(images, labels["label"][labels["is_fair"] == side]) for side in (True, False))
    return fair, picks, set(given.index[given["review"] == Verdict.INVALID])


def _kin(judged: Samples, images: Samples, monitor: Run) -> set[str]:
    """Return the ids of the judged images, of their copies, and of the other images of their groups."""
    table = monitor.table("images")
    is_judged = table["image"].isin(judged.ids)
    is_kin = table["digest"].isin(table["digest"][is_judged])
    if images.groups is not None:
        groups = pd.Series(images.groups.numpy())
        is_kin |= groups.isin(groups[is_judged])
    return set(table["image"][is_kin])


def judged(subject: AdaptingSubject, trained: Trained, ctx: Context) -> HardenResult:
    """Compare the two models on labelled images, old and new, that the adapting did not use."""
    sets = {NEW_IMAGES: subject.test, "clean": subject.old_test}
    before: dict[str, Rate] = {}
    after: dict[str, Rate] = {}
    gains: dict[str, Gain] = {}
    for measure, images in sets.items():
        if not images:
            continue
        was, now = (_correct(model, images, ctx) for model in (subject.model, trained.model))
        ledger = Ledger.of(images.ids, images.labels, images.groups, subject.model.info.classes, subject.guarded)
        before |= ledger.scores(measure, pd.Series(was.numpy(), index=pd.Index(images.ids)))
        after |= ledger.scores(measure, pd.Series(now.numpy(), index=pd.Index(images.ids)))
        gains[measure] = paired_gain(now.double() - was.double(), images.groups)
    recalls = {key: class_measure(NEW_IMAGES, key) for key in subject.guarded_keys}
    traded = [key for key, name in recalls.items() if name in after and lost_ground(before[name], after[name])]
    for key in traded:
        text = f"Adapting lowered the recall of {key}, so an overall gain would only be a trade against it."
        ctx.warn(Caveat(Code.RARE_CLASS, text, only=(NEW_IMAGES,)))
    gain = gains.get(NEW_IMAGES)
    summary = dict(trained.summary)
    adaptation = Adaptation(
        refitted_layers=summary.pop("refitted_layers", 0), refitted_on=summary.pop("refitted_on", 0), gains=gains
    )
    result = HardenResult(
        before=before,
        after=after,
        weights=WEIGHTS_FILE,
        threat=subject.threat.describe(),
        defence={},
        train_images=len(subject.train),
        held_out=False,
        adapt=adaptation,
        helped=bool(gain and (gain["low"] or 0) > 0 and not traded),
        failed=bool(traded or (gain and (gain["high"] or 0) < 0)),
    )
    if traded:
        result["traded"] = traded
    if "blend" in summary:
        result["blend"] = summary["blend"]
    return result


def _correct(model: Classifier, images: Samples, ctx: Context) -> torch.Tensor:
    return driver.predict(model, images, ctx.without_progress()) == images.labels
