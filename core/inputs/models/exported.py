"""A program that `torch.export` wrote, which by default takes only the batch size that it was exported with."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from faultlens.core.base import UserError
from faultlens.core.base.errors import is_out_of_memory
from faultlens.core.engine import Context

_RESHAPES = (torch.ops.aten.view.default, torch.ops.aten.reshape.default, torch.ops.aten._unsafe_view.default)
_AGREEMENT = 1e-4  # as a share of the largest value


class Exported(nn.Module):
    """It refuses `train()` and `eval()`: its mode was fixed when it was exported."""

    def __init__(self, exported: torch.export.ExportedProgram, file: str) -> None:
        super().__init__()
        names = exported.graph_signature.user_inputs
        inputs = [node.meta.get("val") for node in exported.graph.nodes if node.name in names]
        if len(names) != 1 or not isinstance(inputs[0], Tensor):
            raise UserError(f"{file} must have one input, the images. It has: {', '.join(map(str, names)) or 'none'}.")
        self.file = file
        self.sides = tuple(side if isinstance(side, int) else None for side in inputs[0].shape)
        self.batch: int | None = self.sides[0]  # None once it takes any
        self.keyword = next(iter(exported.call_spec.in_spec.unflatten([None])[1]), None)
        program: Any = exported.module(check_guards=False)
        program.validate_inputs = False  # `forward` does, in plain words
        self.program = program

    def train(self, mode: bool = True) -> "Exported":
        return self

    def forward(self, x: Tensor) -> Any:
        wanted = self.sides[1:]
        if len(wanted) != x.ndim - 1 or any(side not in (None, x.shape[axis]) for axis, side in enumerate(wanted, 1)):
            advice = f"Give --resize {wanted[1]}x{wanted[2]}" if len(wanted) == 3 and all(wanted) else "Give --resize"
            raise UserError(
                f"{self.file} was exported for images of shape {wanted}, and these have {tuple(x.shape[1:])}. "
                f"{advice}, or export it again with dynamic_shapes."
            )
        if self.batch is None or self.batch == len(x):
            return self._run(x)
        filled = x[torch.arange(len(x) + -len(x) % self.batch, device=x.device) % len(x)]
        with torch._C.DisableTorchFunction():  # a recorder would take a chunk's values for the whole batch's
            chunks = [self._run(chunk) for chunk in filled.split(self.batch)]
        return tree_map(lambda *parts: _joined(parts, self.batch)[: len(x)], *chunks)

    def _run(self, x: Tensor) -> Any:
        return self.program(x) if self.keyword is None else self.program(**{self.keyword: x})

    def free_the_batch(self) -> None:
        """Have the reshapes, into which its batch size is written, take any."""
        for node in self.program.graph.nodes:
            if node.target in _RESHAPES and node.meta["val"].ndim:
                node.args = (node.args[0], [-1, *node.meta["val"].shape[1:]])
        self.program.recompile()
        self.batch = None


def load_exported(path: Path) -> Exported:
    """Return the program with a free batch if it then answers the same, and otherwise one that runs chunk by chunk."""
    exported = torch.export.load(path)
    fixed = Exported(exported, path.name)
    sides = [side for side in fixed.sides[1:] if side is not None]
    if fixed.batch is None or len(sides) < len(fixed.sides) - 1:
        return fixed
    free = Exported(exported, path.name)
    x = torch.rand(2 if fixed.batch == 3 else 3, *sides, generator=Context().rng("exported"))
    try:
        free.free_the_batch()
        with torch.no_grad():
            tree_map(_require_same, free(x.clone()), fixed(x))
    except Exception as error:
        if is_out_of_memory(error):
            raise
        return fixed
    return free


def _joined(parts: tuple[Tensor, ...], batch: int | None) -> Tensor:
    return torch.cat(parts) if parts[0].shape[:1] == (batch,) else torch.stack(parts)  # after a bare `squeeze()`


def _require_same(found: Tensor, expected: Tensor) -> None:
    torch.testing.assert_close(found, expected, rtol=0, atol=_AGREEMENT * float(expected.abs().max()))
