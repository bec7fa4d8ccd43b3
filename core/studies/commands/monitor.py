"""`faultlens monitor`."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
import torch

from faultlens.core.base import Caveat, Code, UserError, option
from faultlens.core.base.caveats import EVERY_MEASURE, base_name
from faultlens.core.base.phrases import counts, plural
from faultlens.core.base.schema import is_built_in
from faultlens.core.checks.check import AuditCheck, AuditSetup
from faultlens.core.checks.clean_pass import class_table, image_table
from faultlens.core.checks.columns import by_columns
from faultlens.core.checks.groupings import Grouping, by_features
from faultlens.core.checks.label_file import decimal_mark, slicing_columns
from faultlens.core.checks.new_images.checks import CHECKS, MonitorInput, worth_showing
from faultlens.core.checks.new_images.guess import Guesser
from faultlens.core.checks.new_images.reference import Reference
from faultlens.core.checks.new_images.showing import store_examples, store_sample
from faultlens.core.checks.new_images.signals import LAST_LAYER, ImageSignals, signals_of
from faultlens.core.checks.scorecard import Scorecard
from faultlens.core.engine import Context, Data, Samples, register
from faultlens.core.engine.inspection import sanity
from faultlens.core.engine.judge.driver import FailureSink
from faultlens.core.engine.kinds import registry
from faultlens.core.engine.samples import by_image_size
from faultlens.core.inputs.data.identity import folder_of
from faultlens.core.inputs.models.operating_point import operating_point_of
from faultlens.core.results import monitoring
from faultlens.core.results.counting import Ledger
from faultlens.core.results.measures import CLEAN, RECALL, class_in, class_keys
from faultlens.core.results.monitoring import MIN_IMAGES, AboutTheReference, MonitorResult, monitor_measures
from faultlens.core.results.rare_classes import guarded_classes
from faultlens.core.results.requirements import Figure
from faultlens.core.results.rules import Rule, parse_rules
from faultlens.core.store import labelling, references
from faultlens.core.store.locating import monitor_behind
from faultlens.core.store.reviews import Reviews, Verdict
from faultlens.core.store.run import MONITOR, Run
from faultlens.core.store.writer import RunWriter
from faultlens.core.studies.runner.gate import GatedStudy
from faultlens.core.studies.runner.loader import Loader, describe_reference
from faultlens.core.studies.runner.new_images import images_of, labelled_reference, store_for_labelling
from faultlens.core.studies.runner.subject import ModelSubject

# The most images of each kind, for thumbnails and for photographs.
_REFERENCE_IMAGES = (5000, 2000)
_NEIGHBOURS = (5000, 2000)
_TO_LABEL = (300, 100)
_MAPPED = (750, 400)
_PASSES_PER_IMAGE = 0.5
_NO_LABELS = "No new image is labelled. Label this run's fair sample, and monitor again with the run as --cases."


@dataclass(frozen=True, kw_only=True)
class MonitorSubject(ModelSubject):
    samples: Samples
    rules: list[Rule]
    reference: Data | Reference  # its images, or what was stored of them
    earlier: Run | None  # whose fair sample and labels it takes up

    @property
    def guarded(self) -> list[int]:
        if isinstance(self.reference, Reference):
            return self.reference.about["guarded"]
        return guarded_classes(self.reference.test.labels.numpy(), self.model.rule.positive)

    def most(self, limits: tuple[int, int]) -> int:
        return by_image_size(limits, self.samples.shape)


@register
class Monitor(GatedStudy[MonitorSubject]):
    """Have new images drifted from the labelled ones, how bad is it, and which should be labelled?"""

    name = MONITOR
    title = "Monitor"
    shards_images = True

    require: tuple[str, ...] = option(
        (), title="Rules", help="Fail unless each of these holds, such as drift<=0 or outliers<=0.05."
    )
    slice_by: tuple[str, ...] | None = option(
        None, title="Columns to follow", help="Such as a date or a camera, separated by commas. Auto takes them all."
    )
    to_label: int | None = option(
        None,
        low=0,
        title="Images to draw for labelling",
        help=f"The size of the fair sample. Auto: {_TO_LABEL[0]} small images or {_TO_LABEL[1]} large ones.",
    )

    def prepare(self, loader: Loader) -> MonitorSubject:
        rules = parse_rules(self.require, monitor_measures(registry.schemas()))
        earlier = monitor_behind(loader.workspace, loader.request.cases)
        if loader.request.cases and (earlier is None or earlier.id != loader.request.cases):
            raise UserError("--cases takes an earlier run of monitor, whose images were labelled at the review desk.")
        if loader.request.split != "test":
            raise UserError("New images have no training split. Leave out --split.")
        subject = ModelSubject.load(loader)
        samples = subject.limited(subject.data.test, "test") if earlier is None else _again(earlier, subject)
        _require_enough(samples, subject.data.name)
        reference: Data | Reference
        if references.is_stored(loader.request.reference):
            reference = Reference.read(Path(str(loader.request.reference)))
            _require_same_model(reference, subject)
        else:
            reference = labelled_reference(subject)
            _require_enough(reference.test, f"The reference {reference.name}")
        self._columns(subject.data, samples, subject, self.slice_by)  # refuses an unknown one
        rules = [rule.with_class_among(subject.model.info.classes) for rule in rules]
        return MonitorSubject(**vars(subject), samples=samples, rules=rules, reference=reference, earlier=earlier)

    def rules(self, subject: MonitorSubject) -> list[Rule]:
        return subject.rules

    def figure(self, measure: str, result: Mapping[str, Any]) -> Figure:
        if measure in result["scores"]:
            return Figure.of(result["scores"][measure])
        usual = "No labelled image is of that class." if class_in(measure) else "This run does not measure it."
        return Figure(not_measured=result["not_measured"].get(base_name(measure), usual))

    def passes(self, subject: MonitorSubject, ctx: Context) -> float:
        images = len(subject.samples)
        if isinstance(reference := subject.reference, Data):
            images += min(len(reference.test), subject.most(_REFERENCE_IMAGES))
            images += min(len(reference.train or ()), subject.most(_NEIGHBOURS))
        return _PASSES_PER_IMAGE * images

    def run(self, subject: MonitorSubject, ctx: Context, out: RunWriter) -> MonitorResult:
        model, samples = subject.model, subject.samples
        own_share = _PASSES_PER_IMAGE * len(samples) / self.passes(subject, ctx)
        reference = self._reference(subject, ctx.phase(0, 0.9 * (1 - own_share), "Reading the reference"), out)
        out.reference(reference.as_bytes())
        for record in reference.about["caveats"]:
            ctx.warn(Caveat.of_record(record))

        checks = [*CHECKS, *_plug_in_checks()]
        drawn = torch.randperm(len(samples), generator=ctx.rng("fair sample"))
        pictured = torch.zeros(len(samples), dtype=torch.bool).index_fill(0, drawn[: subject.most(_MAPPED)], True)
        passing = replace(ctx, seed=reference.about["seed"]).phase(0.9 * (1 - own_share), 0.9, "Reading the new images")
        needs_scores = any("scores" in check.needs for check in checks)
        signals = signals_of(model, samples, passing, pictured=pictured, keep_scores=needs_scores)
        new = reference.scored(signals, samples.groups)
        why_no_guess = _why_no_guess(subject, reference)
        guesser = None if why_no_guess else Guesser.of(reference.table)
        images = _image_table(subject, signals, new, guesser, ctx)
        if unanswered := int((new["prediction"] < 0).sum()):
            text = f"The model gave NaN for {plural(unanswered, 'image')}, which the fair sample leaves out."
            ctx.warn(Caveat(Code.NAN_OUTPUTS, text, only=EVERY_MEASURE))

        result = _before_the_checks(subject, reference)
        if guesser:
            result["estimated"] = guesser.guess(new)
        else:
            result["not_measured"]["estimated"] = why_no_guess
        given = self._input(subject, signals, images, new, reference, guesser, ctx, out)
        card = Scorecard(given, _unmet_needs(subject), cast(dict[str, Any], result))
        card.run(checks, ctx.phase(0.9, 0.95))
        result["findings"] = card.findings()

        storing = ctx.phase(0.95, 1, "Storing a fair sample")
        fair = self._fair_sample(subject, drawn[(new["prediction"] >= 0).to_numpy()[drawn.numpy()].tolist()])
        store_for_labelling(subject, samples.take(fair), images.iloc[fair.numpy()], storing, out)
        if subject.earlier:
            Reviews(subject.earlier).copy_to(out.run)
        result |= {"cases": len(fair), "to_label": len(fair)}
        _add_measured(result, subject, images, ctx, out)
        store_sample(samples, signals, new, pictured, reference, out)
        store_examples(monitoring.NEW_EXAMPLES, samples, ctx, out)
        out.table(
            "images", images if subject.data.labelled else images.drop(columns=["label", "label_probability", "clean"])
        )
        out.table(
            "classes",
            class_table(images, model.info.classes, reference.about["written_labels"]).drop(
                columns=["images", "right"]
            ),
        )
        return result

    def _reference(self, subject: MonitorSubject, ctx: Context, out: RunWriter) -> Reference:
        data = subject.reference
        if isinstance(data, Reference):
            return data
        images = data.test.split_groups(subject.most(_REFERENCE_IMAGES), ctx.rng("reference"))[0]
        training = data.train.split(subject.most(_NEIGHBOURS), ctx.rng("neighbours"))[0] if data.train else None
        about = describe_reference(subject.resources.reference_data, subject.request)
        about |= {"model": _identity(subject), "seed": ctx.seed, "guarded": subject.guarded, "caveats": []}
        about |= {"written_labels": data.written_labels, "is_training": data.only_training}
        columns = worth_showing(self._columns(data, images, subject, None))
        reference = Reference.of(about, subject.model, images, training, columns, ctx)
        about["caveats"] += [caveat.record() for caveat in _caveats_of(data, images, reference)]
        subject.resources.notes.clear()  # those caveats have them, and the class names rest on them here
        store_examples(monitoring.REFERENCE_EXAMPLES, images, ctx, out)
        return reference

    def _columns(
        self, data: Data, samples: Samples, subject: ModelSubject, named: tuple[str, ...] | None
    ) -> list[Grouping]:
        cells = slicing_columns(data, samples, subject.request.group, named)
        return by_columns(cells, np.zeros(len(samples), dtype=np.int64), named, decimal_mark(data))

    def _input(
        self,
        subject: MonitorSubject,
        signals: ImageSignals,
        images: pd.DataFrame,
        new: pd.DataFrame,
        reference: Reference,
        guesser: Guesser | None,
        ctx: Context,
        out: RunWriter,
    ) -> MonitorInput:
        samples = replace(subject.samples, labels=torch.tensor(images["label"].to_numpy()))
        columns = self._columns(subject.data, samples, subject, self.slice_by)
        for grouping in columns:
            if grouping.caveat:
                ctx.warn(grouping.caveat)
        setup = AuditSetup(
            columns=columns,
            threat=subject.threat,
            ledger=Ledger.of(samples.ids, samples.labels, samples.groups, subject.model.info.classes),
            guarded=subject.guarded,
            ruled={rule.measure for rule in subject.rules},
        )
        return MonitorInput(
            model=subject.model,
            images=images,
            samples=samples,
            training=subject.resources.reference,
            clean_pass=signals.clean_pass,
            is_labelled=subject.data.labelled,
            has_gradients=subject.model.capabilities.gradients,
            setup=setup,
            sink=FailureSink(lambda failures: None),
            out=out,
            new=new,
            reference=reference,
            guesser=guesser,
        )

    def _fair_sample(self, subject: MonitorSubject, drawn: torch.Tensor) -> torch.Tensor:
        """Return the places of the images to label. Every start of it is a simple random sample."""
        if subject.data.labelled:
            return drawn[:0]
        wanted = subject.most(_TO_LABEL) if self.to_label is None else self.to_label
        if subject.earlier is None or not subject.earlier.has_cases:
            return drawn[:wanted]
        earlier = torch.tensor(pd.Index(subject.samples.ids).get_indexer(subject.earlier.cases().index))
        return torch.cat([earlier, drawn[~torch.isin(drawn, earlier)]])[: max(wanted, len(earlier))]


def _again(earlier: Run, subject: ModelSubject) -> Samples:
    if len(subject.data.test) > earlier.summary["available"]:
        raise UserError(
            f"{subject.data.name} has gained images since run {earlier.id}, so that run's labels are no fair sample of "
            "it. Leave out --cases."
        )
    return images_of(earlier, subject)


def _require_enough(samples: Samples, whose: str) -> None:
    count = len(samples) if samples.groups is None else len(samples.groups.unique())
    if count < MIN_IMAGES:
        things = plural(count, "image" if samples.groups is None else "group")
        raise UserError(
            f"{whose} has only {things}, which is too few to test for drift. It takes at least {MIN_IMAGES}."
        )


def _identity(subject: ModelSubject) -> dict[str, Any]:
    """A function has no weights to be known by."""
    info = subject.model.info
    found = {
        "weights": info.name if subject.spec.is_function else subject.model.fingerprint(),
        "preprocessing": asdict(info.preprocessing),
        "decision rule": asdict(replace(operating_point_of(info), unsure=None)),
    }
    return dict(json.loads(json.dumps(found)))


def _require_same_model(reference: Reference, subject: ModelSubject) -> None:
    for what, value in _identity(subject).items():
        if reference.about["model"][what] != value:
            raise UserError(
                f"The stored reference holds the answers of a model that differs from this one in its {what}. Give "
                "that model, or store the reference again from its images."
            )


def _caveats_of(data: Data, images: Samples, reference: Reference) -> Iterator[Caveat]:
    for note in data.notes:
        yield replace(note, text=f"In the reference: {note.text}")
    if data.skipped:
        yield Caveat(Code.DATA_NOTE, f"{len(data.skipped):,} reference files were skipped, such as {data.skipped[0]}.")
    if data.only_training:
        text = f"{data.name} has training images only. A model is surer of those, so any others seem to have drifted."
        yield Caveat(Code.DATA_NOTE, text)
    if sanity.near_chance_by_class(torch.tensor(reference.table["prediction"].to_numpy()) == images.labels, images):
        text = (
            f"The model is correct on only {counts(reference.accuracy)} reference images, which is near chance, so its "
            "answers say little of the new ones. Run `faultlens check` on the reference."
        )
        yield Caveat(Code.WIRING, text)


def _why_no_guess(subject: MonitorSubject, reference: Reference) -> str:
    if not subject.model.rule.has_scores:
        return "The model returns only classes."
    return (
        "The reference's images trained the model, so they would flatter a guess."
        if reference.about["is_training"]
        else ""
    )


def _plug_in_checks() -> list[AuditCheck]:
    own = [cls for cls in registry.classes() if issubclass(cls, AuditCheck) and not is_built_in(cls)]
    return [cls() for cls in own if not cls.searches]


def _unmet_needs(subject: MonitorSubject) -> dict[str, str]:
    model = subject.model
    needs = {
        "labels": (subject.data.labelled, "The new images have no labels."),
        "scores": (model.rule.has_scores, "The model returns only classes."),
        "probabilities": (model.rule.has_scores, "The model returns only classes."),
        "gradients": (model.capabilities.gradients, "The model gives no gradients."),
        "training_images": (isinstance(subject.reference, Data), "A stored reference holds no images."),
    }
    return {need: reason for need, (is_met, reason) in needs.items() if not is_met}


def _image_table(
    subject: MonitorSubject, signals: ImageSignals, new: pd.DataFrame, guesser: Guesser | None, ctx: Context
) -> pd.DataFrame:
    """Without labels the predictions stand in for them, as in an audit."""
    samples = subject.samples
    if not subject.data.labelled:
        samples = replace(samples, labels=torch.tensor(signals.clean_pass.predictions).clamp_min(0))
    images = image_table(signals.clean_pass, samples, subject.data)
    images = images.rename(columns={name: f"{name} (label file)" for name in monitoring.IMAGE_COLUMNS})
    if not subject.data.labelled:
        images["label_probability"] = images["confidence"]
    kinds = next(by_features(signals.spaces[LAST_LAYER], ctx.derive("kinds")), None)
    return images.assign(
        outlier_score=new["outlier_score"],
        outlier=new["outlier"],
        priority=1 - guesser.chance_correct(new) if guesser else new["outlier_score"].rank(pct=True),
        deepgini=new["deepgini"].where(new["confidence"].notna()),
        kind=kinds.codes if kinds else 0,
    )


def _before_the_checks(subject: MonitorSubject, reference: Reference) -> MonitorResult:
    classes = subject.model.info.classes
    folder = folder_of(subject.samples)
    is_users_folder = folder is not None and not folder.is_relative_to(subject.loader.workspace.cache)
    return MonitorResult(
        measures={measure.name: asdict(measure) for measure in (CLEAN, RECALL)},
        scores={},
        not_measured={},
        findings=[],
        check_tables={},
        notes=[],
        drift=None,
        estimated=None,
        images=len(subject.samples),
        available=len(subject.data.test),
        classes=classes,
        class_keys=class_keys(classes),
        reference=AboutTheReference(
            name=reference.about["name"], clean=reference.accuracy, neighbours=reference.training_images
        ),
        stored_reference=references.REFERENCE_FILE,
        cases=0,
        to_label=0,
        images_folder=str(folder) if is_users_folder else None,
        has_class_names=bool(subject.spec.classes),
    )


def _add_measured(
    result: MonitorResult, subject: MonitorSubject, images: pd.DataFrame, ctx: Context, out: RunWriter
) -> None:
    """Add the accuracy, from the data's own labels or from those that its fair sample has so far."""
    samples = subject.samples
    labels = images[["image", "label", "prediction"]].assign(review=Verdict.RELABELLED.value)
    if not subject.data.labelled:
        labels = labelling.unbroken_start(labelling.labels_in(out.run))
    if labels.empty:
        result["not_measured"] |= dict.fromkeys((CLEAN.name, RECALL.name), _NO_LABELS)
        return

    def scores(rows: pd.DataFrame) -> dict[str, Any]:
        if not subject.data.labelled:
            return labelling.fair_scores(rows, result["class_keys"])
        ledger = Ledger.of(samples.ids, samples.labels, samples.groups, result["classes"])
        found = ledger.without(images["image"].drop(rows.index).tolist()).clean_scores(images)
        return {name: value for name, value in found.items() if base_name(name) in (CLEAN.name, RECALL.name)}

    result["scores"] |= scores(labels)
    labelled = samples.take(torch.tensor(images["image"].isin(labels["image"]).to_numpy()))
    training = subject.resources.reference_data.train if isinstance(subject.reference, Data) else None
    if leaked := subject.leaked_among(labelled, training, decode=False):
        others = labels[~labels["image"].isin(leaked)]
        result["without_leaks"] = scores(others) if len(others) else {}
        text = (
            f"{len(leaked):,} of the {len(labels):,} labelled images trained the model, such as {min(leaked)}. A rule "
            "must hold without them too."
        )
        ctx.warn(Caveat(Code.LEAKED_IMAGES, text, only=(CLEAN.name, RECALL.name)))
