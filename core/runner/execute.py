"""From a request to a finished run folder."""

import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import pandas as pd
import torch

from faultlens.core.base import plugins
from faultlens.core.base.commands import command_line
from faultlens.core.base.errors import Cancelled, UserError, brief, is_out_of_memory, system_refusal
from faultlens.core.base.file_names import storable
from faultlens.core.base.rates import rate
from faultlens.core.base.request import Request
from faultlens.core.engine.classifier import blame_network
from faultlens.core.engine.methods import registry
from faultlens.core.engine.runtime.context import Context, Journal
from faultlens.core.engine.runtime.devices import run_conditions
from faultlens.core.reports.text.sentences import SLOW_SECONDS, estimate_text
from faultlens.core.runner.estimate import estimate
from faultlens.core.runner.inputs import CallerInputs, Inputs
from faultlens.core.runner.leakage import training_notes
from faultlens.core.runner.notes import reading_notes
from faultlens.core.runner.provenance import earlier_environment, environment, require_same_inputs
from faultlens.core.runner.study import Study, Summary
from faultlens.core.store import files
from faultlens.core.store.requests import build_request
from faultlens.core.store.run import Run
from faultlens.core.store.workspace import Workspace
from faultlens.core.store.writer import RunWriter, requeue

OnProgress = Callable[[float, str], None]  # the share done, and what is being done
ESTIMATE = "Estimate:"  # begins the first stage that a slow run reports


def execute(request: Request, workspace: Workspace, caller: CallerInputs, on_progress: OnProgress | None = None) -> Run:
    """Make a run and do it. Input that cannot be loaded is refused without leaving a run behind."""
    study, inputs = _prepare(request, workspace, caller)
    with RunWriter(workspace.create(request)) as out, suppress(Cancelled), recording_the_end(out):
        _compute(study, inputs, out, on_progress, out.cancel_requested)
    return out.run


def resume(run: Run, workspace: Workspace, caller: CallerInputs, on_progress: OnProgress | None = None) -> Run:
    """Finish a run that stopped early or was damaged. Finished work is kept; the result is an unbroken run's."""
    if run.is_whole() and not run.summary.get("failed_parts"):
        return run
    if run.parent:
        raise UserError(f"Run {run.id} is a part of {run.parent.id}. Resume that run instead.")
    study, inputs = _prepare(run.request, workspace, caller)
    require_same_inputs(run, inputs, environment(inputs))
    requeue(run)
    with RunWriter(run) as out, suppress(Cancelled), recording_the_end(out):
        _compute(study, inputs, out, on_progress, out.cancel_requested)
    return run


def work(out: RunWriter, workspace: Workspace, caller: CallerInputs) -> None:
    """Do a run that a page has queued."""
    with suppress(Cancelled), recording_the_end(out):
        _compute(*_prepare(out.run.request, workspace, caller), out, None, out.cancel_requested)


def run_part(
    key: str,
    study: str,
    settings: Mapping[str, Any],
    options: Mapping[str, Any],
    inputs: Inputs,
    ctx: Context,
    out: RunWriter,
) -> Run:
    """Do `study` as a part of the run that `out` writes, with its settings but for those given."""
    request = build_request(
        inputs.workspace, registry.schemas(), study, {**inputs.request.settings, **settings}, options
    )
    part = out.part(key, request)
    if part.status != "done":
        with RunWriter(part) as part_out, recording_the_end(part_out):
            prepared = _prepare(request, inputs.workspace, inputs.caller)
            _compute(*prepared, part_out, lambda done, _: ctx.progress(done, 1), ctx.journal.is_cancelled)
    return part


@contextmanager
def recording_the_end(out: RunWriter) -> Iterator[None]:
    """Write down why the work stopped, and let the cause travel on."""
    try:
        yield
    except (Cancelled, KeyboardInterrupt):
        out.stop("cancelled")
        raise
    except UserError as error:
        out.stop("failed", storable(str(error)))
        raise
    except Exception as error:
        cause = _cause(error, out.run)
        out.stop("failed", cause or brief(error), traceback.format_exc())
        if cause:
            raise UserError(cause) from error
        raise


def _cause(error: Exception, run: Run) -> str | None:
    """Say what went wrong, if it is not a fault of ours."""
    if files.is_disk_full(error):
        resuming = command_line(["runs", "resume", (run.parent or run).id], run.workspace_root)
        return f"The disk is full. Free some space, and then: {resuming}"
    return system_refusal(error) or plugins.blame(error) or blame_network(error)


def _prepare(request: Request, workspace: Workspace, caller: CallerInputs) -> tuple[Study, Inputs]:
    study = registry.build(["study"], request.study, request.options)
    assert isinstance(study, Study)
    inputs = Inputs(request, workspace, caller)
    with run_conditions(inputs.device, request.seed):
        study.prepare(inputs)
    return study, inputs


def _compute(
    study: Study, inputs: Inputs, out: RunWriter, on_progress: OnProgress | None, is_cancelled: Callable[[], bool]
) -> None:
    """Do the study. If the device runs out of memory, try again with half the batch."""
    # A fuzzer's draws depend on it, so a resumed run keeps the size that it began with.
    batch_size = earlier_environment(out.run).get("batch_size") or inputs.batch_size()
    while True:
        try:
            return _attempt(study, inputs, batch_size, out, on_progress, is_cancelled)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            if batch_size == 1:
                raise UserError(
                    "The device ran out of memory even on one image. Try a smaller --resize, --device cpu, or, for "
                    "training, --set batch=8."
                ) from error
        batch_size //= 2
        torch.cuda.empty_cache()


def _attempt(
    study: Study,
    inputs: Inputs,
    batch_size: int,
    out: RunWriter,
    on_progress: OnProgress | None,
    is_cancelled: Callable[[], bool],
) -> None:
    def report(fraction: float, stage: str) -> None:
        out.progress(fraction, stage)
        if on_progress:
            on_progress(fraction, stage)

    journal = Journal(on_progress=report, on_table=out.table, is_cancelled=is_cancelled)
    ctx = Context(
        device=inputs.device,
        seed=inputs.request.seed,
        batch_size=batch_size,
        journal=journal,
        resources=inputs,
        checkpoints=out.checkpoints_folder(),
    )
    require_same_inputs(out.run, inputs, env := environment(inputs))
    out.start(env | {"batch_size": batch_size})
    with run_conditions(inputs.device, inputs.request.seed):
        ctx.check()
        for note in (*reading_notes(inputs), *registry.plugin_problems()):
            ctx.warn(note)
        if not out.run.parent and (expected := estimate(study, inputs, ctx)) and expected["seconds"] > SLOW_SECONDS:
            out.estimated(words := f"{ESTIMATE} {estimate_text(expected)}.")
            report(0, words)
        summary = study.run(inputs, ctx, out)
    out.finish(_completed(summary, inputs, ctx, out))


def _completed(summary: Summary, inputs: Inputs, ctx: Context, out: RunWriter) -> Summary:
    """Add what every result has: its tables, among them the images used, and its warnings."""
    for note in (*training_notes(inputs), *inputs.reference_notes()):
        ctx.warn(note)
    if inputs.has_data and not inputs.data.labelled:
        summary |= {"clean": rate(0, 0), "labelled": False}
    if (used := inputs.images_used()) and "images" not in out.run.table_names():
        out.table("images", pd.DataFrame({"image": used.ids, "label": used.labels}))
    own_tables = {name: f"tables/{name}.parquet" for name in out.run.table_names()}
    return {**summary, "tables": own_tables | summary.get("tables", {}), "warnings": ctx.journal.warnings}
