"""Opens the dashboard."""

import argparse
import json
import os
import socket
import sys
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from faultlens.core.base import Request, UserError
from faultlens.core.base.commands import HOME_VARIABLE
from faultlens.core.base.launch_variables import (
    PROXY_TOKEN_VARIABLE,
    SUBJECT_VARIABLE,
    TOKEN_VARIABLE,
    TRUSTED_VARIABLE,
)
from faultlens.core.base.model_names import ModelSource
from faultlens.core.base.numbers import parse_whole
from faultlens.core.base.request import SETTINGS
from faultlens.core.cli import flags
from faultlens.core.service.hosting.addresses import LOOPBACK, Proxy, free_port, new_token
from faultlens.core.store import files
from faultlens.core.store.jobs import MAX_RUNNING, MAX_WAITING
from faultlens.core.store.locating import check_subject, with_own_files
from faultlens.core.store.workspace import Workspace, is_run_id


def launch(arguments: argparse.Namespace, saved_model: str | None = None) -> None:
    """Serve until interrupted. The theme and the other safe defaults are in dashboard/.streamlit/config.toml.

    `saved_model` is a file that the library has just written of a module. It alone is trusted without the flag.
    """
    workspace = Workspace(flags.workspace_of(arguments))
    os.environ[HOME_VARIABLE] = str(workspace.root)
    given = check_subject(workspace, with_own_files(flags.given(arguments, tuple(SETTINGS))))
    checked = Request(study="check", **given).checked().settings
    os.environ[SUBJECT_VARIABLE] = json.dumps({name: checked[name] for name in given})
    os.environ[TRUSTED_VARIABLE] = json.dumps(_trusted_files(arguments, given, workspace, saved_model))
    host = getattr(arguments, "host", LOOPBACK)
    port = free_port(host, parse_whole(arguments.port, "port") if hasattr(arguments, "port") else None)
    is_headless = any(hasattr(arguments, flag) for flag in ("host", "proxy", "no_browser")) or not _has_screen()
    settings = [f"server.address={host}", f"server.port={port}", f"server.headless={is_headless}".lower()]
    settings += ["browser.gatherUsageStats=false", *_open_to_others(arguments, host, port)]

    from click import Abort
    from streamlit.web import cli

    import_module("faultlens.dashboard.server.state").server()  # the engine warms up while the browser opens

    # Streamlit opens a browser only for the plain app.
    app = find_spec("faultlens.dashboard.guarded_app" if is_headless else "faultlens.dashboard.app")
    assert app is not None and app.origin is not None
    with suppress(Abort):  # Ctrl+C, which Streamlit handles itself only for the plain app
        cli.main(["run", app.origin, *(f"--{setting}" for setting in settings)], standalone_mode=False)


def _open_to_others(arguments: argparse.Namespace, host: str, port: int) -> list[str]:
    """For `--host` and `--proxy`, set the access token, print the link, and return Streamlit's settings."""
    os.environ.pop(TOKEN_VARIABLE, None)
    token = os.environ.pop(PROXY_TOKEN_VARIABLE, None) or new_token()  # `open_dashboard` hands its own over
    proxy = Proxy.of(arguments.proxy, port, token) if hasattr(arguments, "proxy") else None
    if not proxy and not hasattr(arguments, "host"):
        return []
    everywhere = host in ("0.0.0.0", "::")
    hosts = ["*" if everywhere else host]
    # Streamlit's own welcome would ask a web service for this machine's public address.
    settings = ["logger.hideWelcomeMessage=true"]
    link = f"http://{socket.gethostname() if everywhere else _as_in_url(host)}:{port}/?token={token}"
    if proxy:  # it may pass the browser's host name on, or put ours in its place
        hosts += [proxy.host, "localhost"]
        settings.append(f"server.corsAllowedOrigins={proxy.address}")
        link = proxy.link()
    if hasattr(arguments, "host"):
        os.environ[TOKEN_VARIABLE] = token
        print(f"Shared mode. Give visitors this link: {link}", flush=True)
        print(f"{MAX_RUNNING} jobs run at a time, and up to {MAX_WAITING} wait. Traffic is not encrypted.", flush=True)
    else:
        os.environ[PROXY_TOKEN_VARIABLE] = token
        print(f"The dashboard is at {link}\nKeep that link to yourself: it opens this machine's files.", flush=True)
    return settings + [f"server.allowedHosts={name}" for name in hosts]


def _trusted_files(
    arguments: argparse.Namespace, given: dict[str, Any], workspace: Workspace, saved_model: str | None
) -> list[str]:
    """Return what `--trust-code` was given for. Without it, refuse a model that runs code."""
    trusted = [saved_model] if saved_model else []
    if hasattr(arguments, "trust_code"):
        trusted = [given[name] for name in ("model", "weights") if name in given]
    if ModelSource.of(given.get("model", "")).runs_code and not trusted:
        raise UserError(f"Loading {given['model']} runs its code. Add --trust-code if you trust it.")
    if trusted and is_run_id(trusted[0]):
        run = workspace.find(trusted[0])
        if run.has_model:
            trusted.append(files.read_json(run.folder / "model.json")["source"])
    return trusted


def _as_in_url(host: str) -> str:
    return f"[{host}]" if ":" in host else host


def _has_screen() -> bool:
    return sys.platform != "linux" or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))
