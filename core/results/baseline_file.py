"""Per-image results as one small file, which a team commits and a CI machine reads without any workspace."""

import json
import re
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, get_args

from faultlens.core.base import UserError, brief
from faultlens.core.base.formats import FIRST_DRAWS, FORMAT, require_readable
from faultlens.core.results.measures import class_keys
from faultlens.core.results.per_image import Conditions, Images, Kind, PerImageResults, per_image_results
from faultlens.core.store.run import Run
from faultlens.core.store.workspace import Workspace, is_run_id

_KIND = "faultlens baseline"
_AGAIN = "`faultlens report RUN --to baseline.json` writes one."
_MARKS = re.compile("[01]*")


def baseline_text(sheet: PerImageResults) -> str:
    """Return JSON with a line for each key, so that a change of baseline is a short diff."""
    if not sheet.is_labelled:
        raise UserError(f"The images of run {sheet.run} have no labels, so it cannot be a baseline.")
    record = asdict(replace(sheet, probabilities=None))
    del record["probabilities"], record["is_labelled"]
    conditions = record.pop("conditions")
    flat = {"format": FORMAT, "kind": _KIND, "run": sheet.run, "model": sheet.model, **conditions, **record}
    lines = [f' "{key}": {json.dumps(value, separators=(",", ":"))}' for key, value in flat.items()]
    return "{\n" + ",\n".join(lines) + "\n}\n"


def read_baseline(path: Path) -> PerImageResults:
    try:
        record = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not a baseline, or is damaged ({brief(error, 80)}). {_AGAIN}") from error
    if not isinstance(record, dict) or record.get("kind") != _KIND:
        raise UserError(f"{path} is not a baseline. {_AGAIN}")
    require_readable(record, str(path))
    try:
        return _per_image_results(record)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UserError(f"The baseline {path} is damaged ({brief(error, 80)}). {_AGAIN}") from error


def _per_image_results(record: dict[str, Any]) -> PerImageResults:
    """A gate rests on this, so whatever does not add up is refused."""
    conditions = Conditions(
        classes=_list(record, "classes", _is_text),
        shape=_list(record, "shape", _is_whole),
        images=_images(record["images"]),
        seed=int(record["seed"]),
        variants=_list(record, "variants", _is_text),
        budget=record["budget"],
        attacks=record["attacks"],
        draws=int(record.get("draws", FIRST_DRAWS)),
    )
    suite = _images(record["suite"])
    results: dict[Kind, list[str]] = {}
    for kind in get_args(Kind):
        if kind in record["results"]:
            about = suite if kind == "replayed" else conditions.images
            results[kind] = _list(record["results"], kind, _MARKS.fullmatch, len(about.ids) if about else 0)
            each = len(conditions.variants) if kind == "variants" else 1
            if {len(marks) for marks in results[kind]} - {0, each}:
                raise ValueError(f"{kind} must have {each} for each image")
    if (conditions.images is None) == ("clean" in results) or (suite is None) == ("replayed" in results):
        raise ValueError("its results are not those of its images")
    if "robust" in results and not conditions.budget:
        raise ValueError("it has no budget")
    predictions = None
    if record["predictions"] is not None:
        known = range(-1, len(conditions.classes))
        predictions = _list(record, "predictions", known.__contains__, len(results["clean"]))
    count = len(conditions.images.ids) if conditions.images else 0
    suite_seeds = None
    if suite and record.get("suite_seeds") is not None:
        suite_seeds = _list(record, "suite_seeds", _is_whole, len(suite.ids))
    return PerImageResults(
        run=str(record["run"]),
        model=str(record["model"]),
        conditions=conditions,
        suite=suite,
        results=results,
        predictions=predictions,
        doubts={measure: _list(record["doubts"], measure, _is_text) for measure in record["doubts"]},
        resizing=str(record["resizing"]) if record.get("resizing") else None,
        suite_seeds=suite_seeds,
        groups=_list(record, "groups", _is_whole, count) if record.get("groups") else None,
        extras={name: _list(record["extras"], name, range(count).__contains__) for name in record.get("extras", ())},
        decision=dict(record["decision"]) if record.get("decision") else None,
        guarded=_list(record, "guarded", class_keys(conditions.classes).__contains__) if "guarded" in record else [],
    )


def _images(record: dict[str, Any] | None) -> Images | None:
    if record is None:
        return None
    ids = _list(record, "ids", _is_text)
    digests = _list(record, "digests", _is_text, len(ids))
    return Images(ids=ids, labels=_list(record, "labels", _is_whole, len(ids)), digests=digests)


def _list(record: dict[str, Any], key: str, fits: Callable[[Any], object], length: int | None = None) -> list[Any]:
    values = record[key]
    if not isinstance(values, list) or not all(map(fits, values)):
        raise ValueError(f"{key} holds what it should not")
    if length is not None and len(values) != length:
        raise ValueError(f"{key} has {len(values):,} entries for {length:,} images")
    return values


def _is_text(value: object) -> bool:
    return isinstance(value, str)


def _is_whole(value: object) -> bool:
    return type(value) is int


def baseline_named(name: str, workspace: Workspace) -> PerImageResults:
    """`name` is a run's id, a run's folder, or a baseline file."""
    if is_run_id(name):
        return per_image_results(workspace.find(name))
    path = Path(name)
    return per_image_results(Run(path)) if (path / "request.json").is_file() else read_baseline(path)
