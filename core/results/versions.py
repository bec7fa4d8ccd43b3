"""Each measure over the models that were tested on the same images."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice
from pathlib import PurePath

import pandas as pd

from faultlens.core.base import Rate, UserError
from faultlens.core.base.file_names import storable
from faultlens.core.results import comparing
from faultlens.core.results.comparison import Comparison
from faultlens.core.results.labels import model_label_of
from faultlens.core.results.measures import PAIRED_MEASURES
from faultlens.core.results.per_image import CONTENTS, PerImageResults, has_per_image_results, per_image_results
from faultlens.core.store import files
from faultlens.core.store.run import Run
from faultlens.core.store.workspace import Workspace

_UNPAIRED = ("worst_class", "worst_slice")  # scores of an audit that no single image decides
_MAX_READ = 60  # runs
_MAX_VERSIONS = 12


@dataclass
class _Version:
    name: str
    run: str  # the newest
    since: datetime | None  # None for a baseline from elsewhere
    rates: dict[str, Rate] = field(default_factory=dict)


def versions_table(comparison: Comparison, second: PerImageResults, workspace: Workspace) -> pd.DataFrame:
    """Return a row for each model and measure, from its newest run that can be paired with `second`."""
    latest = workspace.find(second.run)
    compared = [latest]
    with suppress(UserError):
        compared.append(workspace.find(comparison["first"]["run"]))
    wanted = [*PAIRED_MEASURES, *(name for name in _UNPAIRED if name in latest.summary.get("scores", ()))]
    versions: dict[str, _Version] = {}
    for run in (*compared, *islice(_on_as_many_images(latest, workspace), _MAX_READ)):
        with suppress(UserError):  # it is about something else, or is damaged
            rates = _rates(run, second)
            key = _identity(run)
            if key in versions or len(versions) < _MAX_VERSIONS:
                version = versions.setdefault(key, _Version(_name(run), run.id, run.created))
                version.since = min(run.created, version.since or run.created)
                version.rates = rates | version.rates
    ordered = sorted(versions.values(), key=lambda version: version.since or latest.created)
    if len(compared) == 1:
        before = {name: change["before"] for name, change in comparison["measures"].items()}
        ordered.insert(0, _Version(comparison["first"]["model"], comparison["first"]["run"], None, before))
    rows = [
        {"version": version.name, "run": version.run, "measure": measure, **version.rates[measure]}
        for version in ordered
        for measure in wanted
        if measure in version.rates
    ]
    return pd.DataFrame(rows)


def _on_as_many_images(latest: Run, workspace: Workspace) -> Iterator[Run]:
    """Pass over most runs of other data without reading their tables."""
    wanted = _sizes(latest)
    return (run for run in workspace.runs() if has_per_image_results(run) and _sizes(run) & wanted)


def _sizes(run: Run) -> set[tuple[str, int]]:
    sizes = set()
    for name in (CONTENTS, "replay"):
        with suppress(UserError):
            sizes.add((name, files.count_rows(run.folder / "tables" / f"{name}.parquet")))
    return sizes


def _rates(run: Run, second: PerImageResults) -> dict[str, Rate]:
    comparison, _ = comparing.compare(per_image_results(run), second, (run.id, second.run))
    scores = run.summary.get("scores", {})
    rates = {name: change["before"] for name, change in comparison["measures"].items()}
    return rates | {name: scores[name] for name in _UNPAIRED if name in scores and "clean" in rates}


def _identity(run: Run) -> str:
    model = run.env["model"]
    return json.dumps([model["weights_sha256"], model["preprocessing"], model.get("rule", {}).get("threshold")])


def _name(run: Run) -> str:
    """Versions of one model differ in their checkpoints, so that name is enough."""
    weights = run.request.weights
    name = storable(PurePath(weights).name) if weights else model_label_of(run)
    return f"{name} at {run.request.threshold:g}" if run.request.threshold else name
