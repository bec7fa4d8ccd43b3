"""Finds the class scores among the outputs of an ONNX graph."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from faultlens.core.base import UserError

_SQUASHES = ("Softmax", "Sigmoid", "QLinearSoftmax", "QLinearSigmoid")
# What exporters and quantisers put after a last softmax. Each keeps the scores in their order, or rounds them.
_AFTER_A_SQUASH = ("Identity", "Cast", "Flatten", "Reshape", "Squeeze", "Clip", "QuantizeLinear", "DequantizeLinear")


@dataclass(frozen=True)
class Activation:
    """A last softmax or sigmoid. It rounds gradients to zero, so searches go by the scores before it."""

    operation: str
    output: str  # the file's own, which gives the answers

    def applied(self, scores: Tensor) -> Tensor:
        """Do it in torch, over the classes. There it is seen, and undone, as in any model."""
        rows = scores.reshape(len(scores), -1)
        return rows.softmax(1) if self.operation.endswith("Softmax") else rows.sigmoid()


def take_off_zipmap(onnx: Any, graph: Any) -> tuple[str, ...] | None:
    """Put the scores that a ZipMap only labels in the place of its output, and return its class names."""
    classes = None
    for node in [node for node in graph.node if node.op_type == "ZipMap"]:
        for value in graph.output:
            if value.name == node.output[0]:
                value.CopyFrom(onnx.helper.make_tensor_value_info(node.input[0], onnx.TensorProto.FLOAT, None))
        labels = [label for one in node.attribute for label in (*one.strings, *one.ints)]
        if labels != list(range(len(labels))):
            classes = tuple(one.decode(errors="replace") if isinstance(one, bytes) else str(one) for one in labels)
        graph.node.remove(node)
    return classes


def keep_the_scores(onnx: Any, graph: Any, file: str) -> tuple[Activation | None, ...]:
    """Keep the outputs that can be scores, each before its last softmax or sigmoid, and return what was taken off."""
    types = onnx.TensorProto
    outputs = [(value.name, value.type.tensor_type.elem_type) for value in graph.output]
    floats = [(name, kind) for name, kind in outputs if kind in (types.FLOAT, types.FLOAT16, types.DOUBLE)]
    kept = floats or [(name, kind) for name, kind in outputs if kind in (types.UINT8, types.INT8)]
    if not kept:
        names = ", ".join(name for name, _ in outputs) or "none"
        raise UserError(
            f"{file} must give a score for each class, but its outputs ({names}) hold no floats. Export it without "
            "its last ArgMax or TopK."
        )
    kept = [(name, kind) for name, kind in kept if name.lower() == "logits"] or kept
    makers = {name: node for node in graph.node for name in node.output}
    squashes: dict[str, Activation | None] = {}
    graph.ClearField("output")
    for name, kind in kept:
        node, is_cast = _last_squash(name, makers) if floats else (None, False)
        scores = name if node is None else _scores_into(onnx, graph, node)
        if scores not in squashes:
            squashes[scores] = None if node is None else Activation(node.op_type, name)
            typed = onnx.helper.make_tensor_value_info(scores, kind, None)
            graph.output.append(onnx.ValueInfoProto(name=scores) if is_cast else typed)
    return tuple(squashes.values())


def _last_squash(output: str, makers: dict[str, Any]) -> tuple[Any, bool]:
    """Return the node of an output's last softmax or sigmoid, if it has one, and whether a Cast follows that."""
    node = makers.get(output)
    is_cast = False
    while node is not None and node.op_type in _AFTER_A_SQUASH:
        is_cast |= node.op_type == "Cast"
        node = makers.get(node.input[0])
    return (node, is_cast) if node is not None and node.op_type in _SQUASHES else (None, False)


def _scores_into(onnx: Any, graph: Any, squash: Any) -> str:
    """Return the name of the floats that go into it. A quantised one takes whole numbers, with their scale."""
    if not squash.op_type.startswith("QLinear"):
        return str(squash.input[0])
    name = f"{squash.output[0]}/scores"
    graph.node.append(onnx.helper.make_node("DequantizeLinear", squash.input[:3], [name]))
    return name
