"""Does a study's parts: one after another here, or as Ray tasks."""

import logging
import os
import secrets
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from faultlens.core.base.errors import Cancelled, UserError, brief
from faultlens.core.base.request import Request
from faultlens.core.engine.data import Wanted
from faultlens.core.engine.runtime.context import Context, Journal
from faultlens.core.engine.runtime.devices import run_conditions
from faultlens.core.experiments.framework.part_results import PartResults
from faultlens.core.experiments.framework.testbed import Part, Result, Testbed
from faultlens.core.runner.loader import CallerInputs, Loader
from faultlens.core.runner.resources import Resources
from faultlens.core.runner.subject import TrainingSubject
from faultlens.core.store import files
from faultlens.core.store.workspace import Workspace
from faultlens.core.store.writer import RunWriter

_PATIENCE = 120  # seconds
_RETRIES = 3  # of a task whose worker died


@dataclass(frozen=True)
class Conditions:
    """What must be the same on every machine for the results to be."""

    request: Request
    threads: int


def fan_out(
    parts: Sequence[Part], testbed: Testbed, subject: TrainingSubject, threads: int, ctx: Context, out: RunWriter
) -> PartResults:
    part_results, conditions = PartResults(parts, out, ctx), Conditions(subject.request, threads)
    part_results.publish()
    if subject.loader.caller.ray:
        with _connected(subject.loader.caller.ray) as ray:
            _on_ray(ray, part_results, testbed.packed(), conditions, ctx)
        return part_results
    while ready := part_results.ready():
        part = ready[0]
        own = ctx.phase(part_results.share_done(), part_results.share_done(part), _stage(part_results, part.key))
        own.progress(0, 1)
        try:
            result = _do(part, testbed, part_results.tensors(part), conditions, own, subject.loader.workspace)
        except (Cancelled, torch.OutOfMemoryError):
            raise
        except Exception as error:
            if files.is_disk_full(error):
                raise
            part_results.fail(part, error)
        else:
            part_results.store(part, result)
    return part_results


def _stage(part_results: PartResults, key: str) -> str:
    return f"Part {len(part_results.finished) + len(part_results.failed) + 1} of {len(part_results.parts)}: {key}"


def _do(
    part: Part,
    testbed: Testbed,
    needs: list[dict[str, Tensor]],
    conditions: Conditions,
    ctx: Context,
    workspace: Workspace,
) -> Result:
    loader = Loader(replace(conditions.request, reference=None), workspace, CallerInputs(), ctx.device)
    resources = Resources(loader, testbed.data, Wanted())
    (low, high), reached, started = ctx.span, 0.0, time.monotonic()

    def forwards_only(fraction: float, stage: str) -> None:
        # Each step of a part counts from its own start, so the last stretch of the bar creeps on with time instead.
        nonlocal reached
        reached, seconds = max(reached, fraction - low), time.monotonic() - started
        ctx.journal.on_progress(low + 0.6 * reached + 0.4 * (high - low) * seconds / (seconds + _PATIENCE), stage)

    journal = Journal(on_progress=forwards_only, is_cancelled=ctx.journal.is_cancelled)
    threads = torch.get_num_threads()
    torch.set_num_threads(conditions.threads)
    try:
        with run_conditions(ctx.device, ctx.derive(part.key)):
            ctx.check()
            result = part.work(testbed, replace(ctx, journal=journal, resources=resources, checkpoints=None), *needs)
    finally:
        torch.set_num_threads(threads)
    return replace(result, warnings=journal.warnings)


def _remote(
    part: Part, testbed: Testbed, needs: list[dict[str, Tensor]], conditions: Conditions, batch_size: int
) -> Result:
    use_gpu = torch.cuda.is_available() and conditions.request.device != "cpu"
    ctx = Context(
        device=torch.device("cuda:0" if use_gpu else "cpu"), seed=conditions.request.seed, batch_size=batch_size
    )
    with tempfile.TemporaryDirectory() as folder:
        result = _do(part, testbed.on(ctx.device), needs, conditions, ctx, Workspace(folder))
    return replace(result, tensors={name: values.cpu() for name, values in result.tensors.items()})


def _on_ray(ray: Any, part_results: PartResults, testbed: Testbed, conditions: Conditions, ctx: Context) -> None:
    for name in [name for name in sys.modules if name.startswith("faultlens_user_")]:
        ray.cloudpickle.register_pickle_by_value(sys.modules[name])  # a user's class file is on this machine only
    cpus = min(conditions.threads, max(node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"]))
    gpus = int(ray.cluster_resources().get("GPU", 0) > 0 and conditions.request.device != "cpu")
    task = ray.remote(num_cpus=cpus, num_gpus=gpus, max_retries=_RETRIES)(_remote)
    shipped = ray.put(testbed)
    running = dict[Any, Part]()
    try:
        while True:
            for part in (part for part in part_results.ready() if part not in running.values()):
                running[task.remote(part, shipped, part_results.tensors(part), conditions, ctx.batch_size)] = part
            if not running:
                return
            ctx.check()
            ctx.phase(0, 1, _stage(part_results, "on Ray")).progress(part_results.share_done(), 1)
            for done in ray.wait(list(running), timeout=0.3)[0]:
                part = running.pop(done)
                try:
                    result = ray.get(done)
                except ray.exceptions.RayError as error:
                    part_results.fail(part, error)
                else:
                    part_results.store(part, result)
    finally:
        for left in running:
            ray.cancel(left, force=True)


def local_ray_environment() -> dict[str, str]:
    """Return what keeps a Ray on this machine to loopback, behind a token, and from reporting its use."""
    quiet = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    return {**quiet, "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    for name, value in (local_ray_environment() if address == "local" else {"RAY_USAGE_STATS_ENABLED": "0"}).items():
        os.environ.setdefault(name, value)  # before the import, which reads them
    try:
        import ray
    except ImportError as error:
        raise UserError("--ray needs Ray. Install it with `pip install 'faultlens[ray]'`.") from error
    if ray.is_initialized():  # the caller's own connection, which is theirs to close
        yield ray
        return
    local: dict[str, Any] = {"_node_ip_address": "127.0.0.1", "include_dashboard": False} if address == "local" else {}
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR, **local)
    except Exception as error:
        raise UserError(f"Cannot reach Ray at {address}. {brief(error)}") from error
    try:
        yield ray
    finally:
        ray.shutdown()
