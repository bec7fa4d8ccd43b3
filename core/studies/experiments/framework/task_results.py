"""The record of a study's tasks. Finished ones are stored, and never done twice."""

import json
import traceback
from collections.abc import Sequence
from typing import Any

from safetensors.torch import load, save

from faultlens.core.base import UserError, brief, plugins
from faultlens.core.engine import Context
from faultlens.core.store.migrations import stored_caveats
from faultlens.core.store.writer import RunWriter
from faultlens.core.studies.experiments.framework.task import Row, Task, TaskResult, Tensors


class TaskResults:
    """Which tasks have finished or failed."""

    def __init__(self, tasks: Sequence[Task], out: RunWriter, ctx: Context) -> None:
        self.tasks = tasks
        self._out = out
        self._ctx = ctx
        self.finished: dict[str, dict[str, Any]] = {}
        for task in tasks:
            if (record := out.finished_piece(task.key)) is not None:
                self.finished[task.key] = record
        self.failed: dict[str, str] = {}

    def ready(self) -> list[Task]:
        """Return the tasks that are not yet done and whose needs are."""
        for task in self.tasks:
            if lacking := [key for key in task.needs if key in self.failed]:
                self.failed.setdefault(task.key, f"it needs {lacking[0]}")
        waiting = [task for task in self.tasks if not self._has_ended(task)]
        return [task for task in waiting if all(key in self.finished for key in task.needs)]

    def _has_ended(self, task: Task) -> bool:
        return task.key in self.finished or task.key in self.failed

    def tensors(self, task: Task) -> list[Tensors]:
        return [load(self._out.piece_tensors(key)) for key in task.needs]

    def share_done(self, extra: Task | None = None) -> float:
        done = [task for task in self.tasks if self._has_ended(task) or task is extra]
        return sum(task.passes for task in done) / max(1.0, sum(task.passes for task in self.tasks))

    def store(self, task: Task, result: TaskResult) -> None:
        text = json.dumps({"tables": result.tables, "caveats": [caveat.record() for caveat in result.caveats]})
        record = json.loads(text, parse_constant=lambda _: None)  # NaN and infinity are not JSON
        tensors = {name: values.cpu().contiguous() for name, values in result.tensors.items()}
        self._out.piece(task.key, record, save(tensors))
        self.finished[task.key] = record
        self.publish()

    def fail(self, task: Task, error: BaseException) -> None:
        cause = getattr(error, "cause", error)
        self.failed[task.key] = str(cause) if isinstance(cause, UserError) else plugins.blame(cause) or brief(cause)
        self._out.log(f"Part {task.key} failed.\n{''.join(traceback.format_exception(error))}")

    def publish(self) -> None:
        """Write the tables so far, in the order of the plan and not of finishing."""
        tables: dict[str, list[Row]] = {}
        records = [self.finished[task.key] for task in self.tasks if task.key in self.finished]
        for record in records:
            for name, rows in record["tables"].items():
                tables.setdefault(name, []).extend(rows)
            for caveat in stored_caveats(record):
                self._ctx.warn(caveat)
        for name, rows in tables.items():
            self._ctx.record(name, *rows, anew=True)
