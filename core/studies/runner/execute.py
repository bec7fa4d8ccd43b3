"""From a request to a finished run folder."""

import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from faultlens.core.base import Request, UserError, brief, plugins
from faultlens.core.base.commands import command_line
from faultlens.core.base.errors import Cancelled, QueriesSpent, Setback, is_out_of_memory, system_refusal
from faultlens.core.base.file_names import storable
from faultlens.core.base.method import STUDY_KIND
from faultlens.core.base.phrases import SLOW_SECONDS, estimate_text
from faultlens.core.engine import Context
from faultlens.core.engine.backends import backend_of
from faultlens.core.engine.classifier import blame_network
from faultlens.core.engine.kinds import registry
from faultlens.core.engine.runtime.context import Journal
from faultlens.core.engine.runtime.devices import run_conditions
from faultlens.core.inputs.models.function import FunctionModel
from faultlens.core.store import files
from faultlens.core.store.requests import build_request
from faultlens.core.store.run import Run
from faultlens.core.store.status import Status
from faultlens.core.store.workspace import Workspace
from faultlens.core.store.writer import RunWriter, requeue
from faultlens.core.studies.runner.estimate import Estimate, estimate
from faultlens.core.studies.runner.loader import CallerInputs, Loader
from faultlens.core.studies.runner.progress import Listener, Progress
from faultlens.core.studies.runner.provenance import earlier_environment, environment, require_same_inputs
from faultlens.core.studies.runner.shards import require_shardable, workers_of
from faultlens.core.studies.runner.study import Study
from faultlens.core.studies.runner.subject import DataSubject, ModelSubject, Subject
from faultlens.core.studies.runner.summary import begin, complete


def execute(request: Request, workspace: Workspace, caller: CallerInputs, listener: Listener | None = None) -> Run:
    """Make a run and do it. Input that cannot be loaded is refused without leaving a run behind."""
    study, subject = prepare(request, workspace, caller)
    with RunWriter(workspace.create(request)) as out, suppress(Cancelled), recording_the_end(out):
        _compute(study, subject, out, listener, out.cancel_requested)
    return out.run


def resume(run: Run, workspace: Workspace, caller: CallerInputs, listener: Listener | None = None) -> Run:
    """Finish a run that stopped early or was damaged. Finished work is kept; the result is an unbroken run's."""
    if run.is_whole() and not run.summary.get("failed_parts"):
        return run
    if run.parent:
        raise UserError(f"Run {run.id} is a part of {run.parent.id}. Resume that run instead.")
    study, subject = prepare(run.request, workspace, caller)
    require_same_inputs(run, subject, environment(subject))
    requeue(run)
    with RunWriter(run) as out, suppress(Cancelled), recording_the_end(out):
        _compute(study, subject, out, listener, out.cancel_requested)
    return run


def work(out: RunWriter, workspace: Workspace, caller: CallerInputs) -> None:
    """Do a run that a page has queued."""
    with suppress(Cancelled), recording_the_end(out):
        study, subject = prepare(out.run.request, workspace, caller)
        _compute(study, subject, out, None, out.cancel_requested)


def run_part(
    key: str,
    study: str,
    settings: Mapping[str, Any],
    options: Mapping[str, Any],
    subject: Subject,
    ctx: Context,
    out: RunWriter,
) -> Run:
    """Do `study` as a part of the run that `out` writes, with its settings but for those given."""
    request = build_request(
        subject.loader.workspace, registry.schemas(), study, {**subject.request.settings, **settings}, options
    )
    part = out.part(key, request)
    if not part.is_done:
        with RunWriter(part) as part_out, recording_the_end(part_out):
            prepared = prepare(request, subject.loader.workspace, replace(subject.loader.caller, ray=None))
            _compute(*prepared, part_out, lambda progress: ctx.progress(progress.done, 1), ctx.journal.is_cancelled)
    return part


@contextmanager
def recording_the_end(out: RunWriter) -> Iterator[None]:
    """Write down why the work stopped, and let the cause travel on."""
    try:
        yield
    except (Cancelled, KeyboardInterrupt):
        out.stop(Status.CANCELLED)
        raise
    except UserError as error:
        may_pass = isinstance(error, Setback) or isinstance(error.__cause__, OSError)
        out.stop(Status.FAILED, storable(str(error)), is_refused=not may_pass)
        raise
    except Exception as error:
        cause = _cause(error, out.run)
        out.stop(Status.FAILED, cause or brief(error), traceback.format_exc())
        if cause:
            raise Setback(cause) from error
        raise


