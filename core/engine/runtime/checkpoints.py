"""The state of long loops, saved now and then, so that a resumed run goes on from there to the same result."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from faultlens.core.base.formats import FORMAT
from faultlens.core.engine.runtime.context import Context
from faultlens.core.store import files

State = dict[str, Tensor]

SHORTEST_GAP, LONGEST_GAP = 2.0, 120.0  # seconds between saves; in between, a fifth of the time worked so far
_JOURNAL = "journal"


@dataclass(frozen=True)
class Place:
    folder: Path
    before_saving: Callable[[], None] = lambda: None  # such as writing out the cases that the state counts


class Checkpoint:
    """One loop's. `key` names all that its result depends on, beside the context's seed and batch size.

    It does nothing without a place, or under a time budget, which starts again with each attempt.
    """

    def __init__(self, place: Place | None, ctx: Context, *key: object) -> None:
        self._place, self._ctx = place if ctx.deadline is None else None, ctx
        self._name = f"{ctx.derive(FORMAT, ctx.batch_size, repr(key)):x}.safetensors" if self._place else ""
        self._started = self._saved = time.monotonic()

    def restore(self) -> State | None:
        """Return the state last saved, and give the run back the rows and warnings that it had then."""
        with suppress(OSError, SafetensorError):  # a damaged checkpoint only costs time
            if self._place:
                state = load((self._place.folder / self._name).read_bytes())
                journal = json.loads(state.pop(_JOURNAL).numpy().tobytes())
                for name, rows in journal["rows"].items():
                    self._ctx.record(name, *rows, anew=True)
                for warning in journal["warnings"]:
                    self._ctx.warn(warning)
                return state
        return None

    def offer(self, state: Callable[[], State], *, last: bool = False) -> None:
        """Save the state if that is due. The `last` is saved unless the whole loop took only a moment."""
        now = time.monotonic()
        gap = min(LONGEST_GAP, max(SHORTEST_GAP, (now - self._started) / 5))
        if self._place is None or not (now - self._started >= SHORTEST_GAP if last else now - self._saved >= gap):
            return
        self._place.before_saving()
        journal = {"rows": self._ctx.journal.rows, "warnings": self._ctx.journal.warnings}
        text = json.dumps(journal, default=lambda number: number.item()).encode()
        tensors = {name: value.detach().cpu().contiguous() for name, value in state().items()}
        tensors[_JOURNAL] = torch.frombuffer(bytearray(text), dtype=torch.uint8)
        files.write_bytes(self._place.folder / self._name, save(tensors))
        self._saved = time.monotonic()


def prefixed(prefix: str, state: State) -> State:
    return {f"{prefix}/{name}": value for name, value in state.items()}


def under(prefix: str, state: State) -> State:
    return {name.removeprefix(f"{prefix}/"): value for name, value in state.items() if name.startswith(f"{prefix}/")}
