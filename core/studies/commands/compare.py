"""`faultlens compare`."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pandas as pd

from faultlens.core.base import UserError
from faultlens.core.base.request import PYTHON_OBJECT
from faultlens.core.engine import Context, Samples, register
from faultlens.core.engine.data import DataRequirements
from faultlens.core.engine.preprocessing import Preprocessing
from faultlens.core.inputs.data.channels import with_channels
from faultlens.core.inputs.data.load import load_data
from faultlens.core.inputs.data.suite import read_suite
from faultlens.core.results import comparing
from faultlens.core.results.baseline_file import baseline_named
from faultlens.core.results.comparison import Comparison
from faultlens.core.results.measures import SHORTCUT
from faultlens.core.results.per_image import PerImageResults, per_image_results
from faultlens.core.results.versions import versions_table
from faultlens.core.store.archives import suite_folder
from faultlens.core.store.run import Run
from faultlens.core.store.workspace import is_run_id
from faultlens.core.store.writer import RunWriter
from faultlens.core.studies.runner.loader import Loader
from faultlens.core.studies.runner.regressions import store_changes, warn_of_gaps
from faultlens.core.studies.runner.study import Study
from faultlens.core.studies.runner.subject import Subject


@dataclass(frozen=True, kw_only=True)
class CompareSubject(Subject):
    first: PerImageResults
    second: PerImageResults
    second_run: Run
    comparison: Comparison
    changes: pd.DataFrame


@register
class Compare(Study[CompareSubject]):
    """What did a new model fix, what did it break, and is that more than chance?"""

    name = "compare"
    title = "Compare"

    def prepare(self, loader: Loader) -> CompareSubject:
        request = loader.request
        if request.baseline is None or request.candidate is None:
            raise UserError("compare needs two runs: the earlier model's, and then the new one's.")
        first = baseline_named(request.baseline, loader.workspace)
        second_run = loader.workspace.find(request.candidate)
        second = per_image_results(second_run)
        comparison, changes = comparing.compare(first, second, ("the first run", "the second run"))
        return CompareSubject(
            loader=loader, first=first, second=second, second_run=second_run, comparison=comparison, changes=changes
        )

    def run(self, subject: CompareSubject, ctx: Context, out: RunWriter) -> Comparison:
        @cache
        def read(of_suite: bool) -> Samples:
            return _read_again(subject.second_run, subject.loader, of_suite)

        comparison = subject.comparison.copy()
        store_changes(comparison, subject.changes, lambda measure: read(measure == "replayed"), out)
        if comparison["measures"]:
            out.table("versions", versions_table(comparison, subject.second, subject.loader.workspace))
        if shortcut := _shortcut(subject):
            comparison["shortcut"] = shortcut
        warn_of_gaps(comparison, subject.first, subject.second, ctx)
        return comparison


def _shortcut(subject: CompareSubject) -> dict[str, float] | None:
    """A repair may change no prediction on images that have the cue, so the paired tests alone would miss it."""
    baseline = str(subject.request.baseline)
    if not is_run_id(baseline):  # a file holds only predictions
        return None
    runs = {"before": subject.loader.workspace.find(baseline), "after": subject.second_run}
    scores = {side: run.summary.get("scores", {}).get(SHORTCUT.name) for side, run in runs.items()}
    values = {side: score["value"] for side, score in scores.items() if score}
    return values if len(values) == len(runs) and any(values.values()) else None


def _read_again(run: Run, loader: Loader, of_suite: bool) -> Samples:
    """Return a run's images as its model saw them. The model itself is not needed, so none of its code runs."""
    request = run.request
    info = run.env["model"]
    classes = tuple(info.get("output_names") or info["classes"])
    wanted = DataRequirements(
        preprocessing=Preprocessing(**info["preprocessing"]),
        channels=info["shape"][0],
        classes=None if classes[0].isdigit() else classes,
        pixel_max=request.pixel_max,
        positive=info["classes"][1] if info.get("output_names") else None,
        count_outputs=lambda shape, count: len(classes),
    )
    if of_suite:
        return read_suite(suite_folder(Path(str(request.suite)), loader.workspace), wanted).test
    if request.data == PYTHON_OBJECT and loader.caller.data is None:
        raise UserError("The images were a Python object. To see them, hand it to `compare` again, as `data`.")
    data = with_channels(load_data(request.data, loader.workspace, wanted, loader.caller.data), info["shape"][0])
    return data.train if request.split == "train" and data.train is not None else data.test
