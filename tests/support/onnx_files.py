"""ONNX graphs written by hand, so that their answers are known exactly."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def save_linear(path, network, dimensions, before=(), after=(), rows=-1, kind=TensorProto.FLOAT, **saving):
    """Save a linear network, with nodes (type, attributes) before and after it. `rows` is what it reshapes to."""
    weight, bias = (values.detach().numpy() for values in (network[1].weight, network[1].bias))
    constants = {"weight": weight, "bias": bias, "rows": np.array([rows, weight.shape[1]])}
    steps = [(name, [], attributes) for name, attributes in before]
    steps += [("Reshape", ["rows"], {}), ("Gemm", ["weight", "bias"], {"transB": 1})]
    steps += [(name, [], attributes) for name, attributes in after]
    nodes = [
        helper.make_node(name, [f"v{number}", *more], [f"v{number + 1}"], **attributes)
        for number, (name, more, attributes) in enumerate(steps)
    ]
    graph = helper.make_graph(
        nodes,
        "linear",
        [helper.make_tensor_value_info("v0", kind, dimensions)],
        [helper.make_tensor_value_info(f"v{len(steps)}", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(values, name) for name, values in constants.items()],
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path, **saving)
    return path
