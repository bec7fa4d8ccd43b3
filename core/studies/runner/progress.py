"""What a run tells whoever waits for it."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    done: float  # the share of the run
    stage: str  # what is being done
    is_estimate: bool = False  # a slow run first says how much time and memory it will take
    headline: str = ""  # the result as it stands, of a run that knows it before its end
    is_settled: bool = False  # and the rest of the run only explains it
    findings: tuple[str, ...] = ()  # of the checks that have ended


Listener = Callable[[Progress], None]
