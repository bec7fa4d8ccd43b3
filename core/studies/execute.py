"""From a request to a finished run folder."""

import errno
import platform
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import metadata
from typing import Any

import pandas as pd
import torch

from faultlens.core.base.errors import Cancelled, UserError, brief
from faultlens.core.base.rates import rate
from faultlens.core.base.request import Request
from faultlens.core.engine import registry
from faultlens.core.engine.context import Context, Journal
from faultlens.core.engine.devices import available_devices, run_conditions
from faultlens.core.reports.sentences import SLOW_SECONDS, estimate_text
from faultlens.core.store.requests import build_request
from faultlens.core.store.run import Run
from faultlens.core.store.workspace import Workspace
from faultlens.core.store.writer import RunWriter, requeue
from faultlens.core.studies.estimate import estimate
from faultlens.core.studies.inputs import Inputs, Live
from faultlens.core.studies.notes import reading_notes
from faultlens.core.studies.study import Study

OnProgress = Callable[[float, str], None]  # the share done, and what is being done
ESTIMATE = "Estimate:"  # begins the first stage that a slow run reports


def execute(request: Request, workspace: Workspace, live: Live, on_progress: OnProgress | None = None) -> Run:
    """Make a run and do it. Input that cannot be loaded is refused without leaving a run behind."""
    study, inputs = _prepare(request, workspace, live)
    with RunWriter(workspace.create(request)) as out, suppress(Cancelled), recording_the_end(out):
        _compute(study, inputs, out, on_progress, out.cancel_requested)
    return out.run


def resume(run: Run, workspace: Workspace, live: Live, on_progress: OnProgress | None = None) -> Run:
    """Finish a run that stopped early. Finished parts are kept; the rest is redone, to the same result."""
    if run.status == "done" and not run.summary.get("failed_parts"):
        return run
    if run.parent:
        raise UserError(f"Run {run.id} is a part of {run.parent.id}. Resume that run instead.")
    study, inputs = _prepare(run.request, workspace, live)
    requeue(run)
    with RunWriter(run) as out, suppress(Cancelled), recording_the_end(out):
        _compute(study, inputs, out, on_progress, out.cancel_requested)
    return run


def work(out: RunWriter, workspace: Workspace, live: Live) -> None:
    """Do a run that a page has queued."""
    with suppress(Cancelled), recording_the_end(out):
        _compute(*_prepare(out.run.request, workspace, live), out, None, out.cancel_requested)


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
            prepared = _prepare(request, inputs.workspace, inputs.live)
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
        out.stop("failed", str(error))
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            full = UserError(
                f"The disk is full. Free some space, and then: faultlens runs resume {(out.run.parent or out.run).id}"
            )
            out.stop("failed", str(full))
            raise full from error
        out.stop("failed", brief(error), traceback.format_exc())
        raise


def _prepare(request: Request, workspace: Workspace, live: Live) -> tuple[Study, Inputs]:
    study = registry.build(["study"], request.study, request.options)
    assert isinstance(study, Study)
    inputs = Inputs(request, workspace, live)
    with run_conditions(inputs.device, request.seed):
        study.prepare(inputs)
    return study, inputs


def _compute(
    study: Study, inputs: Inputs, out: RunWriter, on_progress: OnProgress | None, is_cancelled: Callable[[], bool]
) -> None:
    """Do the study. If the device runs out of memory, start again with half the batch."""
    batch_size = inputs.batch_size()
    while True:
        try:
            return _attempt(study, inputs, batch_size, out, on_progress, is_cancelled)
        except torch.OutOfMemoryError as error:
            if batch_size == 1:
                raise UserError(
                    "The device ran out of memory even on one image. Try --device cpu, or --set batch=8."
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
        device=inputs.device, seed=inputs.request.seed, batch_size=batch_size, journal=journal, supplies=inputs
    )
    out.start(_environment(inputs) | {"batch_size": batch_size})
    with run_conditions(inputs.device, inputs.request.seed):
        ctx.check()
        for note in reading_notes(inputs):
            ctx.warn(note)
        if not out.run.parent and (expected := estimate(study, inputs, ctx)) and expected["seconds"] > SLOW_SECONDS:
            out.estimated(words := f"{ESTIMATE} {estimate_text(expected)}.")
            report(0, words)
        summary = study.run(inputs, ctx, out)
    if inputs.unlabelled:
        summary |= {"clean": rate(0, 0), "labelled": False}
    if (used := inputs.images_used()) and "images" not in out.run.table_names():
        out.table("images", pd.DataFrame({"image": used.ids, "label": used.labels}))
    own_tables = {name: f"tables/{name}.parquet" for name in out.run.table_names()}
    out.finish({**summary, "tables": own_tables | summary.get("tables", {}), "warnings": journal.warnings})


def _environment(inputs: Inputs) -> dict[str, Any]:
    versions = {"python": platform.python_version()}
    for package in ("faultlens", "torch", "torchvision", "numpy", "pillow"):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    device = "CPU" if inputs.device.type == "cpu" else available_devices()[str(inputs.device)]
    return {"versions": versions, "device": device, "threads": torch.get_num_threads(), **inputs.provenance()}
