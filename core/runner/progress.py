"""What a run tells whoever waits for it."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    done: float  # the share of the run
    stage: str  # what is being done
    is_estimate: bool = False  # a slow run first says how much time and memory it will take


Listener = Callable[[Progress], None]
