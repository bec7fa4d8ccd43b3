"""`faultlens audit`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import torch

from faultlens.core.base.caveats import Caveat, Code, texts
from faultlens.core.base.method import option
from faultlens.core.base.rates import rate
from faultlens.core.checks import accuracy
from faultlens.core.checks.clean_pass import classify
from faultlens.core.checks.columns import by_columns
from faultlens.core.checks.costly_parts import CostlyParts
from faultlens.core.checks.groupings import Grouping
from faultlens.core.checks.label_file import decimal_mark, label_rows, other_columns
from faultlens.core.checks.scorecard import Scorecard
from faultlens.core.checks.tables import class_table, image_table
from faultlens.core.engine.inspection.sanity import near_chance
from faultlens.core.engine.kinds import registry
from faultlens.core.engine.kinds.corruption import SEVERITIES, Corruption
from faultlens.core.engine.kinds.registry import register
from faultlens.core.engine.pixels import to_bytes
from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.samples import is_small
from faultlens.core.evaluation.cases import storing
from faultlens.core.evaluation.probes import probe
from faultlens.core.methods.corruptions.sets import BUILT_IN
from faultlens.core.reports.export.labels import written_labels
from faultlens.core.reports.text.corruptions import variant_column
from faultlens.core.reports.views.audit_records import AuditResult
from faultlens.core.reports.views.scoresheets import scoresheet_named
from faultlens.core.reports.views.studies.audit import EXAMPLES, STILL_FAILING
from faultlens.core.results.requirements import Figure, bearing_on, figures_of
from faultlens.core.results.rules import REGRESSED, Rule, measure_names, parse_rules
from faultlens.core.results.scoresheet import Scoresheet
from faultlens.core.store.writer import RunWriter
from faultlens.core.studies.commands.replay import replay_suite, with_suite
from faultlens.core.studies.runner.baseline import compare_with, require_comparable
from faultlens.core.studies.runner.gate import GatedStudy, require_labels
from faultlens.core.studies.runner.loader import Loader
from faultlens.core.studies.runner.subject import ModelSubject, SampledSubject

# The usual samples go by the images' size and never by the model's, so that any two models get the same images.
_CORRUPTED_THUMBNAILS = 300
_CORRUPTED_PHOTOGRAPHS = 32
_ATTACKED_THUMBNAILS = 200
_ATTACKED_PHOTOGRAPHS = 50
_PASSES_TO_CLASSIFY = 0.5  # each of these is for one image
_PASSES_PER_VARIANT = 0.6
_PASSES_TO_ATTACK = 10

_NO_LABELS = "The images have no labels."
_TRAINED_ON = "Suspect labels mean little on images that the model was trained on: it has learnt the wrong ones too."


@dataclass(frozen=True, kw_only=True)
class AuditSubject(SampledSubject):
    columns: list[Grouping]  # of the label file
    suite: SampledSubject | None
    rules: list[Rule]
    baseline: Scoresheet | None


@register
class Audit(GatedStudy[AuditSubject]):
    """Can this model ship? One scorecard, and what is most wrong."""

    name = "audit"
    title = "Audit"
    takes_suite = True
    checks_set_up = True

    require: tuple[str, ...] = option(
        (), title="Rules", help="Fail unless each of these holds, such as clean>=0.9 or regressed<=5."
    )
    slice_by: tuple[str, ...] | None = option(
        None, title="Columns to slice by", help="Columns of the label file, separated by commas. Auto takes them all."
    )
    corrupted_images: int | None = option(
        None,
        low=0,
        title="Images for everyday changes",
        help=f"Auto: {_CORRUPTED_THUMBNAILS} small images or {_CORRUPTED_PHOTOGRAPHS} large ones. 0 leaves this out.",
    )
    attacked_images: int | None = option(
        None,
        low=0,
        title="Images to attack",
        help=f"Auto: {_ATTACKED_THUMBNAILS} small images or {_ATTACKED_PHOTOGRAPHS} large ones. 0 leaves this out.",
    )
    corruptions: tuple[Corruption, ...] = option(BUILT_IN, help="The everyday changes to try.")

    def prepare(self, loader: Loader) -> AuditSubject:
        rules = parse_rules(self.require, measure_names(registry.schemas()))
        named = loader.request.baseline
        baseline = None if named is None else scoresheet_named(named, loader.workspace)
        subject = ModelSubject.load(loader).sampled()
        if rules:
            require_labels(subject.data, "--require")
        samples = subject.samples
        cells = other_columns(subject.data, samples)
        columns = by_columns(cells, samples.labels.numpy(), self.slice_by, decimal_mark(subject.data))
        suite = with_suite(subject) if loader.request.suite else None
        corrupted, attacked = self._sample_sizes(subject)
        variants = [variant_column(one.name, severity) for one in self.corruptions for severity in SEVERITIES]
        if baseline:
            require_comparable(baseline, subject, variants if corrupted else [], attacks=attacked > 0)
        return AuditSubject(**vars(subject), columns=columns, suite=suite, rules=rules, baseline=baseline)

    def rules(self, subject: AuditSubject) -> list[Rule]:
        return subject.rules

    def figure(self, measure: str, result: Mapping[str, Any]) -> Figure:
        if value := figures_of(result).get(measure):
            images = None if measure == "replayed" else result["sampled"].get(measure, result["images"])
            return Figure.of(value, images)
        if measure != REGRESSED:
            return Figure(not_measured=result["not_measured"].get(measure, "This run does not measure it."))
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
        classified = len(subject.samples) + (len(subject.suite.samples) if subject.suite else 0)
        corrupted, attacked = self._sample_sizes(subject)
        variants = corrupted * len(self.corruptions) * len(SEVERITIES)
        return classified * _PASSES_TO_CLASSIFY + variants * _PASSES_PER_VARIANT + attacked * _PASSES_TO_ATTACK

    def run(self, subject: AuditSubject, ctx: Context, out: RunWriter) -> AuditResult:
        model = subject.model
        samples = subject.samples
        data = subject.data
        request = subject.request
        card = Scorecard(images=len(samples))

        seen = classify(model, samples, ctx.phase(0, 0.1, "Classifying"))
        images = image_table(seen, samples, data)
        robust = pd.Series(pd.NA, index=images.index, dtype="boolean")
        images.insert(images.columns.tolist().index("clean") + 1, "robust", robust)
        classes = class_table(images, model.info.classes, data.written_labels)
        out.table("classes", classes)
        unanswered = int((images["prediction"] < 0).sum())
        text = f"The model gave NaN for {unanswered:,} images, which count as wrong."
        ctx.warn(Caveat(Code.NAN_OUTPUTS, text), when=unanswered > 0)
        found = accuracy.Accuracy()
        if data.labelled:
            _warn_of_classes_left_out(subject, ctx)
            found = accuracy.analyse(images, seen, model.info.classes, subject.columns, subject.leaked, card, ctx, out)
        else:
            card.leave_out(accuracy.MEASURES, _NO_LABELS)

        ctx.phase(0.1, 0.15, "Looking for wiring faults").progress(0, 1)
        clean = rate(int(images["clean"].sum()), len(images))
        wrongly_wired, gradients = probe(model, samples, clean, ctx, thorough=True)
        is_wiring_checked = data.labelled and not near_chance(clean, samples)
        _replay(subject, card, ctx.phase(0.15, 0.2), out, is_wiring_checked=is_wiring_checked)

        corrupted, attacked = self._sample_sizes(subject)
        timed = ctx.within(request.seconds)
        with storing(model, subject.threat, ctx, out.cases_folder(), data=data.name, split=request.split) as sink:
            parts = CostlyParts(model, samples, images, card, sink)
            parts.store_mistakes(found.mistakes, timed.phase(0.2, 0.25, "Storing the mistakes"))
            untested = parts.attack(subject.threat, attacked, gradients, timed.phase(0.25, 0.4, "Attacking"))
            parts.corrupt(self.corruptions, corrupted, timed.phase(0.4, 1, "Trying everyday changes"), out)
        out.table("images", images)

        if data.labelled and (request.split != "test" or data.only_training or subject.leaked):
            card.notes.append(_TRAINED_ON)
        result = AuditResult(
            scores=card.scores,
            not_measured=card.not_measured,
            sampled=card.sampled,
            sample_clean=card.sample_clean,
            images=card.images,
            classes=model.info.classes,
            wrongly_wired=wrongly_wired,
            weak_slices=found.weak_slices,
            slices_tested=found.slices_tested,
            worst=card.worst,
            calibration=found.calibration,
            suspects=found.suspects,
            threat=subject.threat.describe(),
            untested=untested,
            cases=len(out.run.cases()),
            notes=card.notes,
        )
        if data.labelled:
            rows, result["label_file"] = label_rows(data, samples, written_labels(classes))
            out.table("label_file", rows)
        if card.without_leaks:
            result["without_leaks"] = card.without_leaks
        if subject.baseline:
            suite = subject.suite.samples if subject.suite else None
            result["comparison"] = compare_with(subject.baseline, result, samples, suite, ctx, out)
        for text in _notes_on_rules(subject.rules, card):
            ctx.warn(Caveat(Code.RULE_NOTE, text))
        return result

    def _sample_sizes(self, subject: SampledSubject) -> tuple[int, int]:
        """Return how many images get the everyday changes, and how many the attacks."""
        samples = subject.samples
        corrupted, attacked = _CORRUPTED_PHOTOGRAPHS, _ATTACKED_PHOTOGRAPHS
        if is_small(samples.shape):
            corrupted, attacked = _CORRUPTED_THUMBNAILS, _ATTACKED_THUMBNAILS
        if self.corrupted_images is not None:
            corrupted = self.corrupted_images
        if self.attacked_images is not None:
            attacked = self.attacked_images
        return min(corrupted, len(samples)), min(attacked, len(samples))


def _warn_of_classes_left_out(subject: AuditSubject, ctx: Context) -> None:
    lacking = sorted(set(subject.whole_split().labels.tolist()) - set(subject.samples.labels.tolist()))
    if lacking:
        text = (
            f"The sample of --limit has no image of {len(lacking):,} of the data's classes, such as "
            f"{subject.model.info.classes[lacking[0]]}, so the worst class is not known. Give a larger limit, or none."
        )
        ctx.warn(Caveat(Code.CLASSES_LEFT_OUT, text))


def _notes_on_rules(rules: list[Rule], card: Scorecard) -> Iterator[str]:
    for rule in rules:
        if rule.favours_worse:
            yield f"The rule {rule.text} is met by worse models. Is its sign the wrong way?"
        if sample := card.sampled.get(rule.measure):
            option_name = "attacked_images" if rule.measure == "robust" else "corrupted_images"
            yield (
                f"The rule {rule.text} was judged on a sample of {sample:,} of the {card.images:,} images. For all of "
                f"them, give --set {option_name}={card.images}."
            )


def _replay(subject: AuditSubject, card: Scorecard, ctx: Context, out: RunWriter, *, is_wiring_checked: bool) -> None:
    suite = subject.suite
    if suite is None:
        card.leave_out(["replayed"], "No suite was given.")
        return
    for note in suite.data.notes:
        replace(ctx, measures=("replayed",)).warn(note)
    card.score("replayed", replay_suite(suite, ctx, out, is_wiring_checked=is_wiring_checked)["replayed"])
    failing = torch.tensor(~out.run.table("replay")["fixed"].to_numpy()).nonzero()[:EXAMPLES, 0]
    if len(failing):
        out.pictures(STILL_FAILING, to_bytes(suite.samples.load(failing, torch.device("cpu")).x).numpy())