def _cause(error: Exception, run: Run) -> str | None:
    """Say what went wrong, if it is not a fault of ours."""
    if files.is_disk_full(error):
        resuming = command_line(["runs", "resume", (run.parent or run).id], run.workspace_root)
        return f"The disk is full. Free some space, and then: {resuming}"
    return system_refusal(error) or plugins.blame(error) or blame_network(error)


def prepare(request: Request, workspace: Workspace, caller: CallerInputs) -> tuple[Study[Any], Subject]:
    """Build the study, and have it load its subject."""
    study = registry.build([STUDY_KIND], request.study, request.options)
    assert isinstance(study, Study)
    loader = Loader.of(request, workspace, caller)
    with run_conditions(loader.device, request.seed):
        subject = study.prepare(loader)
    if caller.ray and study.shards_images:
        require_shardable(subject)
    return study, subject


def context_for(subject: Subject, batch_size: int) -> Context:
    resources = subject.resources if isinstance(subject, DataSubject) else None
    return Context(device=subject.device, seed=subject.request.seed, batch_size=batch_size, resources=resources)


def _compute(
    study: Study[Any], subject: Subject, out: RunWriter, listener: Listener | None, is_cancelled: Callable[[], bool]
) -> None:
    """Do the study. If the device runs out of memory, try again with half the batch."""
    # A fuzzer's draws depend on it, so a resumed run keeps the size that it began with.
    batch_size = earlier_environment(out.run).get("batch_size") or subject.batch_size()
    while True:
        try:
            return _attempt(study, subject, batch_size, out, listener, is_cancelled)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            if batch_size == 1:
                raise Setback(
                    "The device ran out of memory even on one image. Try a smaller --resize, --device cpu, or, for "
                    "training, --set batch=8."
                ) from error
        batch_size //= 2
        backend_of(subject.device).release_memory()


def _attempt(
    study: Study[Any],
    subject: Subject,
    batch_size: int,
    out: RunWriter,
    listener: Listener | None,
    is_cancelled: Callable[[], bool],
) -> None:
    latest = Progress(0, "")

    def tell(**news: Any) -> None:
        nonlocal latest
        latest = replace(latest, **news)
        if listener:
            listener(latest)

    def report(done: float, stage: str) -> None:
        out.progress(done, stage)
        tell(done=done, stage=stage)

    def announce(headline: str, is_settled: bool) -> None:
        out.headline(headline)
        tell(headline=headline, is_settled=is_settled)

    def found(sentence: str) -> None:
        out.finding(sentence)
        tell(findings=(*latest.findings, sentence))

    journal = Journal(
        on_progress=report, on_table=out.table, on_headline=announce, on_finding=found, is_cancelled=is_cancelled
    )
    ctx = replace(context_for(subject, batch_size), journal=journal, checkpoints=out.checkpoints_folder())
    env = environment(subject)
    require_same_inputs(out.run, subject, env)
    out.start(env | {"batch_size": batch_size})
    with run_conditions(subject.device, subject.request.seed):
        ctx.check()
        subject = begin(study, subject, ctx)
        if caveat := study.forewarning(subject):
            ctx.warn(caveat)
            _announce(caveat.text, out, listener)
        if not out.run.parent:
            _announce_if_slow(estimate(study, subject, ctx), out, listener)
        with _keeping_replies(subject, out), workers_of(study, subject) as workers:
            result = study.run(subject, replace(ctx, workers=workers), out)
    out.finish(complete(study, result, subject, ctx, out))


@contextmanager
def _keeping_replies(subject: Subject, out: RunWriter) -> Iterator[None]:
    """What a function has answered outlasts a run that stops early, so that no image is sent to it again."""
    network = subject.model.network if isinstance(subject, ModelSubject) else None
    if not isinstance(network, FunctionModel):
        yield
        return
    path = out.checkpoints_folder() / "replies.safetensors"
    network.take_up_replies(path)
    try:
        yield
    except QueriesSpent:
        network.keep_replies(path)
        raise UserError("max_queries is too small for even the first steps. Raise it, or give a --limit.") from None
    except BaseException:
        network.keep_replies(path)
        raise


def _announce_if_slow(expected: Estimate | None, out: RunWriter, listener: Listener | None) -> None:
    if expected is None or expected["seconds"] <= SLOW_SECONDS:
        return
    _announce(f"Estimate: {estimate_text(expected)}.", out, listener)


def _announce(words: str, out: RunWriter, listener: Listener | None) -> None:
    out.estimated(words)
    out.progress(0, words)
    if listener:
        listener(Progress(0, words, is_estimate=True))
