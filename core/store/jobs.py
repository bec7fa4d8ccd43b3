"""Starts runs in worker processes that outlive the page and the server. One worker always waits, already warm."""

import json
import os
import subprocess
import sys
import threading
from contextlib import suppress

from faultlens.core.store.run import Run
from faultlens.core.store.workspace import Workspace

# Loading torch in the next worker would slow a short job by half, so it waits for the job, but no longer than this.
_HEAD_START = 6.0  # seconds


class Workers:
    """A worker takes one run and then exits, so no job inherits another's memory or state."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._guard = threading.Lock()
        self._spare: subprocess.Popen[bytes] | None = None
        self.log = workspace.cache / "worker.log"
        self._keep_one_warm()

    def start(self, run: Run) -> None:
        """Hand a queued run to the warm worker."""
        with self._guard:
            worker = self._spare if self._spare and self._spare.poll() is None else self._spawn()
            self._spare = None
        assert worker.stdin is not None
        with worker.stdin as pipe:
            pipe.write(json.dumps({"run": run.id}).encode())
        threading.Thread(target=self._replace, args=(worker,), daemon=True).start()

    @property
    def broken(self) -> bool:
        """Whether the waiting worker has died; `log` then says why."""
        spare = self._spare
        return spare is not None and spare.poll() is not None

    def _replace(self, worker: "subprocess.Popen[bytes]") -> None:
        with suppress(subprocess.TimeoutExpired):
            worker.wait(_HEAD_START)
        self._keep_one_warm()
        worker.wait()

    def _keep_one_warm(self) -> None:
        with self._guard:
            self._spare = self._spare or self._spawn()

    def _spawn(self) -> "subprocess.Popen[bytes]":
        """Start a worker. It exits without working if its input closes empty, as it does when the server ends."""
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as log:
            return subprocess.Popen(
                [sys.executable, "-P", "-m", "faultlens.core.studies.worker", str(self._workspace.root)],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=dict(os.environ),
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
