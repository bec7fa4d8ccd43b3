"""The record of a study's parts. Finished ones are stored, and never done twice."""

import json
import traceback
from collections.abc import Sequence

from safetensors.torch import load, save
from torch import Tensor

from faultlens.core.base import plugins
from faultlens.core.base.errors import UserError, brief
from faultlens.core.engine.runtime.context import Context
from faultlens.core.experiments.framework.testbed import Part, Result, Row
from faultlens.core.store.writer import RunWriter


class PartResults:
    """Which parts have finished or failed."""

    def __init__(self, parts: Sequence[Part], out: RunWriter, ctx: Context) -> None:
        self.parts, self._out, self._ctx = parts, out, ctx
        self.finished = {part.key: found for part in parts if (found := out.finished_piece(part.key)) is not None}
        self.failed: dict[str, str] = {}

    def ready(self) -> list[Part]:
        """Return the parts that are not yet done and whose needs are."""
        for part in self.parts:
            if lacking := [key for key in part.needs if key in self.failed]:
                self.failed.setdefault(part.key, f"it needs {lacking[0]}")
        waiting = [part for part in self.parts if part.key not in self.finished and part.key not in self.failed]
        return [part for part in waiting if all(key in self.finished for key in part.needs)]

    def tensors(self, part: Part) -> list[dict[str, Tensor]]:
        return [load(self._out.piece_tensors(key)) for key in part.needs]

    def share_done(self, extra: Part | None = None) -> float:
        done = [part for part in self.parts if part.key in self.finished or part.key in self.failed or part is extra]
        return sum(part.passes for part in done) / max(1.0, sum(part.passes for part in self.parts))

    def store(self, part: Part, result: Result) -> None:
        record = json.loads(
            json.dumps({"tables": result.tables, "warnings": result.warnings}), parse_constant=lambda _: None
        )
        self._out.piece(
            part.key, record, save({name: values.cpu().contiguous() for name, values in result.tensors.items()})
        )
        self.finished[part.key] = record
        self.publish()

    def fail(self, part: Part, error: BaseException) -> None:
        cause = getattr(error, "cause", error)
        self.failed[part.key] = str(cause) if isinstance(cause, UserError) else plugins.blame(cause) or brief(cause)
        self._out.log(f"Part {part.key} failed.\n{''.join(traceback.format_exception(error))}")

    def publish(self) -> None:
        """Write the tables so far, in the order of the plan and not of finishing."""
        tables: dict[str, list[Row]] = {}
        for record in (self.finished[part.key] for part in self.parts if part.key in self.finished):
            for name, rows in record["tables"].items():
                tables.setdefault(name, []).extend(rows)
            for warning in record["warnings"]:
                self._ctx.warn(warning)
        for name, rows in tables.items():
            self._ctx.record(name, *rows, anew=True)
