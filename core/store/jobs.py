"""Starts runs in worker processes that outlive the page and the server. One worker always waits, already warm."""

import json
import os
import subprocess
import sys
import threading
import time
from collections import deque

from filelock import BaseFileLock

from faultlens.core.base import UserError, plugins
from faultlens.core.store import locks
from faultlens.core.store.run import Run
from faultlens.core.store.status import Status
from faultlens.core.store.workspace import Workspace
from faultlens.core.store.writer import RunWriter, requeue

MAX_RUNNING = 2
MAX_WAITING = 20
# Loading torch in the next worker would slow a short job by half, so it waits for the job, but no longer than this.
_HEAD_START = 6.0  # seconds
_POLL = 0.2


def spawn(module: str, workspace: Workspace, *, replies: bool = False) -> "subprocess.Popen[bytes]":
    """Start an engine process. It ends when its input closes with nothing to do, as it does when the server ends."""
    workspace.cache.mkdir(parents=True, exist_ok=True)
    # Threads that spin while they wait are several times slower once a browser takes one of their cores.
    environment = {"GOMP_SPINCOUNT": "10000", "KMP_BLOCKTIME": "0", **os.environ}
    with workspace.worker_log.open("ab") as log:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", f"faultlens.core.service.{module}", str(workspace.root)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE if replies else log,
            stderr=log,
            env=environment,
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )


class Workers:
    """A worker takes one run and then exits, so no job inherits another's memory or state."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._guard = threading.Lock()
        self._spare: subprocess.Popen[bytes] | None = self._warm_one()
        self._busy: list[subprocess.Popen[bytes]] = []
        self._waiting: deque[tuple[Run, BaseFileLock]] = deque()
        self._last_start = 0.0
        self._closed = threading.Event()
        threading.Thread(target=self._tend, daemon=True).start()

    def require_room(self) -> None:
        if len(self._waiting) >= MAX_WAITING:
            raise UserError(f"{MAX_WAITING} jobs are already waiting, which is the most. Try again when some have run.")

    def start(self, run: Run) -> None:
        """Hand a queued run to the warm worker, as soon as there is a place for it."""
        with self._guard:
            self._waiting.append((run, locks.acquire(run.folder)))  # held, so that it does not read as crashed
            self._dispatch()

    def ahead_of(self, run: Run) -> int | None:
        """Return how many jobs must start before this one; None unless it waits for a place."""
        waiting = [other.id for other, _ in list(self._waiting)]
        return waiting.index(run.id) if run.id in waiting else None

    @property
    def broken(self) -> bool:
        """Whether the waiting worker has died; the workspace's worker log then says why."""
        spare = self._spare
        return spare is not None and spare.poll() is not None

    def close(self) -> None:
        """Let the idle worker go. Jobs that have started run on."""
        self._closed.set()
        with self._guard:
            if self._spare:
                self._spare.kill()
                self._spare.communicate()

    def _tend(self) -> None:
        while not self._closed.wait(_POLL):
            with self._guard:
                if self._closed.is_set():
                    return
                self._dispatch()
                if not self._spare and (not self._busy or time.monotonic() - self._last_start > _HEAD_START):
                    self._spare = self._warm_one()

    def _warm_one(self) -> "subprocess.Popen[bytes]":
        self._plugins = plugins.content()
        return spawn("worker", self._workspace)

    def _dispatch(self) -> None:
        self._busy = [worker for worker in self._busy if worker.poll() is None]
        for run, lock in list(self._waiting):
            cancelled = run.cancel_requested
            if cancelled or len(self._busy) < MAX_RUNNING:
                self._waiting.remove((run, lock))
                try:
                    self._hand_over(run, lock, cancelled)
                except (OSError, UserError):  # a full disk or a dead worker: the run reads as crashed, and can resume
                    lock.release()

    def _hand_over(self, run: Run, lock: BaseFileLock, cancelled: bool) -> None:
        if cancelled:
            with RunWriter(run, lock) as out:
                out.stop(Status.CANCELLED)
            return
        requeue(run, lock)
        if self._spare and self._plugins != plugins.content():  # it has loaded a plug-in that was edited since
            self._spare.kill()
            self._spare.communicate()
        worker = self._spare if self._spare and self._spare.poll() is None else self._warm_one()
        self._spare = None
        self._last_start = time.monotonic()
        self._busy.append(worker)
        assert worker.stdin is not None
        with worker.stdin as pipe:
            pipe.write(json.dumps({"run": run.id}).encode())
