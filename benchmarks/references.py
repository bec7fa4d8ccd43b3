"""What the fixed ensemble and pyautoattack leave of the panel. They are slow, so their results are kept on disk.

Both treat each image on its own, so they are run and kept a hundred images at a time.
"""

import json
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any
from unittest.mock import patch

import torch
from panel import KEPT, Member
from torch import Tensor, nn

import faultlens
from faultlens.core.engine.classifier import Classifier
from faultlens.core.evaluation.racing.race import Race

PART = 100
_PASSES_WITHOUT_GRADIENT = 0.45


@dataclass(frozen=True)
class Left:
    right: list[bool]  # each image, after the attack
    seconds: float  # of the processor
    passes: float

    def __add__(self, other: "Left") -> "Left":
        return Left(self.right + other.right, self.seconds + other.seconds, self.passes + other.passes)


@contextmanager
def _counting(kind: type[nn.Module]) -> Iterator[list[float]]:
    """Count the images that go through every module of this kind."""
    passes = [0.0]
    forward = kind.forward

    def counted(self: nn.Module, x: Tensor) -> Tensor:
        passes[0] += len(x) * (1 if x.requires_grad and torch.is_grad_enabled() else _PASSES_WITHOUT_GRADIENT)
        return forward(self, x)

    with patch.object(kind, "forward", counted):
        yield passes


def ours(member: Member, **settings: Any) -> Left:
    options = {"curve": False, "compare": 0, "clever": 0}
    settings |= {"eps": member.eps, "norm": member.norm, "device": "cpu", "options": options}
    with tempfile.TemporaryDirectory() as workspace, _counting(Classifier) as passes:
        start = time.process_time()
        run = faultlens.evaluate(member.model, (member.x, member.y), workspace=workspace, **settings)
        return Left(run.table("images")["robust"].tolist(), time.process_time() - start, passes[0])


def by_the_fixed_ensemble(member: Member) -> Left:
    with patch.object(Race, "run"):  # which the exhaustive preset begins with
        return ours(member, preset="exhaustive")


class _Whole(nn.Sequential):
    """The model that the peer gets, as a kind of its own to count passes by."""


def by_pyautoattack(member: Member) -> Left:
    from pyautoattack import AutoAttack

    model = _Whole(member.model).eval()
    attack = AutoAttack(model, norm=member.norm.capitalize(), eps=member.eps, version="standard", seed=0, device="cpu")
    with _counting(_Whole) as passes:
        start = time.process_time()
        images = attack.run_standard_evaluation(member.x, member.y, batch_size=128)[0]
        return Left((model(images).argmax(1) == member.y).tolist(), time.process_time() - start, passes[0])


REFERENCES: dict[str, Callable[[Member], Left]] = {
    "exhaustive": by_the_fixed_ensemble,
    "pyautoattack": by_pyautoattack,
}


def reference(way: str, name: str, member: Member) -> Left:
    total = Left([], 0.0, 0.0)
    for start in range(0, len(member.x), PART):
        part = member.rows(start, start + PART)
        file = KEPT / f"{way}-{re.sub(r'[^a-zA-Z0-9]+', '-', name)}-{start}-{start + len(part.x)}.json"
        if not file.exists():
            found = REFERENCES[way](part)
            KEPT.mkdir(exist_ok=True)
            file.write_text(json.dumps(asdict(found)))
        total += Left(**json.loads(file.read_text()))
    return total
