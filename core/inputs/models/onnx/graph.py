"""Reads an ONNX file into a graph that stands alone and whose outputs are class scores."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from faultlens.core.base import UserError, brief, limits
from faultlens.core.inputs.models.extras import import_extra
from faultlens.core.inputs.models.onnx.scores import Activation, keep_the_scores, take_off_zipmap
from faultlens.core.inputs.models.onnx.widening import has_narrow_values

Dimensions = tuple[int | None, ...]  # None where any size will do

_RANDOM_OPERATIONS = ("Random", "Bernoulli", "Multinomial")


@dataclass(frozen=True)
class Graph:
    content: bytes  # its outputs are the scores before any last softmax or sigmoid
    input_name: str
    input_type: "np.dtype[Any]"
    dimensions: Dimensions | None  # of the input; None if the file does not say
    squashes: tuple[Activation | None, ...]  # for each output, the last step that was taken off it
    operations: frozenset[str]
    is_rough: bool  # it computes in 16 bits, or is quantised
    is_random: bool
    metadata: dict[str, str]  # under keys in lower case
    classes: tuple[str, ...] | None  # as a ZipMap names them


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
    classes = take_off_zipmap(onnx, model.graph)
    squashes = keep_the_scores(onnx, model.graph, path.name)
    nodes = list(_messages(model, "NodeProto"))
    return Graph(
        content=model.SerializeToString(),
        input_name=inputs[0].name,
        input_type=input_type,
        dimensions=dimensions or None,
        squashes=squashes,
        operations=frozenset(node.op_type for node in nodes),
        is_rough=input_type in (np.uint8, np.float16) or has_narrow_values(onnx, model.graph),
        is_random=any(node.op_type.startswith(_RANDOM_OPERATIONS) for node in nodes),
        metadata={entry.key.lower(): entry.value for entry in model.metadata_props},
        classes=classes,
    )


def _require_small_enough(size: int, path: Path) -> None:
    if size > limits.ONNX_BYTES:
        raise UserError(f"{path.name} and its data are larger than {limits.ONNX_BYTES >> 20:,} MB, which is the limit.")


def _messages(message: Any, kind: str) -> Iterator[Any]:
    """Yield every tensor or node, wherever it is: in subgraphs, functions, attributes and sparse tensors too."""
    if message.DESCRIPTOR.name == kind:
        yield message
    if message.DESCRIPTOR.name == "TensorProto":
        return
    for field, value in message.ListFields():
        if field.message_type is None:
            continue
        inner_messages = [value] if hasattr(value, "DESCRIPTOR") else value
        for inner in inner_messages:
            yield from _messages(inner, kind)


def _take_in_external_data(onnx: Any, model: Any, path: Path) -> None:
    """Read weights that lie in other files, so that no library is left a path to follow."""
    total = path.stat().st_size
    for tensor in _messages(model, "TensorProto"):
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            continue
        about = {entry.key: entry.value for entry in tensor.external_data}
        location = about.get("location", "")
        file = _data_file(path, location)
        extent = _extent(about, file.stat().st_size)
        if extent is None:
            raise UserError(f"{location} is cut short, or does not belong to {path.name}.")
        offset, size = extent
        total += size
        _require_small_enough(total, path)
        with file.open("rb") as stored:
            stored.seek(offset)
            tensor.raw_data = stored.read(size)
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")


def _data_file(model_path: Path, location: str) -> Path:
    folder = model_path.parent.resolve()
    name = model_path.name
    if "\0" in location or not (file := (folder / location).resolve()).is_relative_to(folder):
        raise UserError(f"{name} keeps weights in {location!r}, outside its own folder, so it is not loaded.")
    if not file.is_file():
        raise UserError(f"{name} keeps its weights in {location}, which is not beside it. Give both files.")
    return file


def _extent(about: dict[str, str], file_size: int) -> tuple[int, int] | None:
    """Return a tensor's offset and size in its file; None if it does not lie within the file."""
    offset = about.get("offset", "0")
    length = about.get("length", "")
    if not offset.isdecimal():
        return None
    room = file_size - int(offset)
    size = int(length) if length.isdecimal() else room
    return (int(offset), size) if 0 <= size <= room else None
