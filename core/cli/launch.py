"""Opens the dashboard."""

import argparse
import json
import os
import socket
import sys
from importlib import import_module
from importlib.util import find_spec

from faultlens.core.base.errors import UserError
from faultlens.core.base.numbers import parse_whole
from faultlens.core.base.request import SETTINGS, Request, is_model_path
from faultlens.core.cli import flags
from faultlens.core.store import files
from faultlens.core.store.requests import SUBJECT_VARIABLE, TRUSTED_VARIABLE, check_subject
from faultlens.core.store.workspace import HOME_VARIABLE, Workspace, is_run_id

_LOOPBACK = ("127.0.0.1", "localhost", "::1")


def launch(arguments: argparse.Namespace) -> None:
    """Serve until interrupted. The theme and the other safe defaults are in dashboard/.streamlit/config.toml."""
    workspace = Workspace(flags.workspace_of(arguments))
    os.environ[HOME_VARIABLE] = str(workspace.root)
    given = check_subject(workspace, flags.given(arguments, SETTINGS))
    checked = Request(study="check", **given).checked().settings
    os.environ[SUBJECT_VARIABLE] = json.dumps({name: checked[name] for name in given})
    trusted = [given[name] for name in ("model", "weights") if name in given and hasattr(arguments, "trust_code")]
    if is_model_path(given.get("model", "")) and not trusted:
        raise UserError(f"Loading {given['model']} runs its code. Add --trust-code if you trust it.")
    if trusted and is_run_id(trusted[0]) and workspace.find(trusted[0]).has_model:
        trusted.append(files.read_json(workspace.find(trusted[0]).folder / "model.json")["source"])
    os.environ[TRUSTED_VARIABLE] = json.dumps(trusted)
    host = getattr(arguments, "host", _LOOPBACK[0])
    settings = {"server.address": host, "browser.gatherUsageStats": "false"}
    settings["server.headless"] = str(hasattr(arguments, "no_browser") or not _has_screen()).lower()
    if hasattr(arguments, "port"):
        settings["server.port"] = str(_free_port(host, parse_whole(arguments.port, "port")))
    if host not in _LOOPBACK:
        settings["server.allowedHosts"] = "*" if host in ("0.0.0.0", "::") else host
        print(f"faultlens: anyone who can reach {host} can use this dashboard and your files.", file=sys.stderr)

    from streamlit.web import cli

    import_module("faultlens.dashboard.state").server()  # the engine warms up while the browser opens

    app = find_spec("faultlens.dashboard.app")
    assert app is not None and app.origin is not None
    cli.main(["run", app.origin, *(f"--{name}={value}" for name, value in settings.items())], standalone_mode=False)


def _has_screen() -> bool:
    return sys.platform != "linux" or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def _free_port(host: str, port: int) -> int:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except (OSError, OverflowError) as error:
        raise UserError(f"Cannot listen on {host}, port {port}: {error}. Give another --port.") from error
    return port
