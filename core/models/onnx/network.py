"""An ONNX file as a network."""

import hashlib
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from faultlens.core.base.errors import UserError, as_user_error, brief, is_out_of_memory
from faultlens.core.engine.classifier import ForeignNetwork
from faultlens.core.engine.pixels import LEVELS
from faultlens.core.engine.preprocessing import Preprocessing
from faultlens.core.models.blueprint import Blueprint
from faultlens.core.models.onnx.conversion import Conversion, conversions
from faultlens.core.models.onnx.graph import read_graph
from faultlens.core.models.onnx.layout import Layout, layout_for
from faultlens.core.models.onnx.runtime import Runtime

_AGREEMENT = 1e-4  # as a share of the largest score
_AGREEMENT_IN_16_BITS = 1e-2


def from_onnx(path: Path) -> Blueprint:
    runtime = Runtime(read_graph(path))
    with as_user_error(lambda error: f"onnxruntime cannot load {path.name}. {brief(error)}"):
        _ = runtime.session

    def build(shape: tuple[int, ...], _: int) -> nn.Module:
        layout = layout_for(runtime.graph.dimensions, shape, path.name)
        if layout.batch is None and not _takes_any_batch(runtime, layout, shape):
            layout = replace(layout, batch=1)
        return OnnxNetwork(runtime, layout)

    steps = Preprocessing(std=(1 / LEVELS,)) if runtime.graph.input_type == np.uint8 else Preprocessing()
    return Blueprint(name=path.name, source=str(path), build=build, preprocessing=steps, channels_guessed=True)


def _takes_any_batch(runtime: Runtime, layout: Layout, shape: tuple[int, ...]) -> bool:
    """A graph may declare a free batch size, and still have 1 written into it."""
    try:
        return all(len(output) == 2 for output in runtime.outputs(torch.zeros(2, *shape), layout))
    except Exception:
        return False


class OnnxNetwork(ForeignNetwork):
    def __init__(self, runtime: Runtime, layout: Layout) -> None:
        super().__init__()
        self.runtime = runtime
        self.layout = layout
        self.register_module("stand_in", None)
        # It stands for the weights, in the hash by which a run knows its model.
        self.register_buffer("digest", torch.tensor(list(hashlib.sha256(runtime.graph.content).digest())))

    @property
    def takes_rows(self) -> bool:
        return self.layout.flat

    def forward(self, x: Tensor) -> Tensor | tuple[Tensor, ...]:
        outputs = self.runtime.outputs(x, self.layout)
        if isinstance(self.stand_in, _StandIn) and x.requires_grad and torch.is_grad_enabled():
            # The values stay onnxruntime's, and only the slopes are the conversion's.
            slopes = [guess - guess.detach() for guess in self.stand_in.conversion(x)]
            outputs = [output + slope.reshape(output.shape) for output, slope in zip(outputs, slopes, strict=True)]
        return _squashed(outputs, self.runtime.graph.squashes)

    def find_stand_in(self, x: Tensor) -> str | None:
        graph = self.runtime.graph
        if graph.input_type == np.uint8:
            return "it takes whole numbers"
        expected = self.runtime.outputs(x, self.layout)
        tolerance = _AGREEMENT_IN_16_BITS if graph.input_type == np.float16 else _AGREEMENT
        causes = []
        for make in conversions(graph, self.layout):
            try:
                with warnings.catch_warnings(action="ignore"):
                    conversion = make()
                    _require_agreement(conversion, x, expected, tolerance)
            except Exception as error:
                if is_out_of_memory(error):
                    raise
                causes.append(str(error) if isinstance(error, UserError) else brief(error, 120))
            else:
                self.stand_in = _StandIn(conversion, graph.squashes)
                return None
        return causes[-1].rstrip(".")


class _StandIn(nn.Module):
    def __init__(self, conversion: Conversion, squashes: tuple[str | None, ...]) -> None:
        super().__init__()
        self.conversion = conversion
        self.squashes = squashes

    def forward(self, x: Tensor) -> Tensor | tuple[Tensor, ...]:
        return _squashed(self.conversion(x), self.squashes)


def _squashed(outputs: list[Tensor], squashes: tuple[str | None, ...]) -> Tensor | tuple[Tensor, ...]:
    """Put back in torch the last step that was taken off the graph. There it is seen, and undone, as in any model."""
    finished = []
    for output, squash in zip(outputs, squashes, strict=True):
        if squash == "Softmax":
            output = output.softmax(1 if output.shape[1] > 1 else -1)
        elif squash == "Sigmoid":
            output = output.sigmoid()
        finished.append(output)
    return finished[0] if len(finished) == 1 else tuple(finished)


def _require_agreement(conversion: Conversion, x: Tensor, expected: list[Tensor], tolerance: float) -> None:
    for count in (len(x), 1):
        images = x[:count].clone().requires_grad_()
        with torch.enable_grad():
            found = conversion(images)
            torch.autograd.grad([output.sum() for output in found], images)
        for ours, theirs in zip(found, expected, strict=True):
            gap = (ours.detach().reshape(count, -1) - theirs[:count].reshape(count, -1)).abs().max()
            if len(ours) != count or not gap <= tolerance * theirs.abs().max():
                raise UserError("its conversion to torch gives other answers than onnxruntime")
