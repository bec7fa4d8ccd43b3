"""Short questions to the one warm process that has torch loaded. They make no run."""

import pickle
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from faultlens.core.base import Request, UserError
from faultlens.core.store.jobs import spawn
from faultlens.core.store.workspace import Workspace


class Answers:
    """Both ends of the pipe are this program's, so what travels through it may be pickled."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._guard = threading.RLock()
        self._process: subprocess.Popen[bytes] | None = None

    def warm_up(self) -> None:
        if self._process is None or self._process.poll() is not None:
            with self._guard:
                self._running()

    def ask(self, question: str, request: Request, *, gives_way: bool = False, **given: Any) -> Any:
        """Return the answer of the function of that name in `service.questions`.

        A question that `gives_way` is dropped as soon as one that does not is waiting, and its answer is then None.
        """
        given["gives_way"] = gives_way
        with self._guard if gives_way else self._ahead_of_those_that_give_way():
            process = self._running()
            assert process.stdin is not None and process.stdout is not None
            try:
                pickle.dump((question, request, given), process.stdin)
                process.stdin.flush()
                answer, problem = pickle.load(process.stdout)
            except (OSError, EOFError, pickle.UnpicklingError) as error:
                self.close()
                raise UserError(
                    f"The engine stopped. Try again; the cause is in {self._workspace.worker_log}."
                ) from error
        if problem:
            raise UserError(problem)
        return answer

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()

    @contextmanager
    def _ahead_of_those_that_give_way(self) -> Iterator[None]:
        sign = self._workspace.question_waiting
        if not self._guard.acquire(blocking=False):
            with suppress(OSError):  # it then waits its turn
                sign.touch()
            self._guard.acquire()
        try:
            with suppress(OSError):
                sign.unlink()
            yield
        finally:
            self._guard.release()

    def _running(self) -> "subprocess.Popen[bytes]":
        if self._process is None or self._process.poll() is not None:
            self._process = spawn("answerer", self._workspace, replies=True)
        return self._process
