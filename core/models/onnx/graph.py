"""Reads an ONNX file into a graph that stands alone and whose outputs are class scores."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from faultlens.core.base import limits
from faultlens.core.base.errors import UserError, brief
from faultlens.core.models.extras import import_extra

Dimensions = tuple[int | None, ...]  # None where any size will do

_SQUASHES = ("Softmax", "Sigmoid")


@dataclass(frozen=True)
class Graph:
    content: bytes
    input_name: str
    input_type: "np.dtype[Any]"
    dimensions: Dimensions | None  # of the input; None if the file does not say
    squashes: tuple[str | None, ...]  # for each output, the last step that was taken off it


def read_graph(path: Path) -> Graph:
    onnx = import_extra("onnx")
    _require_small_enough(path.stat().st_size, path)
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except Exception as error:
        raise UserError(f"{path.name} is not a whole ONNX file. {brief(error, 120)}") from error
    _take_in_external_data(onnx, model, path)
    constants = {tensor.name for tensor in model.graph.initializer}  # older files list these among the inputs
    inputs = [value for value in model.graph.input if value.name not in constants]
    if len(inputs) != 1 or not inputs[0].type.HasField("tensor_type"):
        names = ", ".join(value.name for value in inputs) or "none"
        raise UserError(f"{path.name} must have one input, the images. It has: {names}.")
    kind = inputs[0].type.tensor_type
    input_type = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type))
    if input_type.kind != "f" and input_type != np.uint8:
        raise UserError(f"{path.name} takes {input_type}. It must take floats or uint8.")
    dimensions = tuple(side.dim_value if side.dim_value > 0 else None for side in kind.shape.dim)
    squashes = _keep_the_scores(onnx, model.graph, path)
    return Graph(model.SerializeToString(), inputs[0].name, input_type, dimensions or None, squashes)


def _require_small_enough(size: int, path: Path) -> None:
    if size > limits.ONNX_BYTES:
        raise UserError(f"{path.name} and its data are larger than {limits.ONNX_BYTES >> 20:,} MB, which is the limit.")


def _tensors(message: Any) -> Iterator[Any]:
    """Yield every tensor, wherever it is: in subgraphs, functions, attributes and sparse tensors too."""
    if message.DESCRIPTOR.name == "TensorProto":
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for inner in [value] if hasattr(value, "DESCRIPTOR") else value:
                yield from _tensors(inner)


def _take_in_external_data(onnx: Any, model: Any, path: Path) -> None:
    """Read weights that lie in other files, so that no library is left a path to follow."""
    folder, total = path.parent.resolve(), path.stat().st_size
    for tensor in _tensors(model):
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            continue
        about = {entry.key: entry.value for entry in tensor.external_data}
        location = about.get("location", "")
        if "\0" in location or not (file := (folder / location).resolve()).is_relative_to(folder):
            raise UserError(f"{path.name} keeps weights in {location!r}, outside its own folder, so it is not loaded.")
        if not file.is_file():
            raise UserError(f"{path.name} keeps its weights in {location}, which is not beside it. Give both files.")
        offset, length = about.get("offset", "0"), about.get("length", "")
        size = int(length) if length.isdecimal() else file.stat().st_size - int(offset if offset.isdecimal() else 0)
        if not offset.isdecimal() or not 0 <= size <= file.stat().st_size - int(offset):
            raise UserError(f"{location} is cut short, or does not belong to {path.name}.")
        _require_small_enough(total := total + size, path)
        with file.open("rb") as stored:
            stored.seek(int(offset))
            tensor.raw_data = stored.read(size)
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")


def _keep_the_scores(onnx: Any, graph: Any, path: Path) -> tuple[str | None, ...]:
    """Keep the outputs that are floats, and take a last softmax or sigmoid off each: it rounds gradients to zero."""
    floats = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE)
    outputs = [(value.name, value.type.tensor_type.elem_type) for value in graph.output]
    kept = [(name, kind) for name, kind in outputs if kind in floats]
    if not kept:
        names = ", ".join(name for name, _ in outputs) or "none"
        raise UserError(f"{path.name} must give a score for each class. Its outputs are no tensors of floats: {names}.")
    kept = [(name, kind) for name, kind in kept if name.lower() == "logits"] or kept
    makers = {name: node for node in graph.node for name in node.output}
    squashes: dict[str, str | None] = {}
    graph.ClearField("output")
    for name, kind in kept:
        node = makers.get(name)
        while node is not None and node.op_type == "Identity":
            node = makers.get(node.input[0])
        is_squash = node is not None and node.op_type in _SQUASHES and all(one.i in (1, -1) for one in node.attribute)
        scores = node.input[0] if node is not None and is_squash else name
        if scores not in squashes:
            squashes[scores] = node.op_type if node is not None and is_squash else None
            graph.output.append(onnx.helper.make_tensor_value_info(scores, kind, None))
    return tuple(squashes.values())
