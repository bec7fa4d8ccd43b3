"""Opens the dashboard."""

import argparse
import json
import os
import secrets
import socket
import sys
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from faultlens.core.base.commands import HOME_VARIABLE
from faultlens.core.base.errors import UserError
from faultlens.core.base.model_names import runs_code
from faultlens.core.base.numbers import parse_whole
from faultlens.core.base.request import SETTINGS, Request
from faultlens.core.cli import flags
from faultlens.core.service.hosting.ports import LOOPBACK, free_port
from faultlens.core.store import files
from faultlens.core.store.jobs import MOST_RUNNING, MOST_WAITING
from faultlens.core.store.requests import (
    SUBJECT_VARIABLE,
    TOKEN_VARIABLE,
    TRUSTED_VARIABLE,
    check_subject,
    with_own_files,
)
from faultlens.core.store.workspace import Workspace, is_run_id

_TOKEN_BYTES = 8


def launch(arguments: argparse.Namespace, saved_model: str | None = None) -> None:
    """Serve until interrupted. The theme and the other safe defaults are in dashboard/.streamlit/config.toml.

    `saved_model` is a file that the library has just written of a module. It alone is trusted without the flag.
    """
    workspace = Workspace(flags.workspace_of(arguments))
    os.environ[HOME_VARIABLE] = str(workspace.root)
    given = check_subject(workspace, with_own_files(flags.given(arguments, SETTINGS)))
    checked = Request(study="check", **given).checked().settings
    os.environ[SUBJECT_VARIABLE] = json.dumps({name: checked[name] for name in given})
    os.environ[TRUSTED_VARIABLE] = json.dumps(_trusted_files(arguments, given, workspace, saved_model))
    shared = hasattr(arguments, "host")
    host = getattr(arguments, "host", LOOPBACK)
    port = free_port(host, parse_whole(arguments.port, "port") if hasattr(arguments, "port") else None)
    settings = {"server.address": host, "server.port": str(port), "browser.gatherUsageStats": "false"}
    is_headless = shared or hasattr(arguments, "no_browser") or not _has_screen()
    settings["server.headless"] = "true" if is_headless else "false"
    os.environ.pop(TOKEN_VARIABLE, None)
    if shared:
        token = secrets.token_hex(_TOKEN_BYTES)
        os.environ[TOKEN_VARIABLE] = token
        everywhere = host in ("0.0.0.0", "::")
        # Streamlit's own welcome would ask a web service for this machine's public address.
        settings |= {"server.allowedHosts": "*" if everywhere else host, "logger.hideWelcomeMessage": "true"}
        address = socket.gethostname() if everywhere else _as_in_url(host)
        print(f"Shared mode. Give visitors this link: http://{address}:{port}/?token={token}", flush=True)
        print(
            f"{MOST_RUNNING} jobs run at a time, and up to {MOST_WAITING} wait. Traffic is not encrypted.", flush=True
        )

    from streamlit.web import cli

    import_module("faultlens.dashboard.server.state").server()  # the engine warms up while the browser opens

    app = find_spec("faultlens.dashboard.shared_app" if shared else "faultlens.dashboard.app")
    assert app is not None and app.origin is not None
    cli.main(["run", app.origin, *(f"--{name}={value}" for name, value in settings.items())], standalone_mode=False)


def _trusted_files(
    arguments: argparse.Namespace, given: dict[str, Any], workspace: Workspace, saved_model: str | None
) -> list[str]:
    """Return what `--trust-code` was given for. Without it, refuse a model that runs code."""
    trusted = [saved_model] if saved_model else []
    if hasattr(arguments, "trust_code"):
        trusted = [given[name] for name in ("model", "weights") if name in given]
    if runs_code(given.get("model", "")) and not trusted:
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
