"""The process that does a page's run: `python -m faultlens.core.service.worker WORKSPACE`.

It loads the engine while it waits for its job, a JSON object on standard input.
"""

import json
import sys
import threading
from importlib import import_module

from faultlens.core.base.memory import lasting_objects, manage_memory
from faultlens.core.base.piped_input import wait_for_input
from faultlens.core.store.catalog import write_catalog
from faultlens.core.store.workspace import Workspace
from faultlens.core.store.writer import RunWriter


def main(root: str) -> None:
    workspace = Workspace(root)
    held = list[RunWriter]()
    # In a thread, so that the run's lock is taken at once even while torch is still loading.
    listener = threading.Thread(target=_take_job, args=(workspace, held), daemon=True)
    listener.start()
    manage_memory()
    with lasting_objects():
        from faultlens.core.service.catalog import catalog
        from faultlens.core.studies.runner.execute import work
        from faultlens.core.studies.runner.loader import CallerInputs

        write_catalog(workspace, catalog())
        if not held:
            import_module("torch._dynamo")  # the first optimiser would otherwise spend seconds on it
    listener.join()
    for out in held:
        with out:
            work(out, workspace, CallerInputs.from_launcher())


def _take_job(workspace: Workspace, held: list[RunWriter]) -> None:
    wait_for_input()
    # The job comes in one write, and the pipe is closed with it, so this returns at once.
    if message := sys.stdin.buffer.raw.read():  # type: ignore[union-attr]  # unbuffered: exit must not wait for it
        held.append(RunWriter(workspace.find(json.loads(message)["run"])))


if __name__ == "__main__":
    main(sys.argv[1])
