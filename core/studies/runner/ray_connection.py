"""Connects to Ray for the length of a run, and leaves the caller's process as it was."""

import logging
import os
import secrets
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch

from faultlens.core.base import UserError, brief
from faultlens.core.base.errors import Setback

LOCAL = "local"
POLL_SECONDS = 0.3
_RETRIES = 3  # of a task whose worker died
_NO_USAGE_REPORTS = {"RAY_USAGE_STATS_ENABLED": "0"}


class Needs(NamedTuple):
    """What one task asks for. A cluster that scales starts nodes only for what is asked of it."""

    cpus: float
    gpus: int

    @classmethod
    def of(cls, ray: Any, device: str, threads: int) -> "Needs":
        most_cpus = max(node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"])
        cpus = min(threads, most_cpus) or threads  # a head has none, and may be the only node yet
        use_gpu = device.startswith("cuda") or (device != "cpu" and ray.cluster_resources().get("GPU", 0) > 0)
        return cls(cpus, 1 if use_gpu else 0)

    def tasks_at_once(self, ray: Any) -> int:
        there = ray.cluster_resources()
        by_cpus = there.get("CPU", 0) // self.cpus
        return int(min(by_cpus, there.get("GPU", 0)) if self.gpus else by_cpus)

    def stage(self, ray: Any) -> str:
        if self.tasks_at_once(ray):
            return "on Ray"
        return f"waiting for a Ray node with {self.cpus:g} CPUs{' and a GPU' if self.gpus else ''}"

    def remote(self, ray: Any, function: Callable[..., Any]) -> Any:
        for name in [name for name in sys.modules if name.startswith("faultlens_user_")]:
            ray.cloudpickle.register_pickle_by_value(sys.modules[name])  # a user's class file is on this machine only
        return ray.remote(num_cpus=self.cpus, num_gpus=self.gpus, max_retries=_RETRIES)(function)


def workers_device(asked: str) -> torch.device:
    """Ray shows a task only the GPU that it was given."""
    return torch.device("cuda:0" if torch.cuda.is_available() and asked != "cpu" else "cpu")


def local_ray_environment() -> dict[str, str]:
    """Return what keeps a Ray on this machine to loopback, behind a token, and from reporting its use."""
    token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    return {**_NO_USAGE_REPORTS, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", **token}


@contextmanager
def connected(address: str) -> Iterator[Any]:
    try:
        with _environment_with({}):
            import ray
    except ImportError as error:
        raise UserError("--ray needs Ray. Install it with `pip install 'faultlens[ray]'`.") from error
    if ray.is_initialized():  # the caller's own connection, which is theirs to close
        yield ray
        return
    local: dict[str, Any] = {"_node_ip_address": "127.0.0.1", "include_dashboard": False} if address == LOCAL else {}
    with local_settings() if local else _environment_with(_NO_USAGE_REPORTS):
        try:
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR, **local)
        except Exception as error:
            raise Setback(f"Cannot reach Ray at {address}. {brief(error)}") from error
        try:
            yield ray
        finally:
            ray.shutdown()


@contextmanager
def local_settings() -> Iterator[None]:
    """Ray reads its variables once and keeps them, with no public way to change that. So it is told of each change."""
    from ray._private import ray_constants

    with ExitStack() as undoing:
        undoing.callback(_reread_token)
        undoing.callback(setattr, ray_constants, "ENABLE_RAY_CLUSTER", ray_constants.ENABLE_RAY_CLUSTER)
        undoing.enter_context(_environment_with(local_ray_environment()))
        ray_constants.ENABLE_RAY_CLUSTER = False  # or else 127.0.0.1 is replaced by the network's address
        _reread_token()
        yield


def _reread_token() -> None:
    from ray import _raylet

    raylet: Any = _raylet
    raylet.Config.initialize("")  # first, or a thread of Ray's may look for a token that is gone
    raylet.AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def _environment_with(defaults: Mapping[str, str]) -> Iterator[None]:
    """Afterwards the variables that Ray has set, as its import does too, are undone with them."""
    before = dict(os.environ)
    os.environ.update({**defaults, **before})
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)
