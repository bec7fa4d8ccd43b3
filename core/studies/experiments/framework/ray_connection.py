"""Connects to Ray for the length of a study, and leaves the caller's process as it was."""

import logging
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from faultlens.core.base import UserError, brief

LOCAL = "local"
_NO_USAGE_REPORTS = {"RAY_USAGE_STATS_ENABLED": "0"}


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
            raise UserError(f"Cannot reach Ray at {address}. {brief(error)}") from error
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
