"""A run trains once. Resumed after that, it takes up its stored weights and never replaces them."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from safetensors.torch import load
from torch import Tensor

from faultlens.core.base import Caveat, Code, UserError
from faultlens.core.engine import Context
from faultlens.core.engine.kinds.trainer import Trained
from faultlens.core.inputs.models.load import model_record, weights_file
from faultlens.core.methods.training.loop import with_weights
from faultlens.core.store import files
from faultlens.core.store.migrations import stored_caveats
from faultlens.core.store.run import WEIGHTS_FILE, Run
from faultlens.core.store.writer import RunWriter
from faultlens.core.studies.runner.leakage import training_digests
from faultlens.core.studies.runner.subject import TrainingSubject

_RECORD = "training.json"
_TABLES = ("training", "epochs", "rounds", "blends", "gan", "repair_rounds")  # those that only training can make
_WHY_LOST = "Only training again could make it, and that would replace the weights."
_RESULT_KEYS = ("rounds", "kept_rounds", "stopped", "trained_on_cases", "blend", "refitted_layers", "refitted_on")


def trained_model(subject: TrainingSubject, ctx: Context, out: RunWriter, fit: Callable[[], Trained]) -> Trained:
    """Return what `fit` makes, and store it; or what an earlier attempt at this run stored."""
    if stored := stored_training(ctx, out):
        weights, result = stored
        trained = Trained(with_weights(subject.model, weights), result)
    else:
        trained = fit()
        store_training(weights_file(trained.model, training_digests(subject)), trained.summary, ctx, out)
    out.record("model.json", model_record(trained.model))
    return trained


def store_training(weights: bytes, result: dict[str, Any], ctx: Context, out: RunWriter) -> None:
    tables = {name: rows for name, rows in ctx.journal.rows.items() if name in _TABLES}
    caveats = [caveat.record() for caveat in ctx.journal.caveats]
    _write_record(out, {"tables": tables, "caveats": caveats, "result": result})
    out.weights(weights)  # last: it marks the training finished


def stored_training(ctx: Context, out: RunWriter) -> tuple[dict[str, Tensor], dict[str, Any]] | None:
    """Return the stored weights and what their trainer added to the result; give the run its tables and caveats."""
    if not out.run.has_weights:
        return None
    try:
        record = files.read_json(out.run.folder / _RECORD)
    except UserError:
        record = _what_is_left(out.run)
        _write_record(out, record)
    for name, rows in record["tables"].items():
        ctx.record(name, *rows, anew=True)
    for caveat in stored_caveats(record):
        ctx.warn(caveat)
    return load(files.read_bytes(out.run.folder / WEIGHTS_FILE)), record["result"]


def _write_record(out: RunWriter, record: dict[str, Any]) -> None:
    plain = json.loads(json.dumps(record, default=lambda number: number.item()), parse_constant=lambda _: None)
    out.record(_RECORD, plain)


def _what_is_left(run: Run) -> dict[str, Any]:
    """Piece the record together from the run's tables and result. The first release stored none."""
    summary: dict[str, Any] = {}
    with suppress(UserError):
        summary = files.read_json(run.folder / "summary.json")
    tables = {name: run.table(name).to_dict("records") for name in _TABLES if name in run.table_names()}
    lost = [
        Caveat(Code.RUN_NOTE, f"The table {name} is lost. {_WHY_LOST}")
        for name in _TABLES
        if name in summary.get("tables", ()) and name not in tables
    ]
    result = {key: summary[key] for key in _RESULT_KEYS if key in summary}
    caveats = [caveat.record() for caveat in (*stored_caveats(summary), *lost)]
    return {"tables": tables, "caveats": caveats, "result": result}
