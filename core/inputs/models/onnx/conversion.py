"""Candidate conversions of a graph to torch. None is trusted until it is seen to agree with onnxruntime."""

import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from faultlens.core.inputs.models.extras import import_extra
from faultlens.core.inputs.models.onnx.graph import Graph
from faultlens.core.inputs.models.onnx.layout import Layout
from faultlens.core.inputs.models.onnx.runtime import open_session, session_options
from faultlens.core.inputs.models.onnx.widening import widened


class Conversion(nn.Module):
    """Gives the graph's outputs for images [N, C, H, W], from a converted module that takes any batch."""

    def __init__(self, converted: nn.Module, layout: Layout) -> None:
        super().__init__()
        self.converted = converted
        self.layout = layout

    def forward(self, x: Tensor) -> list[Tensor]:
        return self.outputs(self.layout.arranged(x))

    def outputs(self, images: Tensor) -> list[Tensor]:
        found = self.converted(images)
        return list(found) if isinstance(found, list | tuple) else [found]


class _ChunkByChunk(Conversion):
    """For a module that takes only the batch that it was exported with. Its layers are hidden from coverage."""

    def forward(self, x: Tensor) -> list[Tensor]:
        size = self.layout.batch or 1
        shortfall = -len(x) % size
        filled = x[torch.arange(len(x) + shortfall, device=x.device) % len(x)]
        chunks = self.layout.arranged(filled).unflatten(0, (-1, size))
        with torch._C.DisableTorchFunction():  # a recorder would take a chunk's values for the whole batch's
            found = self._each(chunks if self.layout.has_batch_axis else chunks[:, 0])
        return [output.reshape(len(filled), -1)[: len(x)] for output in found]

    def _each(self, chunks: Tensor) -> list[Tensor]:
        return [torch.stack(parts) for parts in zip(*map(self.outputs, chunks), strict=True)]


class _AllChunksAtOnce(_ChunkByChunk):
    def _each(self, chunks: Tensor) -> list[Tensor]:
        return list(torch.vmap(self.outputs)(chunks))


def conversions(graph: Graph, layout: Layout) -> Iterator[Callable[[], Conversion]]:
    """Yield makers of conversions, the most useful first. Each may raise."""
    for simplify in (True,) if graph.is_rough else (False, True):  # widened weights must be folded
        if layout.has_batch_axis:
            yield partial(_make, Conversion, graph, layout, simplify, batch_to_free=layout.batch)
        for kind in (_AllChunksAtOnce, _ChunkByChunk):
            yield partial(_make, kind, graph, layout, simplify, batch_to_free=None)


def _make(
    kind: type[Conversion], graph: Graph, layout: Layout, simplify: bool, batch_to_free: int | None
) -> Conversion:
    content = widened(graph.content) if graph.is_rough else graph.content
    return kind(_converted(_simplified(content) if simplify else content, batch_to_free), layout)


def _converted(content: bytes, batch_to_free: int | None) -> nn.Module:
    onnx = import_extra("onnx")
    model = onnx.load_model_from_string(content)
    if batch_to_free:
        _free_the_batch(onnx, model.graph, batch_to_free)
    for node in model.graph.node:  # the converter refuses this attribute of batch norm even where it is off
        for attribute in [one for one in node.attribute if one.name == "training_mode" and not one.i]:
            node.attribute.remove(attribute)
    with warnings.catch_warnings(action="ignore"):
        converted: nn.Module = import_extra("onnx2pytorch", "onnx").ConvertModel(model)
    return converted.eval().requires_grad_(False).float()


def _free_the_batch(onnx: Any, graph: Any, batch: int) -> None:
    """An export for one batch size has that size written into its reshapes. Have them take any."""
    shapes = {node.input[1] for node in graph.node if node.op_type == "Reshape" and len(node.input) > 1}
    constants = [(tensor.name, tensor) for tensor in graph.initializer]
    constants += [(node.output[0], node.attribute[0].t) for node in graph.node if node.op_type == "Constant"]
    for name, tensor in constants:
        if name in shapes and len(tensor.dims) == 1:
            sides = onnx.numpy_helper.to_array(tensor).copy()
            if len(sides) > 1 and sides[0] == batch:
                sides[0] = 0 if -1 in sides else -1  # 0 copies the input's side
                tensor.CopyFrom(onnx.numpy_helper.from_array(sides, tensor.name))


def _simplified(content: bytes) -> bytes:
    """Return the graph with constants folded and identities gone. The converter trips over shared weights."""
    options = session_options()
    options.graph_optimization_level = import_extra("onnxruntime", "onnx").GraphOptimizationLevel.ORT_ENABLE_BASIC
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "simplified.onnx")
        options.optimized_model_filepath = str(path)
        open_session(content, options)
        return path.read_bytes()
