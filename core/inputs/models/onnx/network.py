"""An ONNX file as a network."""

import hashlib
import warnings
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

from faultlens.core.base import UserError, brief
from faultlens.core.base.errors import as_user_error, is_out_of_memory
from faultlens.core.engine.classifier import ExternalRuntime
from faultlens.core.inputs.models.onnx.conversion import Conversion, conversions
from faultlens.core.inputs.models.onnx.graph import read_graph
from faultlens.core.inputs.models.onnx.layout import Layout, layout_for
from faultlens.core.inputs.models.onnx.metadata import stated_classes, stated_preprocessing
from faultlens.core.inputs.models.onnx.runtime import Runtime
from faultlens.core.inputs.models.onnx.scores import Activation
from faultlens.core.inputs.models.spec import ModelSpec

# As shares of the largest score. A rough surrogate gives only slopes and neurons, never a score that a search goes by.
_AGREEMENT = 1e-4
_ROUGH_AGREEMENT = 0.25
_SCALED_BY_THE_BATCH = frozenset({"DynamicQuantizeLinear", "DynamicQuantizeMatMul"})


def from_onnx(path: Path) -> ModelSpec:
    runtime = Runtime(read_graph(path))
    with as_user_error(lambda error: f"onnxruntime cannot load {path.name}. {brief(error)}"):
        runtime.session()

    def build(shape: tuple[int, ...], _: int) -> nn.Module:
        layout = layout_for(runtime.graph.dimensions, shape, path.name)
        if layout.batch is None and not _takes_any_batch(runtime, layout, shape):
            layout = replace(layout, batch=1)
        return OnnxNetwork(runtime, layout)

    steps, doubts = stated_preprocessing(runtime.graph, path.name)
    return ModelSpec(
        name=path.name,
        source=str(path),
        build=build,
        preprocessing=steps,
        classes=runtime.graph.classes or stated_classes(runtime.graph),
        channels_guessed=True,
        preprocessing_notes=doubts,
    )


def _takes_any_batch(runtime: Runtime, layout: Layout, shape: tuple[int, ...]) -> bool:
    """A graph may declare a free batch size, and still have 1 written into it."""
    try:
        return all(len(output) == 2 for output in runtime.outputs(torch.zeros(2, *shape), layout))
    except Exception:
        return False


class OnnxNetwork(ExternalRuntime):
    def __init__(self, runtime: Runtime, layout: Layout) -> None:
        super().__init__()
        self.runtime = runtime
        self.layout = layout
        self.is_rough = runtime.graph.is_rough
        self.is_random = runtime.graph.is_random
        self.mixes_images = bool(runtime.graph.operations & _SCALED_BY_THE_BATCH)
        self.register_module("surrogate", None)
        # It stands for the weights, in the hash by which a run knows its model.
        self.register_buffer("digest", torch.tensor(list(hashlib.sha256(runtime.graph.content).digest())))

    @property
    def takes_rows(self) -> bool:
        return self.layout.flat

    def forward(self, x: Tensor) -> Tensor | tuple[Tensor, ...]:
        squashes = self.runtime.graph.squashes
        outputs = self.runtime.outputs(x, self.layout)
        scores = outputs[: len(squashes)]
        if isinstance(self.surrogate, _Surrogate) and x.requires_grad and torch.is_grad_enabled():
            scores = list(map(_with_slope_of, scores, self.surrogate.conversion(x)))
        own = iter(outputs[len(squashes) :])
        finished = [
            _with_slope_of(next(own), squash.applied(one)) if squash else one
            for one, squash in zip(scores, squashes, strict=True)
        ]
        return _as_output(finished)

    def find_surrogate(self, x: Tensor) -> str | None:
        graph = self.runtime.graph
        outputs = self.runtime.outputs(x, self.layout)
        expected = outputs[: len(graph.squashes)]
        squashed = [squash.applied(one) for one, squash in zip(expected, graph.squashes, strict=True) if squash]
        for ours, own in zip(squashed, outputs[len(expected) :], strict=True):
            is_table = own[0].squeeze().ndim <= 1  # and not, say, a map of attention
            if is_table and (ours.flatten() - own.flatten()).abs().max() > _ROUGH_AGREEMENT:
                return "its last Softmax does not run over the classes, so its `axis` is likely wrong"
        causes = []
        for make in conversions(graph, self.layout):
            try:
                with warnings.catch_warnings(action="ignore"):
                    conversion = make()
                    _require_agreement(conversion, x, expected, _ROUGH_AGREEMENT if graph.is_rough else _AGREEMENT)
            except Exception as error:
                if is_out_of_memory(error):
                    raise
                is_ours = isinstance(error, UserError)
                causes.append(str(error) if is_ours else f"it cannot be converted to torch ({brief(error, 120)})")
            else:
                self.surrogate = _Surrogate(conversion, graph.squashes, graph.is_rough)
                return None
        return causes[-1].rstrip(".")


class _Surrogate(nn.Module):
    def __init__(self, conversion: Conversion, squashes: tuple[Activation | None, ...], is_rough: bool) -> None:
        super().__init__()
        self.conversion = conversion
        self.squashes = squashes
        self.is_rough = is_rough

    def forward(self, x: Tensor) -> Tensor | tuple[Tensor, ...]:
        if self.is_rough:  # the file rounds, so this must too: no proof may take it for exact
            x = _with_slope_of(x.detach().half().float(), x)
        pairs = zip(self.conversion(x), self.squashes, strict=True)
        return _as_output([squash.applied(one) if squash else one for one, squash in pairs])


def _with_slope_of(values: Tensor, guess: Tensor) -> Tensor:
    """Return onnxruntime's `values`, with the gradient of torch's `guess` at them."""
    return values + (guess - guess.detach()).reshape(values.shape)


def _as_output(outputs: list[Tensor]) -> Tensor | tuple[Tensor, ...]:
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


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
