"""How far a run has come: the record in its status.json."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"
    CRASHED = "crashed"  # never stored: an active run reads as this once its process is gone

    @property
    def is_active(self) -> bool:
        return self in (Status.QUEUED, Status.RUNNING)


@dataclass(frozen=True)
class State:
    status: Status
    created: float = 0.0  # seconds since 1970
    updated: float = 0.0
    seconds: float = 0.0  # spent working
    progress: float = 0.0
    stage: str = ""
    error: str | None = None
    is_refused: bool = False  # it failed for its own settings or inputs, and so would a resumed run
    estimate: str = ""  # of time and memory, for a slow run
    headline: str = ""  # the result as it stands, of a run that knows it before its end
    findings: Sequence[str] = ()  # of the checks that have ended
