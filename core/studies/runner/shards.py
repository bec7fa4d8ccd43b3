"""Shards a command's images over Ray. The model and the pixels travel, so the nodes need no shared disk."""

import math
import secrets
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch
from torch import Tensor

from faultlens.core.base import Caveat, UserError, brief, plugins
from faultlens.core.base.caveats import Measures
from faultlens.core.base.errors import Setback, is_out_of_memory
from faultlens.core.engine import Classifier, Context, Samples
from faultlens.core.engine.classifier import blame_network, clone
from faultlens.core.engine.runtime.devices import run_conditions
from faultlens.core.engine.samples import few_enough
from faultlens.core.studies.runner.ray_connection import POLL_SECONDS, Needs, connected, workers_device
from faultlens.core.studies.runner.study import Study
from faultlens.core.studies.runner.subject import ModelSubject, Subject

T = TypeVar("T")
Work = Callable[[Classifier, Samples, Context], T]

_SHARDS_PER_WORKER = 2  # in flight, so that none waits for the next to be read
_MIN_WORKERS = 4  # that work is offered to, so that a cluster which scales sees a demand
_CPUS_BESIDE_A_GPU = 2

_model_here: dict[str, Classifier] = {}  # in a worker: the latest run's, by its token


def require_shardable(subject: Subject) -> None:
    assert isinstance(subject, ModelSubject)
    if subject.request.seconds is not None:
        raise UserError("--seconds cannot be kept across Ray's workers. Leave out one of the two, or give a --limit.")
    if subject.spec.is_function:
        raise UserError("A model that is a function stays in this process, where its queries count. Leave out --ray.")


@contextmanager
def workers_of(study: Study[Any], subject: Subject) -> Iterator["RayWorkers | None"]:
    address = subject.loader.caller.ray
    if not (address and study.shards_images):
        yield None
        return
    assert isinstance(subject, ModelSubject)
    with connected(address) as ray:
        yield RayWorkers(ray, subject)


@dataclass(frozen=True)
class _Conditions:
    """What a worker must share with this process for its results to be the same."""

    token: str
    model: Any  # Ray's reference, which a worker follows only once
    device: str
    threads: int
    run_seed: int
    seed: int = 0
    batch_size: int = 1
    measures: Measures | None = None


class RayWorkers:
    """The engine's `Workers`. Ray does a shard again if its worker is lost."""

    def __init__(self, ray: Any, subject: ModelSubject) -> None:
        self.model = subject.model
        self._ray = ray
        request = subject.request
        threads = torch.get_num_threads()
        self._needs = Needs.of(ray, request.device, threads)
        if self._needs.gpus:
            threads = min(threads, _CPUS_BESIDE_A_GPU)
            self._needs = Needs.of(ray, request.device, threads)
        self._task = self._needs.remote(ray, _on_worker)
        try:
            model = ray.put(clone(self.model).to("cpu"))
        except (TypeError, RuntimeError) as error:
            raise UserError(f"The model cannot be sent to Ray's workers. Leave out --ray. {brief(error)}") from error
        self._conditions = _Conditions(secrets.token_hex(8), model, request.device, threads, request.seed)

    def map(
        self, work: Work[T], samples: Samples, ctx: Context, *, step: int, most: int | None = None
    ) -> Iterator[tuple[Tensor, T]]:
        ray = self._ray
        size = self._shard_size(samples, step, most)
        waiting = deque(torch.arange(len(samples)).split(size) if len(samples) else ())
        running: deque[tuple[Tensor, Any]] = deque()
        conditions = replace(self._conditions, seed=ctx.seed, batch_size=ctx.batch_size, measures=ctx.measures)
        shipped = ray.put(work)
        try:
            while waiting or running:
                ctx.check()
                workers = self._needs.tasks_at_once(ray)
                while waiting and len(running) < _SHARDS_PER_WORKER * max(workers, _MIN_WORKERS):
                    places = waiting.popleft()
                    running.append((places, self._task.remote(shipped, samples.take(places).in_memory(), conditions)))
                places, handle = running[0]
                stage = ctx.stage if workers else f"{ctx.stage}: {self._needs.stage(ray)}"
                ctx.phase(0, 1, stage).progress(int(places[0]), len(samples))
                if ray.wait([handle], timeout=POLL_SECONDS)[0]:
                    running.popleft()
                    yield places, self._result(handle, ctx)
        finally:
            for _, handle in running:
                ray.cancel(handle, force=True)

    def _shard_size(self, samples: Samples, step: int, most: int | None) -> int:
        share = math.ceil(len(samples) / max(1, self._needs.tasks_at_once(self._ray)) / step)
        return step * max(1, min(share, few_enough(most or len(samples), samples.shape) // step))

    def _result(self, handle: Any, ctx: Context) -> Any:
        errors = self._ray.exceptions
        try:
            result, caveats = self._ray.get(handle)
        except errors.RayTaskError as error:
            if isinstance(error.cause, UserError) or is_out_of_memory(error.cause):
                raise error.cause from error
            raise
        except errors.RayError as error:
            raise Setback(f"Ray lost a shard of the images, also when it tried again. {brief(error)}") from error
        for caveat in caveats:
            ctx.warn(caveat)
        return result


def _on_worker(work: Work[T], shard: Samples, conditions: _Conditions) -> tuple[T, list[Caveat]]:
    import ray

    device = workers_device(conditions.device)
    torch.set_num_threads(conditions.threads)
    if conditions.token not in _model_here:
        _model_here.clear()
        model: Any = ray.get(conditions.model)
        _model_here[conditions.token] = model.to(device)
    ctx = Context(device=device, seed=conditions.seed, batch_size=conditions.batch_size, measures=conditions.measures)
    try:
        with run_conditions(device, conditions.run_seed):
            return work(_model_here[conditions.token], shard, ctx), ctx.journal.caveats
    except Exception as error:
        cause = None if is_out_of_memory(error) else plugins.blame(error) or blame_network(error)
        if cause:  # only here is the traceback known
            raise Setback(cause) from error
        raise
