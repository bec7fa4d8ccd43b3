"""A plain function as a model: a served endpoint, another framework's model, or a whole pipeline."""

import hashlib
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.numpy import load, save
from torch import Tensor

from faultlens.core.base import UserError, brief
from faultlens.core.base.class_lookup import class_index
from faultlens.core.base.errors import QueriesSpent, Setback
from faultlens.core.engine.backends import backend_of
from faultlens.core.engine.classifier import ExternalRuntime
from faultlens.core.engine.pixels import to_bytes
from faultlens.core.engine.predictor import Capabilities
from faultlens.core.inputs.models.spec import ModelSpec
from faultlens.core.store import files

Function = Callable[[NDArray[np.uint8]], Any]
Replies = dict[bytes, NDArray[Any]]  # a row of the function's output, by the hash of its image

_MAX_IMAGES_A_CALL = 64
_PAUSES = (0.5, 2.0)  # seconds before each new try of a call that failed
_SUM_TOLERANCE = 0.02  # an endpoint may round its probabilities to two decimals
_WANTED = "It must return class numbers [N], or logits or probabilities [N, K]."
# What a function had answered when a run on it failed. A Python object cannot be resumed, so its next run takes these.
_OF_FAILED_RUNS: WeakKeyDictionary[Function, Replies] = WeakKeyDictionary()


def from_function(function: Function, name: str, source: str) -> ModelSpec:
    network = FunctionModel(function, name)
    return ModelSpec(name=name, source=source, build=lambda *_: network, is_function=True)


