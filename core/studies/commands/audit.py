"""`faultlens audit`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, cast

import pandas as pd
import torch

from faultlens.core.base import Caveat, Code, Rate, UserError, option
from faultlens.core.base.caveats import base_name, texts
from faultlens.core.base.phrases import counts, percent
from faultlens.core.checks.check import AuditCheck, AuditInput, AuditSetup
from faultlens.core.checks.clean_pass import class_table, classify, confusion_table, image_table, store_probabilities
from faultlens.core.checks.columns import by_columns
from faultlens.core.checks.label_file import decimal_mark, label_rows, slicing_columns, split_sheet
from faultlens.core.checks.label_noise import store_mistakes
from faultlens.core.checks.operating_point import MIN_TO_SUGGEST
from faultlens.core.checks.scorecard import Scorecard
from faultlens.core.engine import Context, Corruption, register
from faultlens.core.engine.kinds import registry
from faultlens.core.engine.kinds.corruption import SEVERITIES
from faultlens.core.engine.samples import is_small
from faultlens.core.evaluation.cases import storing
from faultlens.core.evaluation.copies import redundant
from faultlens.core.evaluation.probes import probe
from faultlens.core.evaluation.replay import load_suite
from faultlens.core.methods.corruptions.sets import BUILT_IN
from faultlens.core.results.audit import AuditResult, written_labels
from faultlens.core.results.audit_findings import MISMATCH, NO_ACCURACY
from faultlens.core.results.baseline_file import baseline_named
from faultlens.core.results.copies import CLEAN_SPLIT
from faultlens.core.results.measures import (
    CLEAN,
    CORRUPTED,
    LEAKED,
    NAMED_SLICE,
    REGRESSED,
    ROBUST,
    class_in,
    class_keys,
    known_measures,
)
from faultlens.core.results.per_image import PerImageResults, variant_column
from faultlens.core.results.requirements import Figure, bearing_on, figures_of
from faultlens.core.results.rules import Rule, folded, parse_rules
from faultlens.core.store import named_slices
from faultlens.core.store.named_slices import NamedSlice
from faultlens.core.store.writer import RunWriter
from faultlens.core.studies.runner.baseline import compare_with, require_comparable
from faultlens.core.studies.runner.gate import GatedStudy, require_labels
from faultlens.core.studies.runner.loader import Loader
from faultlens.core.studies.runner.subject import ModelSubject, SampledSubject

# The usual samples go by the images' size and never by the model's, so that any two models get the same images.
_CORRUPTED_THUMBNAILS = 300
_CORRUPTED_PHOTOGRAPHS = 32
_ATTACKED_THUMBNAILS = 200
_ATTACKED_PHOTOGRAPHS = 50
_SAMPLE_SCALES = {"usual": 1, "large": 10}
_PASSES_TO_CLASSIFY = 0.5  # each of these is for one image
_PASSES_PER_VARIANT = 0.6
_PASSES_TO_ATTACK = 10
_TIME_FOR_MISTAKES = 0.2  # as a share of the time budget

_REASONS = {
    "labels": "The images have no labels.",
    "scores": "The model returns only classes.",
    "probabilities": "The model returns only classes.",
    "gradients": "The model gives no usable gradients. `faultlens evaluate` searches without.",
    "training_images": "The data has no training images. Give some with --reference.",
}


@dataclass(frozen=True, kw_only=True)
class AuditSubject(SampledSubject):
    setup: AuditSetup
    rules: list[Rule]
    baseline: PerImageResults | None


@register
class Audit(GatedStudy[AuditSubject]):
    """Can this model ship? One scorecard, and what is most wrong."""

    name = "audit"
    title = "Audit"
    takes_suite = True
    shards_images = True
    checks_set_up = True

    require: tuple[str, ...] = option(
        (), title="Rules", help="Fail unless each of these holds, such as clean>=0.9 or regressed<=5."
    )
    slice_by: tuple[str, ...] | None = option(
        None, title="Columns to slice by", help="Columns of the label file, separated by commas. Auto takes them all."
    )
    samples: str = option(
        "usual",
        choices=tuple(_SAMPLE_SCALES),
        help="Large gives the corruptions and the attacks ten times the images, as a GPU can afford.",
    )
    corrupted_images: int | None = option(
        None,
        low=0,
        title="Images for corruptions",
        help=f"Auto: {_CORRUPTED_THUMBNAILS} small images or {_CORRUPTED_PHOTOGRAPHS} large ones. 0 leaves this out.",
    )
    attacked_images: int | None = option(
        None,
        low=0,
        title="Images to attack",
        help=f"Auto: {_ATTACKED_THUMBNAILS} small images or {_ATTACKED_PHOTOGRAPHS} large ones. 0 leaves this out.",
    )
    corruptions: tuple[Corruption, ...] = option(BUILT_IN, help="The corruptions to try.")
    target_recall: float | None = option(
        None, low=0, high=1, help="Suggest the threshold that gives the positive class this recall."
    )
    checks: tuple[AuditCheck, ...] = option((), help="The checks to run. Clean accuracy is always measured.")

    @property
    def finds_copies(self) -> bool:
        return any(LEAKED in check.measures for check in self.checks)

    def prepare(self, loader: Loader) -> AuditSubject:
        rules = parse_rules(self.require, known_measures(registry.schemas()))
        named = loader.request.baseline
        baseline = None if named is None else baseline_named(named, loader.workspace)
        subject = ModelSubject.load(loader).sampled()
        if rules:
            require_labels(subject.data, "--require")
        classes = subject.model.info.classes
        slices = named_slices.listed(loader.workspace)
        rules = [rule.with_class_among(classes, [one.name for one in slices]) for rule in rules]
        setup = self._setup(subject, rules, slices)
        if self.target_recall is not None:
            _require_enough_to_suggest(subject)
        _require_distinct_measures(self.checks, setup)
        if baseline:
            tried = self.corruptions if setup.corrupted_images else ()
            variants = [variant_column(one.name, severity) for one in tried for severity in SEVERITIES]
            require_comparable(baseline, subject, variants, attacks=setup.attacked_images > 0)
        return AuditSubject(**vars(subject), setup=setup, rules=rules, baseline=baseline)

    def rules(self, subject: AuditSubject) -> list[Rule]:
        return subject.rules

    def figure(self, measure: str, result: Mapping[str, Any]) -> Figure:
        if value := figures_of(result).get(measure):
            is_of_all_images = measure != "replayed" and class_in(measure) is None
            images = result["sampled"].get(measure, result["images"]) if is_of_all_images else None
            return Figure.of(value, images)
        if base_name(measure) != REGRESSED:
            usual = (
                "This run does not measure it."
                if class_in(measure) is None
                else "No image of that class or slice counts."
            )
            return Figure(not_measured=result["not_measured"].get(base_name(measure), usual))
        if "comparison" in result and "clean" in result["comparison"]["measures"]:
            return Figure(not_measured="No image of that class was compared.")
        if "comparison" in result:
            return Figure(not_measured=result["comparison"]["not_compared"]["clean"])
        return Figure(not_measured="There is no baseline to count against. Give one with --baseline.")

    def gate(self, subject: AuditSubject, result: Mapping[str, Any], caveats: Sequence[Caveat]) -> dict[str, Any]:
        """Each score gets its doubts, whether or not a rule names it."""
        known = [caveat for caveat in caveats if caveat.code.word not in self.accept]
        doubts = {
            measure: texts(bearing_on(measure, known, leaks_aside=measure in result.get("without_leaks", ())))
            for measure in result["scores"]
        }
        return {"doubts": doubts, "requirements": [], **super().gate(subject, result, caveats)}

    def passes(self, subject: AuditSubject, ctx: Context) -> float:
        setup = subject.setup
        classified = len(subject.samples) + (len(setup.suite.samples) if setup.suite else 0)
        variants = setup.corrupted_images * len(self.corruptions) * len(SEVERITIES)
        attacking = setup.attacked_images * _PASSES_TO_ATTACK
        return classified * _PASSES_TO_CLASSIFY + variants * _PASSES_PER_VARIANT + attacking

    def run(self, subject: AuditSubject, ctx: Context, out: RunWriter) -> AuditResult:
        model = subject.model
        samples = subject.samples
        data = subject.data
        needs = {need for check in self.checks for need in check.needs}

        watched = subject.setup.watched if data.labelled else model.rule.positive
        classifying = ctx.phase(0, 0.1, "Classifying")
        clean_pass = classify(model, samples, classifying, watched=watched, keep_scores="scores" in needs)
        store_probabilities(clean_pass, samples, model, out)
        images = image_table(clean_pass, samples, data)
        untested = pd.Series(pd.NA, index=images.index, dtype="boolean")
        images.insert(images.columns.tolist().index("clean") + 1, "robust", untested)
        clean = samples.rate(torch.tensor(images["clean"].to_numpy()))
        if data.labelled:
            ctx.announce(f"The model classifies {counts(clean)} images correctly ({percent(clean)}).", is_settled=True)
        _warn_of_gaps(subject, images, ctx)
        training = subject.resources.reference
        available = {"labels": data.labelled, "gradients": True, "training_images": training is not None}
        available |= dict.fromkeys(("scores", "probabilities"), model.rule.has_scores)
        unmet = {need: reason for need, reason in _REASONS.items() if not available[need]}

        result = self._before_the_checks(subject, clean)
        for finding in result["findings"]:
            ctx.journal.on_finding(finding["sentence"])
        about = {"data": data.name, "split": subject.request.split}
        with storing(model, subject.threat, ctx, out.cases_folder(), **about) as sink:
            audit = AuditInput(
                model=model,
                images=images,
                samples=samples,
                training=training,
                clean_pass=clean_pass,
                is_labelled=data.labelled,
                leaked=subject.leaked,
                leaks_may_be_chance=subject.leaks_may_be_chance,
                copies=subject.copies,
                has_gradients=True,  # until the probes say
                setup=subject.setup,
                sink=sink,
                out=out,
            )
            card = Scorecard(audit, unmet, cast(dict[str, Any], result))
            card.run([check for check in self.checks if check.comes_first], ctx.phase(0.1, 0.12))
            _probe_the_model(card, clean, ctx.phase(0.12, 0.17, "Checking the preprocessing"))
            card.run([one for one in self.checks if not (one.comes_first or one.searches)], ctx.phase(0.17, 0.2))
            timed = ctx.within(subject.request.seconds)
            if data.labelled:
                storing_ctx = timed.phase(0.2, 0.25, "Storing the mistakes").with_share_of_time(_TIME_FOR_MISTAKES)
                result["notes"] += store_mistakes(model, samples, images, storing_ctx, sink)
            card.run([check for check in self.checks if check.searches], timed.phase(0.25, 1))
        result["findings"] = card.findings()
        result["cases"] = len(out.run.cases())

        classes = class_table(images, model.info.classes, data.written_labels)
        out.table("classes", classes)
        out.table("images", images)
        if data.labelled:
            out.table("confusion", confusion_table(images))
            rows, result["label_file"] = label_rows(data, samples, written_labels(classes))
            out.table("label_file", rows)
        if subject.copies and len(subject.copies.table) and subject.request.split == "test":
            dropped = {*subject.leaked, *redundant(subject.copies.table)}
            out.table(CLEAN_SPLIT, split_sheet(data, samples.without(dropped), written_labels(classes)))
        if subject.baseline:
            named = _classes_named(subject.rules)
            suite = subject.setup.suite.samples if subject.setup.suite else None
            result["comparison"] = compare_with(subject.baseline, result, subject, suite, named, ctx, out)
        for text in _notes_on_rules(subject.rules, result):
            ctx.warn(Caveat(Code.RULE_NOTE, text))
        return result

    def _setup(self, subject: SampledSubject, rules: list[Rule], slices: list[NamedSlice]) -> AuditSetup:
        samples = subject.samples
        request = subject.request
        corrupted, attacked = _CORRUPTED_PHOTOGRAPHS, _ATTACKED_PHOTOGRAPHS
        if is_small(samples.shape):
            corrupted, attacked = _CORRUPTED_THUMBNAILS, _ATTACKED_THUMBNAILS
        corrupted *= _SAMPLE_SCALES[self.samples]
        attacked *= _SAMPLE_SCALES[self.samples]
        if self.corrupted_images is not None:
            corrupted = self.corrupted_images
        if self.attacked_images is not None:
            attacked = self.attacked_images
        measured = [measure for check in self.checks for measure in check.measures]
        cells = slicing_columns(subject.data, samples, request.group, self.slice_by)
        suite = None
        if request.suite:
            suite = load_suite(subject.loader.suite_folder(), subject.model.info, subject.resources.wanted)
        return AuditSetup(
            columns=by_columns(cells, samples.labels.numpy(), self.slice_by, decimal_mark(subject.data)),
            threat=subject.threat,
            attacked_images=min(attacked, len(samples)) if ROBUST in measured else 0,
            corruptions=self.corruptions,
            corrupted_images=min(corrupted, len(samples)) if CORRUPTED in measured else 0,
            suite=suite,
            ledger=subject.ledger(map(class_keys(subject.model.info.classes).index, _classes_named(rules))),
            guarded=subject.guarded,
            watched=subject.watched_class if subject.data.labelled else None,
            target_recall=self.target_recall,
            named_slices=slices,
            ruled={rule.measure for rule in rules},
            split=request.split,
            is_test_split=request.split == "test" and not subject.data.only_training,
        )

    def _before_the_checks(self, subject: AuditSubject, clean: Rate) -> AuditResult:
        """Return the result of the clean pass alone. The checks then add to it."""
        chosen = [measure.name for check in self.checks for measure in check.measures_in(subject.setup)]
        not_measured = {
            measure.name: f"No {'corruption' if measure.part_of else 'check'} that measures it was chosen."
            for measure in known_measures(registry.schemas())
            if measure.name not in (*chosen, CLEAN.name, REGRESSED) and measure.by_class != "only"
        }
        is_labelled = subject.data.labelled
        return AuditResult(
            measures={CLEAN.name: asdict(CLEAN)},
            scores={CLEAN.name: clean} if is_labelled else {},
            not_measured=not_measured if is_labelled else not_measured | {CLEAN.name: _REASONS["labels"]},
            findings=[] if is_labelled else [NO_ACCURACY.record(self.name)],
            check_tables={},
            sampled={},
            sample_clean={},
            images=len(subject.samples),
            classes=subject.model.info.classes,
            wrongly_wired=False,
            weak_slices=[],
            slices_tested=0,
            worst={},
            calibration=None,
            suspects=0,
            threat=subject.threat.describe(),
            untested=0,
            cases=0,
            notes=[],
            shortcuts=[],
            shown_regions=[],
            training_images=len(subject.resources.reference or ()),
        )


def _probe_the_model(card: Scorecard, clean: Rate, ctx: Context) -> None:
    """Find out whether its preprocessing fits and whether it has gradients, for the checks that are yet to run."""
    ctx.progress(0, 1)
    has_mismatch, has_gradients = probe(card.audit.model, card.audit.samples, clean, ctx, thorough=True)
    card.audit = replace(card.audit, has_mismatch=has_mismatch, has_gradients=has_gradients)
    if not has_gradients:
        card.unmet = {**card.unmet, "gradients": _REASONS["gradients"]}
    if has_mismatch:
        card.result["wrongly_wired"] = True
        card.result["findings"].append(MISMATCH.record(Audit.name))
        ctx.journal.on_finding(MISMATCH.sentence)


def _classes_named(rules: Sequence[Rule]) -> list[str]:
    return [rule.of_class for rule in rules if rule.of_class is not None and rule.about != NAMED_SLICE]


def _require_distinct_measures(checks: Sequence[AuditCheck], setup: AuditSetup) -> None:
    """A rule on a name that two measures share would be judged on whichever came last."""
    owners = dict.fromkeys((CLEAN.name, REGRESSED), "the audit itself")
    for check in checks:
        for measure in check.measures_in(setup):
            name = folded(measure.name)
            if name in owners:
                raise UserError(
                    f"The check {check.name} and {owners[name]} both have a measure named {measure.name}. Rename one, "
                    "or leave one out with --set checks."
                )
            owners[name] = f"the check {check.name}"


def _require_enough_to_suggest(subject: SampledSubject) -> None:
    require_labels(subject.data, "target_recall")
    positive = subject.model.rule.positive
    if positive is None or not subject.model.rule.has_scores:
        raise UserError("target_recall needs a model that returns scores, and the class to find: give --positive.")
    own = subject.samples.take(subject.samples.labels == positive)
    items = len(own) if own.groups is None else len(own.groups.unique())
    if items < MIN_TO_SUGGEST:
        raise UserError(f"target_recall needs at least {MIN_TO_SUGGEST} items of the positive class, and has {items}.")


def _warn_of_gaps(subject: AuditSubject, images: pd.DataFrame, ctx: Context) -> None:
    if unanswered := int((images["prediction"] < 0).sum()):
        ctx.warn(Caveat(Code.NAN_OUTPUTS, f"The model gave NaN for {unanswered:,} images, which count as wrong."))
    lacking = sorted(set(subject.whole_split().labels.tolist()) - set(subject.samples.labels.tolist()))
    if lacking and subject.data.labelled:
        text = (
            f"The sample of --limit has no image of {len(lacking):,} of the data's classes, such as "
            f"{subject.model.info.classes[lacking[0]]}, so the worst class is not known. Give a larger limit, or none."
        )
        ctx.warn(Caveat(Code.CLASSES_LEFT_OUT, text))


def _notes_on_rules(rules: list[Rule], result: AuditResult) -> Iterator[str]:
    for rule in rules:
        if rule.favours_worse:
            yield f"The rule {rule.text} is met by worse models. Is its sign the wrong way?"
        if sample := result["sampled"].get(rule.measure):
            option_name = "attacked_images" if rule.measure == "robust" else "corrupted_images"
            yield (
                f"The rule {rule.text} was judged on a sample of {sample:,} of the {result['images']:,} images. For "
                f"all of them, give --set {option_name}={result['images']}."
            )
