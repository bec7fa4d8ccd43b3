"""Starts and stops the dashboard of `open_dashboard`. It is a process of its own, since its server loads no torch."""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from faultlens.core.base import UserError
from faultlens.core.base.launch_variables import PROXY_TOKEN_VARIABLE
from faultlens.core.base.numbers import parse_whole
from faultlens.core.reports.markup import blocks, notebook
from faultlens.core.service.hosting.addresses import LOOPBACK, Proxy, free_port, new_token
from faultlens.core.service.hosting.handover import Handover, hand_over
from faultlens.core.service.hosting.trial import require_same_model
from faultlens.core.store.workspace import PathLike

_TIME_TO_START = 120  # seconds
_TIME_TO_STOP = 10
_POLL = 0.1
_PAGES = {"playground": "Attack one image", "generate": "Attack many", "audit": "Audit it", "review": "Review failures"}

_latest: "Dashboard | None" = None  # held here, so that it can be replaced even if its caller kept no name for it


class Dashboard:
    """A dashboard that runs in the background. As a context manager, it stops at the end of the block.

    Attributes:
        url: Its address, which only this computer can reach; or behind a proxy, its link with the access token.
    """

    def __init__(
        self, process: "subprocess.Popen[bytes]", port: int, proxy: Proxy | None, about: str, warnings: list[str]
    ) -> None:
        self.url = proxy.link() if proxy else f"http://{LOOPBACK}:{port}"
        self._pages = {words: proxy.link(page) if proxy else f"{self.url}/{page}" for page, words in _PAGES.items()}
        self._process = process
        self._about = about
        self._warnings = warnings

    def stop(self) -> None:
        """Stop it. Its runs are kept, and a job that has started runs to its end."""
        assert self._process.stdin is not None
        with suppress(OSError):
            self._process.stdin.close()
        try:
            self._process.wait(_TIME_TO_STOP)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def wait(self) -> None:
        """Keep a script, and so its dashboard, running until Ctrl+C."""
        print(*self._warnings, f"The dashboard is at {self.url}. Ctrl+C stops it.", sep="\n", flush=True)
        with self, suppress(KeyboardInterrupt):
            while self._is_running():
                time.sleep(_POLL)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"<Dashboard at {self.url}>" if self._is_running() else "<Dashboard: stopped>"

    def _repr_html_(self) -> str:
        if not self._is_running():
            return notebook.framed([blocks.text("This dashboard has stopped.")])
        pages = " · ".join(notebook.link(address, words) for words, address in self._pages.items())
        return notebook.framed(
            [
                blocks.text(f"The dashboard is open on {self._about}.", "chart-title"),
                f"<p>{notebook.link(self.url, self.url)} · {pages}</p>",
                *(blocks.text(warning, "warning") for warning in self._warnings),
                blocks.text("It ends with .stop(), with the next open_dashboard, or with this kernel.", "note"),
            ]
        )

    def _is_running(self) -> bool:
        return self._process.poll() is None


def start_dashboard(
    *,
    port: int | None,
    browser: bool,
    proxy: str | None,
    workspace: PathLike | None = None,
    trust_code: bool = False,
    **flags: Any,
) -> Dashboard:
    global _latest
    wanted_port = None if port is None else parse_whole(port, "port")
    if wanted_port == 0:
        raise UserError("Give a port above 0, or none for the first free one.")
    handover = hand_over(flags, workspace, bool(trust_code))
    # The model's classes may come from modules that only this program's search path leads to.
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(os.path.abspath(entry) for entry in sys.path)}
    require_same_model(handover, environment)
    if _latest:
        _latest.stop()
    port = free_port(LOOPBACK, wanted_port)
    log = handover.workspace.cache / "dashboard.log"
    arguments = _arguments(handover, port, browser)
    behind = None if proxy is None else Proxy.of(proxy, port, new_token())
    if behind:
        arguments["proxy"] = behind.address
        environment[PROXY_TOKEN_VARIABLE] = behind.token  # other users can read a process's arguments
    process = _spawn(arguments, handover.saved_model, environment, log)
    dashboard = Dashboard(process, port, behind, handover.about, handover.warnings)
    try:
        _wait_for(process, port, log)
    except BaseException:
        dashboard.stop()
        raise
    _latest = dashboard
    return dashboard


def _arguments(handover: Handover, port: int, browser: bool) -> dict[str, Any]:
    """Return the launcher's flags. A switch that is off is left out, as on a command line."""
    switches = {"no_browser": not browser, "trust_code": handover.trusts_code}
    arguments = {**handover.settings, "workspace": str(handover.workspace.root), "port": port}
    return arguments | {name: True for name, is_on in switches.items() if is_on}


def _spawn(
    arguments: Mapping[str, Any], saved_model: str | None, environment: Mapping[str, str], log: Path
) -> "subprocess.Popen[bytes]":
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("wb") as output:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "faultlens.core.cli.attached", json.dumps([arguments, saved_model])],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env=environment,
            # Interrupting a notebook's cell signals the kernel's whole group.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )


def _wait_for(process: "subprocess.Popen[bytes]", port: int, log: Path) -> None:
    deadline = time.monotonic() + _TIME_TO_START
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection((LOOPBACK, port), timeout=1):
            return
        time.sleep(_POLL)
    raise UserError(f"The dashboard did not start. The cause is in {log}.")