class FunctionModel(ExternalRuntime):
    """Sends the function uint8 images [N, H, W, C], each at most once, and remembers what it answers."""

    def __init__(self, function: Function, name: str) -> None:
        super().__init__()
        self.surrogate = None
        self.name = name
        self.kind = ""  # known once `find_kind` has run
        self.is_spent = False  # a search wanted more than `max_queries`
        self._call = (function,)  # in a tuple, so that torch takes no module that it may be for ours
        self._classes: Sequence[str] = ()
        self._replies: Replies = {}
        with suppress(TypeError):  # it cannot be referred to weakly
            self._replies = _OF_FAILED_RUNS.pop(function, {})

    def __deepcopy__(self, _: object) -> Self:
        return self  # it has no weights to protect, and every copy must share its count and its replies

    @property
    def capabilities(self) -> Capabilities:
        return Capabilities(gradients=False, layers=False, trainable=False, float_input=False)

    @property
    def queries(self) -> int:
        return len(self._replies)

    def find_kind(self, x: Tensor, classes: Sequence[str]) -> str:
        """Return what the function gives for these images: classes, logits, probabilities or sigmoid."""
        self._classes = classes
        try:
            rows = self._rows(x)
        except QueriesSpent:
            raise UserError(f"max_queries is too small: finding out what {self.name} returns takes {len(x)}.") from None
        # It stands for the weights, in the hash by which a run knows its model.
        self.register_buffer("first_replies", torch.from_numpy(rows.astype(np.float32)))
        if rows.dtype.kind == "i":
            self.kind = "classes"
        elif np.nanmin(rows) < 0 or np.nanmax(rows) > 1:
            self.kind = "logits"
        elif rows.shape[1] == 1 or np.nanmax(np.abs(rows.sum(1) - 1)) <= _SUM_TOLERANCE:
            self.kind = "probabilities"
        else:
            self.kind = "sigmoid"
        return self.kind

    def forward(self, x: Tensor) -> Tensor:
        if len(x) == 0:
            return x.new_zeros(0, len(self._classes))
        rows = self._rows(x)
        if self.kind == "classes":
            return torch.nn.functional.one_hot(torch.from_numpy(rows[:, 0]), len(self._classes)).to(x)
        if self.kind != "logits" and ((rows < 0) | (rows > 1)).any():
            raise UserError(
                f"{self.name} first returned values from 0 to 1, which were taken for probabilities, and now others. "
                "Have it return probabilities throughout."
            )
        return torch.from_numpy(rows).to(x.device, None if backend_of(x.device).has_float64 else torch.float32)

    def keep_replies(self, path: Path) -> None:
        """Store what it has answered, so that the run can go on after a failure without asking again."""
        with suppress(TypeError):
            _OF_FAILED_RUNS[self._call[0]] = self._replies
        hashes = np.frombuffer(b"".join(self._replies), np.uint8).reshape(len(self._replies), -1)
        files.write_bytes(path, save({"hashes": hashes, "rows": np.stack(list(self._replies.values()))}))

    def take_up_replies(self, path: Path) -> None:
        if path.exists():
            stored = load(files.read_bytes(path))
            known = len(self._replies)
            self._replies |= dict(zip(map(bytes, stored["hashes"]), stored["rows"], strict=True))
            self.queries_left -= len(self._replies) - known

    def _rows(self, x: Tensor) -> NDArray[Any]:
        images = to_bytes(x.detach().nan_to_num(0)).permute(0, 2, 3, 1).contiguous().cpu().numpy()
        hashes = [hashlib.blake2b(image.tobytes(), digest_size=16).digest() for image in images]
        new = list({key: place for place, key in enumerate(hashes) if key not in self._replies}.values())
        if len(new) > self.queries_left:
            self.is_spent = True
            raise QueriesSpent
        for start in range(0, len(new), _MAX_IMAGES_A_CALL):
            places = new[start : start + _MAX_IMAGES_A_CALL]
            rows = self._checked(self._ask(images, places), len(places))
            self._replies |= {hashes[place]: row for place, row in zip(places, rows, strict=True)}
        return np.stack([self._replies[key] for key in hashes])

    def _ask(self, images: NDArray[np.uint8], places: list[int]) -> Any:
        """A call that fails is tried again, once the function has been seen to work. Every try counts as queries."""
        pauses = list(_PAUSES) if self.kind else []
        while True:
            self.queries_left -= len(places)
            try:
                return self._call[0](images[places])  # a copy, which the function may change
            except Exception as error:
                if not pauses or len(places) > self.queries_left:
                    kept = " What it had answered is kept: resume the run, or make the same call again."
                    raise Setback(f"Calling {self.name} failed. {brief(error)}{kept if self.kind else ''}") from error
            time.sleep(pauses.pop(0))

    def _checked(self, returned: Any, count: int) -> NDArray[Any]:
        """Return [count, K] floats, or [count, 1] whole numbers for classes."""
        try:
            rows = np.array(returned.detach().cpu() if isinstance(returned, Tensor) else returned)
        except ValueError:
            raise UserError(f"{self.name} returned rows of different lengths. {_WANTED}") from None
        if rows.dtype.kind == "O":
            first = returned[0] if isinstance(returned, list | tuple) and returned else returned
            what = "boxes, as an object detector does" if isinstance(first, dict) and "boxes" in first else None
            raise UserError(f"{self.name} returned {what or f'a {type(first).__name__}'}. {_WANTED}")
        if rows.ndim not in (1, 2) or len(rows) != count or not rows.size:
            task = ", as a segmenter or a detector does" if rows.ndim > 2 else ""
            raise UserError(f"For {count} images, {self.name} returned the shape {list(rows.shape)}{task}. {_WANTED}")
        if rows.dtype.kind == "U" and rows.ndim == 1:
            rows = np.array([class_index(name, self._classes, f"class from {self.name}") for name in rows.tolist()])
        rows = rows.reshape(count, -1)
        if rows.dtype.kind not in "biuf":
            raise UserError(f"{self.name} returned values of type {rows.dtype}. {_WANTED}")
        if rows.dtype.kind != "f" and rows.shape[1] == 1 and self.kind in ("", "classes"):
            if rows.min() < 0 or rows.max() >= len(self._classes):
                raise UserError(
                    f"{self.name} returned the class {rows.min() if rows.min() < 0 else rows.max()}, but there are "
                    f"{len(self._classes)} classes, counted from 0. Name them all with --classes."
                )
            return rows.astype(np.int64)
        earlier = next(iter(self._replies.values()), rows[0])
        if len(earlier) != rows.shape[1] or self.kind == "classes":
            raise UserError(f"{self.name} returned another kind or number of values than before. {_WANTED}")
        return rows if rows.dtype == np.float64 else rows.astype(np.float32)
