"""A 16-bit or quantised graph as one in 32 bits that does not round, which has gradients.

A quantised tensor becomes a tensor of floats that counts the same levels, clipped to the same range. So each operation
can be rewritten by itself, and onnxruntime then folds the weights.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from faultlens.core.inputs.models.extras import import_extra

_NARROW_TYPES = ("FLOAT16", "BFLOAT16", "UINT8", "INT8", "UINT16", "INT16", "UINT4", "INT4")
_LEVELS = {"uint4": (0, 15), "int4": (-8, 7)}  # which NumPy does not know
# The operations of onnxruntime's quantiser that take triples of levels, scale and zero point.
_OF_TRIPLES = {
    "QLinearAdd": 2,
    "QLinearMul": 2,
    "QLinearMatMul": 2,
    "QLinearAveragePool": 1,
    "QLinearGlobalAveragePool": 1,
    "QLinearLeakyRelu": 1,
    "QLinearSigmoid": 1,
    "QLinearSoftmax": 1,
}
_OWN_ATTRIBUTES = ("channels_last", "opset")  # which the plain operations lack


def has_narrow_values(onnx: Any, graph: Any) -> bool:
    casts = [one.i for node in graph.node if node.op_type == "Cast" for one in node.attribute if one.name == "to"]
    quantises = any("quantize" in node.op_type.lower() for node in graph.node)
    return quantises or not _narrow_types(onnx).isdisjoint(casts)


def widened(content: bytes) -> bytes:
    onnx = import_extra("onnx")
    model = onnx.load_model_from_string(content)
    _Widener(onnx, model.graph).rewrite()
    return bytes(model.SerializeToString())


def _narrow_types(onnx: Any) -> set[int]:
    return {getattr(onnx.TensorProto, name) for name in _NARROW_TYPES}


class _Widener:
    def __init__(self, onnx: Any, graph: Any) -> None:
        self._onnx = onnx
        self._graph = graph
        self._nodes: list[Any] = []
        self._new_constants: list[Any] = []
        tensors = {tensor.name: tensor for tensor in graph.initializer}
        for node in graph.node:
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                tensors[node.output[0]] = node.attribute[0].t
        self._constants = {name: onnx.numpy_helper.to_array(tensor) for name, tensor in tensors.items()}
        for node in graph.node:  # such as the weights of a model that was trained for quantisation
            if node.op_type in ("Identity", "QuantizeLinear") and node.input[0] in self._constants:
                self._constants[node.output[0]] = self._constants[node.input[0]]

    def rewrite(self) -> None:
        graph = self._graph
        for node in graph.node:
            result = self._plain(node)
            if result is None:
                self._nodes.append(node)
            else:
                self._nodes.append(self._onnx.helper.make_node("Identity", [result], node.output[:1]))
        graph.ClearField("node")
        graph.node.extend(self._nodes)
        graph.initializer.extend(self._new_constants)
        graph.ClearField("value_info")
        self._widen_types()

    def _widen_types(self) -> None:
        onnx = self._onnx
        graph = self._graph
        narrow = _narrow_types(onnx)
        attributes = [one for node in graph.node for one in node.attribute]
        for tensor in (*graph.initializer, *(one.t for one in attributes)):
            if tensor.data_type in narrow:
                values = onnx.numpy_helper.to_array(tensor).astype(np.float32)
                tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
        for one in attributes:
            if one.name in ("to", "dtype") and one.i in narrow:
                one.i = onnx.TensorProto.FLOAT
        for value in (*graph.input, *graph.output):
            if value.type.tensor_type.elem_type in narrow:
                value.type.tensor_type.elem_type = onnx.TensorProto.FLOAT

    def _plain(self, node: Any) -> str | None:
        """Write a quantised operation in plain ones, and return the name of its result. Return None for any other."""
        kind = node.op_type
        given = [*node.input, "", "", "", "", ""]  # optional inputs may be left off
        axis = next((one.i for one in node.attribute if one.name == "axis"), 1)
        if kind == "QuantizeLinear":
            return self._levels(*given[:3], axis=axis)
        if kind == "DequantizeLinear":
            return self._values(*given[:3], axis=axis)
        if kind == "DynamicQuantizeLinear":  # its scale and zero point become 1 and 0
            for name, value in zip(node.output[1:], (1, 0), strict=True):
                self._constant(np.array(value), name)
            return str(given[0])
        if kind in ("MatMulInteger", "ConvInteger"):
            weights = self._values(given[1], "", given[3], axis=0 if kind == "ConvInteger" else -1)
            return self._like(node, kind.removesuffix("Integer"), [self._values(given[0], "", given[2]), weights])
        if kind in _OF_TRIPLES:
            end = 3 * _OF_TRIPLES[kind]
            inputs = [self._values(*given[start : start + 3], axis=-1) for start in range(0, end, 3)]
            return self._levels(self._like(node, kind.removeprefix("QLinear"), inputs), *given[end : end + 2])
        if kind == "QLinearConcat":
            inputs = [self._values(*given[start : start + 3]) for start in range(2, len(node.input), 3)]
            return self._levels(self._like(node, "Concat", inputs), *given[:2])
        if kind == "QLinearConv":
            return self._levels(self._weighted(node, "Conv", given, given[8], 0), *given[6:8])
        if kind == "QGemm":
            is_transposed = any(one.name == "transB" and one.i for one in node.attribute)
            result = self._weighted(node, "Gemm", given, given[6], 0 if is_transposed else 1)
            return self._levels(result, *given[7:9]) if given[7] else result
        return None

    def _weighted(self, node: Any, kind: str, given: Sequence[str], bias: str, axis: int) -> str:
        """The bias counts in the product of the scales of the input and the weights."""
        inputs = [self._values(*given[:3]), self._values(*given[3:6], axis=axis)]
        if bias:
            inputs.append(self._constant(self._floats(bias) * self._floats(given[1]) * self._floats(given[4])))
        return self._like(node, kind, inputs)

    def _values(self, levels: str, scale: str, zero: str, *, axis: int = 1) -> str:
        result = self._node("Cast", [levels], to=self._onnx.TensorProto.FLOAT) if levels in self._constants else levels
        if zero:
            result = self._node("Sub", [result, self._along(zero, levels, axis)])
        return self._node("Mul", [result, self._along(scale, levels, axis)]) if scale else result

    def _levels(self, values: str, scale: str, zero: str, *, axis: int = 1) -> str:
        result = self._node("Div", [values, self._along(scale, values, axis)])
        if zero:
            result = self._node("Add", [result, self._along(zero, values, axis)])
        if values in self._constants:  # rounding weights costs no gradient
            result = self._node("Round", [result])
        # The clip is also the ReLU, which quantisers leave out.
        kind = self._constants[zero].dtype if zero else np.dtype(np.uint8)
        low, high = _LEVELS.get(kind.name) or (np.iinfo(kind).min, np.iinfo(kind).max)
        return self._node("Clip", [result, self._constant(np.array(low)), self._constant(np.array(high))])

    def _along(self, factor: str, tensor: str, axis: int) -> str:
        """Return a scale or zero point in the shape that spreads it over an axis of `tensor`, or over its blocks."""
        if factor not in self._constants:
            return factor
        values = self._floats(factor)
        if values.size == 1:
            return self._constant(values.reshape(()))
        shape = self._constants[tensor].shape
        if values.ndim == 1:
            return self._constant(values.reshape(-1, *[1] * (len(shape) - 1 - axis % len(shape))))
        return self._constant(values.repeat(shape[axis] // values.shape[axis], axis))

    def _floats(self, name: str) -> NDArray[np.float32]:
        return np.asarray(self._constants[name], np.float32)

    def _constant(self, values: NDArray[Any], name: str = "") -> str:
        name = name or f"widened_constant_{len(self._new_constants)}"
        self._new_constants.append(self._onnx.numpy_helper.from_array(np.asarray(values, np.float32), name))
        return name

    def _like(self, node: Any, kind: str, inputs: list[str]) -> str:
        result = self._node(kind, inputs)
        self._nodes[-1].attribute.extend(one for one in node.attribute if one.name not in _OWN_ATTRIBUTES)
        return result

    def _node(self, kind: str, inputs: list[str], **attributes: Any) -> str:
        name = f"widened_{len(self._nodes)}"
        self._nodes.append(self._onnx.helper.make_node(kind, inputs, [name], **attributes))
        return name
