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

from faultlens.core.engine.runtime.context import Context
from faultlens.core.store import files
from faultlens.core.store.migrations import stored_caveats

State = dict[str, Tensor]

# Between two saves lies this share of the time worked so far, within these limits in seconds.
_GAP_SHARE = 1 / 5
SHORTEST_GAP = 2.0
LONGEST_GAP = 120.0
_JOURNAL = "journal"
_STATE_FORMAT = 1  # a part of each file's name: raise it if an older state can no longer be restored


@dataclass(frozen=True)
class CheckpointFolder:
    path: Path
    before_saving: Callable[[], None] = lambda: None  # such as writing out the cases that the state counts


class Checkpoint:
    """One loop's. `key` names all that its result depends on, beside the context's seed and batch size.

    It does nothing without a folder, or under a time budget, which starts again with each attempt.
    """

    def __init__(self, folder: CheckpointFolder | None, ctx: Context, *key: object) -> None:
        self._folder = folder if ctx.deadline is None else None
        self._ctx = ctx
        self._name = f"{ctx.derive(_STATE_FORMAT, ctx.batch_size, repr(key)):x}.safetensors" if self._folder else ""
        self._started = time.monotonic()
        self._saved = self._started

    def restore(self) -> State | None:
        """Return the state last saved, and give the run back the rows and caveats that it had then."""
        if self._folder is None:
            return None
        with suppress(OSError, SafetensorError):  # a damaged checkpoint only costs time
            state = load(files.read_bytes(self._folder.path / self._name))
            journal = json.loads(state.pop(_JOURNAL).numpy().tobytes())
            for name, rows in journal["rows"].items():
                self._ctx.record(name, *rows, anew=True)
            for caveat in stored_caveats(journal):
                self._ctx.warn(caveat)
            return state
        return None

    def offer(self, state: Callable[[], State], *, last: bool = False) -> None:
        """Save the state if that is due. The `last` is saved unless the whole loop took only a moment."""
        if self._folder is None or not self._is_due(last):
            return
        self._folder.before_saving()
        caveats = [caveat.record() for caveat in self._ctx.journal.caveats]
        journal = {"rows": self._ctx.journal.rows, "caveats": caveats}
        text = json.dumps(journal, default=lambda number: number.item()).encode()
        tensors = {name: value.detach().cpu().contiguous() for name, value in state().items()}
        tensors[_JOURNAL] = torch.frombuffer(bytearray(text), dtype=torch.uint8)
        files.write_bytes(self._folder.path / self._name, save(tensors))
        self._saved = time.monotonic()

    def _is_due(self, last: bool) -> bool:
        now = time.monotonic()
        worked = now - self._started
        if last:
            return worked >= SHORTEST_GAP
        gap = min(LONGEST_GAP, max(SHORTEST_GAP, worked * _GAP_SHARE))
        return now - self._saved >= gap


def prefixed(prefix: str, state: State) -> State:
    return {f"{prefix}/{name}": value for name, value in state.items()}


def under(prefix: str, state: State) -> State:
    return {name.removeprefix(f"{prefix}/"): value for name, value in state.items() if name.startswith(f"{prefix}/")}
