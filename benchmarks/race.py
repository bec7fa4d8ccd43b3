"""Times several ways of doing one job, in turns, so that a slow spell of the machine falls on all alike."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from faultlens.core.engine.speed import tuning

_ROUNDS, _ENOUGH_SECONDS = 3, 20


@dataclass(frozen=True)
class Lap:
    name: str
    seconds: float  # the best of its rounds
    result: Any


def timed(name: str, work: Callable[[], Any]) -> Lap:
    tuning._COPIES.clear()  # a run makes its tuned copy once, so every lap pays for one
    start = time.perf_counter()
    result = work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return Lap(name, time.perf_counter() - start, result)


def best_of(name: str, work: Callable[[], Any]) -> Lap:
    return min((timed(name, work) for _ in range(_ROUNDS)), key=lambda lap: lap.seconds)


def race(ours: Callable[[], Any], peers: Mapping[str, Callable[[], Any]]) -> tuple[Lap, Lap]:
    """Return our best lap and that of the fastest peer. Peers that are far behind, or very slow, run only once."""
    entrants = {"ours": ours, **peers}
    best = {name: timed(name, work) for name, work in entrants.items()}
    for _ in range(_ROUNDS - 1):
        leaders = sorted(peers, key=lambda name: best[name].seconds)[:2]
        for name in ("ours", *(name for name in leaders if best[name].seconds < _ENOUGH_SECONDS)):
            best[name] = min(best[name], timed(name, entrants[name]), key=lambda lap: lap.seconds)
    return best.pop("ours"), min(best.values(), key=lambda lap: lap.seconds)
