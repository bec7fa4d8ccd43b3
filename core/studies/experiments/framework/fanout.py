"""Does a study's tasks: one after another here, or on Ray."""

import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from faultlens.core.base import Request
from faultlens.core.base.errors import Cancelled
from faultlens.core.engine import Context
from faultlens.core.engine.data import DataRequirements
from faultlens.core.engine.kinds import registry
from faultlens.core.engine.runtime.context import Journal
from faultlens.core.engine.runtime.devices import run_conditions
from faultlens.core.store import files
from faultlens.core.store.workspace import Workspace
from faultlens.core.store.writer import RunWriter
from faultlens.core.studies.experiments.framework.task import Task, TaskResult, Tensors
from faultlens.core.studies.experiments.framework.task_results import TaskResults
from faultlens.core.studies.experiments.framework.testbed import Testbed
from faultlens.core.studies.runner.loader import CallerInputs, Loader
from faultlens.core.studies.runner.ray_connection import POLL_SECONDS, Needs, connected, workers_device
from faultlens.core.studies.runner.resources import Resources
from faultlens.core.studies.runner.subject import TrainingSubject

_CREEPING_SHARE = 0.4  # of a task's stretch of the progress bar, which moves with time
_HALF_WAY_SECONDS = 120  # when half of that share is filled


@dataclass(frozen=True)
class Conditions:
    """What must be the same on every machine for the results to be."""

    request: Request
    threads: int


def fan_out(
    tasks: Sequence[Task], testbed: Testbed, subject: TrainingSubject, threads: int, ctx: Context, out: RunWriter
) -> TaskResults:
    task_results = TaskResults(tasks, out, ctx)
    conditions = Conditions(subject.request, threads)
    task_results.publish()
    if subject.loader.caller.ray:
        with connected(subject.loader.caller.ray) as ray:
            _on_ray(ray, task_results, testbed.packed(), conditions, ctx)
        return task_results
    while ready := task_results.ready():
        task = ready[0]
        own = ctx.phase(task_results.share_done(), task_results.share_done(task), _stage(task_results, task.key))
        own.progress(0, 1)
        try:
            result = _do(task, testbed, task_results.tensors(task), conditions, own, subject.loader.workspace)
        except (Cancelled, torch.OutOfMemoryError):
            raise
        except Exception as error:
            if files.is_disk_full(error):
                raise
            task_results.fail(task, error)
        else:
            task_results.store(task, result)
    return task_results


def _stage(task_results: TaskResults, key: str) -> str:
    number = len(task_results.finished) + len(task_results.failed) + 1
    return f"Part {number} of {len(task_results.tasks)}: {key}"


def _do(
    task: Task,
    testbed: Testbed,
    needs: list[Tensors],
    conditions: Conditions,
    ctx: Context,
    workspace: Workspace,
) -> TaskResult:
    loader = Loader(replace(conditions.request, reference=None), workspace, CallerInputs(), ctx.device)
    resources = Resources(loader, testbed.data, DataRequirements())
    low, high = ctx.span
    reached = 0.0
    started = time.monotonic()

    def forwards_only(fraction: float, stage: str) -> None:
        # Each step of a task counts from its own start, so the last stretch of the bar creeps on with time instead.
        nonlocal reached
        reached = max(reached, fraction - low)
        seconds = time.monotonic() - started
        crept = _CREEPING_SHARE * (high - low) * seconds / (seconds + _HALF_WAY_SECONDS)
        ctx.journal.on_progress(low + (1 - _CREEPING_SHARE) * reached + crept, stage)

    journal = Journal(on_progress=forwards_only, is_cancelled=ctx.journal.is_cancelled)
    threads = torch.get_num_threads()
    torch.set_num_threads(conditions.threads)
    try:
        with run_conditions(ctx.device, ctx.derive(task.key)):
            ctx.check()
            result = task.work(testbed, replace(ctx, journal=journal, resources=resources, checkpoints=None), *needs)
    finally:
        torch.set_num_threads(threads)
    return replace(result, caveats=journal.caveats)


def _remote(task: Task, testbed: Testbed, needs: list[Tensors], conditions: Conditions, batch_size: int) -> TaskResult:
    registry.schemas()  # from which this process learns the methods' titles, for the rows that it makes
    device = workers_device(conditions.request.device)
    ctx = Context(device=device, seed=conditions.request.seed, batch_size=batch_size)
    with tempfile.TemporaryDirectory() as folder:
        result = _do(task, testbed.on(ctx.device), needs, conditions, ctx, Workspace(folder))
    return replace(result, tensors={name: values.cpu() for name, values in result.tensors.items()})


def _on_ray(ray: Any, task_results: TaskResults, testbed: Testbed, conditions: Conditions, ctx: Context) -> None:
    needs = Needs.of(ray, conditions.request.device, conditions.threads)
    worker = needs.remote(ray, _remote)
    shipped = ray.put(testbed)
    running: dict[Any, Task] = {}
    try:
        while True:
            for task in task_results.ready():
                if task not in running.values():
                    handle = worker.remote(task, shipped, task_results.tensors(task), conditions, ctx.batch_size)
                    running[handle] = task
            if not running:
                return
            ctx.check()
            stage = _stage(task_results, needs.stage(ray))
            ctx.phase(0, 1, stage).progress(task_results.share_done(), 1)
            ended, _ = ray.wait(list(running), timeout=POLL_SECONDS)
            for done in ended:
                task = running.pop(done)
                try:
                    result = ray.get(done)
                except ray.exceptions.RayError as error:
                    task_results.fail(task, error)
                else:
                    task_results.store(task, result)
    finally:
        for left in running:
            ray.cancel(left, force=True)
