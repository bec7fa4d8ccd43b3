"""What the runner adds to every study: the caveats about its inputs, its tables, and its gate."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from faultlens.core.base import Caveat, Code, rate
from faultlens.core.base.caveats import NO_MEASURE, texts
from faultlens.core.engine import Context
from faultlens.core.engine.kinds import registry
from faultlens.core.results.leaks import figures_without
from faultlens.core.results.measures import REGRESSED
from faultlens.core.results.per_image import CONTENTS
from faultlens.core.results.requirements import figures_of
from faultlens.core.store.writer import RunWriter
from faultlens.core.studies.runner.gate import GatedStudy
from faultlens.core.studies.runner.leakage import leak_caveats, training_leak_caveats, with_leaks
from faultlens.core.studies.runner.notes import SKIPPED_SHARE_ALLOWED, case_notes, data_notes, model_notes
from faultlens.core.studies.runner.regressions import store_contents
from faultlens.core.studies.runner.study import Study
from faultlens.core.studies.runner.subject import DataSubject, ModelSubject, SampledSubject, Subject, TrainingSubject


def begin(study: Study[Any], subject: Subject, ctx: Context) -> Subject:
    """Warn of what is known before the work, and return the subject with its leaked images found."""
    for caveat in _opening_caveats(study, subject):
        ctx.warn(caveat)
    if not isinstance(subject, SampledSubject):
        return subject
    has_gate = isinstance(study, GatedStudy) and bool(study.rules(subject))
    return with_leaks(subject, thorough=study.checks_set_up or has_gate)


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
        if not subject.data.labelled:
            summary |= {"clean": rate(0, 0), "labelled": False}
    figures = figures_of(summary)
    if isinstance(subject, SampledSubject) and subject.data.labelled:
        store_contents(subject.samples, out)
        summary |= _leaks(subject, summary, ctx, out)

    caveats = ctx.journal.caveats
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


def _leaks(subject: SampledSubject, result: Mapping[str, Any], ctx: Context, out: RunWriter) -> dict[str, Any]:
    """Warn of leaked images, and return what they add to the result. The study may have found some of it itself."""
    if not subject.leaked:
        return {}
    figures = figures_of(result)
    others = figures_without(subject.leaked, out.run, figures) | result.get("without_leaks", {})
    for caveat in leak_caveats(subject, list(figures), others):
        ctx.warn(caveat)
    return {"without_leaks": others}
