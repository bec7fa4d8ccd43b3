"""What the runner adds to every study: the caveats about its inputs, its tables, and its gate."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from faultlens.core.base import Caveat, Code, rate
from faultlens.core.base.caveats import NO_MEASURE, base_name, texts
from faultlens.core.engine import Context
from faultlens.core.engine.kinds import registry
from faultlens.core.inputs.data.groups import ungrouped_id_notes
from faultlens.core.inputs.models.function import FunctionModel
from faultlens.core.results.counting import recounted
from faultlens.core.results.measures import REGRESSED, class_in, class_keys
from faultlens.core.results.per_image import CONTENTS
from faultlens.core.results.rare_classes import hidden_failures
from faultlens.core.results.requirements import figures_of
from faultlens.core.results.rules import Rule
from faultlens.core.store.writer import RunWriter
from faultlens.core.studies.runner.gate import GatedStudy
from faultlens.core.studies.runner.leakage import leak_caveats, training_leak_caveats, with_copies, with_leaks
from faultlens.core.studies.runner.notes import (
    SKIPPED_SHARE_ALLOWED,
    about_the_model,
    case_notes,
    data_notes,
    model_notes,
)
from faultlens.core.studies.runner.recounting import with_class_scores
from faultlens.core.studies.runner.regressions import store_contents
from faultlens.core.studies.runner.study import Study
from faultlens.core.studies.runner.subject import DataSubject, ModelSubject, SampledSubject, Subject, TrainingSubject


def begin(study: Study[Any], subject: Subject, ctx: Context) -> Subject:
    """Warn of what is known before the work, and return the subject with its leaked images found."""
    for caveat in _opening_caveats(study, subject):
        ctx.warn(caveat)
    if not isinstance(subject, SampledSubject):
        return subject
    rules = _rules(study, subject)
    if subject.data.labelled and subject.samples.groups is None and (study.checks_set_up or rules):
        for caveat in ungrouped_id_notes(subject.data, subject.whole_split()):
            ctx.warn(caveat)
    if subject.data.labelled and not subject.request.suite_is_data and (rules or study.finds_copies):
        return with_copies(subject, rules, ctx.phase(0, 0, "Looking for copies"))
    return with_leaks(subject, thorough=study.checks_set_up)


def _rules(study: Study[Any], subject: ModelSubject) -> list[Rule]:
    return study.rules(subject) if isinstance(study, GatedStudy) else []


def complete(
    study: Study[Any], result: Mapping[str, Any], subject: Subject, ctx: Context, out: RunWriter
) -> dict[str, Any]:
    """Return the summary to store. The gate comes last, so that no caveat can come too late for it."""
    summary = dict(result)
    if isinstance(subject, ModelSubject) and subject.reported and "images" not in out.run.table_names():
        out.table("images", pd.DataFrame({"image": subject.reported.ids, "label": subject.reported.labels}))
    if isinstance(subject, DataSubject):
        for note in subject.resources.notes:
            ctx.warn(note)
        if not subject.data.labelled and not subject.loader.reads_new_images:
            summary |= {"clean": rate(0, 0), "labelled": False}
    if isinstance(subject, ModelSubject):
        summary |= about_the_model(subject)
    if isinstance(subject, SampledSubject):
        store_contents(subject.samples, out)
        summary = with_class_scores(summary, subject, out)
    if isinstance(subject, SampledSubject) and subject.data.labelled:
        summary |= _leaks(subject, summary, _rules(study, subject), ctx, out)
    figures = figures_of(summary)
    if isinstance(study, GatedStudy) and isinstance(subject, ModelSubject):
        for caveat in hidden_failures(study.rules(subject), figures, subject.guarded_keys):
            ctx.warn(caveat)

    caveats = _with_true_cause(ctx.journal.caveats, subject)
    accepted: tuple[str, ...] = ()
    if isinstance(study, GatedStudy):
        summary |= study.gate(subject, summary, caveats)
        accepted = study.accept
    measures = list(figures)
    if CONTENTS in out.run.table_names() and REGRESSED not in measures:  # it may serve as a baseline
        measures.append(REGRESSED)
    own_tables = {name: f"tables/{name}.parquet" for name in out.run.table_names()}
    return summary | {
        "tables": own_tables | summary.get("tables", {}),
        "warnings": texts(caveats),
        "caveats": [caveat.in_result(measures, accepted) for caveat in caveats],
    }


def _with_true_cause(caveats: list[Caveat], subject: Subject) -> list[Caveat]:
    """A search ends at `max_queries` just as it does when time is up, and says so in those words."""
    network = subject.model.network if isinstance(subject, ModelSubject) else None
    if not (isinstance(network, FunctionModel) and network.is_spent):
        return caveats
    text = "This result is partial: max_queries was reached before every image was tested to the end. Allow more."
    cut_short = [replace(caveat, text=text) for caveat in caveats if caveat.code is Code.OUT_OF_TIME]
    others = [caveat for caveat in caveats if caveat.code is not Code.OUT_OF_TIME]
    return [*others, *(cut_short or [Caveat(Code.OUT_OF_TIME, text, only=("broken", "robust"))])]


def _opening_caveats(study: Study[Any], subject: Subject) -> Iterator[Caveat]:
    if isinstance(subject, DataSubject):
        max_skipped = study.max_skipped if isinstance(study, GatedStudy) else SKIPPED_SHARE_ALLOWED
        yield from data_notes(subject, makes_model=study.makes_model, max_skipped=max_skipped)
    if isinstance(subject, ModelSubject):
        yield from model_notes(subject)
    if isinstance(subject, TrainingSubject):
        yield from case_notes(subject)
        yield from training_leak_caveats(subject)
    for text in (*registry.plugin_problems(), *registry.displacements(study)):
        yield Caveat(Code.PLUG_IN, text, only=NO_MEASURE)


def _leaks(
    subject: SampledSubject, result: Mapping[str, Any], rules: list[Rule], ctx: Context, out: RunWriter
) -> dict[str, Any]:
    """Warn of leaked images, and return what they add to the result. The study may have found some of it itself."""
    if not subject.leaked:
        return {}
    figures = figures_of(result)
    keys = class_keys(subject.model.info.classes)
    named = {class_in(name) for name in figures if base_name(name) not in ("recall", "precision")}
    ledger = subject.ledger(label for label, key in enumerate(keys) if key in named).without(subject.leaked)
    again = recounted(out.run, ledger, figures)
    others = {name: value for name, value in again.items() if name in figures and value.get("total") != 0}
    others |= result.get("without_leaks", {})
    caveats = list(leak_caveats(subject, list(figures), others, rules))
    for caveat in caveats:
        ctx.warn(caveat)
    return {"without_leaks": others if caveats else {}}
