"""A graph is trusted only if it is seen to give the model's own predictions, and so is each proof."""

import torch
from torch import Tensor

from faultlens.core.base import UserError, brief
from faultlens.core.base.errors import is_out_of_memory
from faultlens.core.engine import Classifier, Context, LpBall
from faultlens.core.engine.backends import backend_of
from faultlens.core.engine.classifier import clone
from faultlens.core.engine.losses import tolerance
from faultlens.core.engine.outputs import score_tables
from faultlens.core.engine.randomness import random_states
from faultlens.core.inputs.models.extras import import_extra
from faultlens.core.inputs.models.onnx.network import OnnxNetwork
from faultlens.core.methods.proofs.graph import Graph
from faultlens.core.methods.proofs.layers import Linear
from faultlens.core.methods.proofs.operations import Unbounded
from faultlens.core.methods.proofs.tracing import trace

_AGREEMENT = 2e-4  # as a share of the largest logit
_FAR_SCALES = (1, 30)  # noise that goes far outside the pixel range shows a limit that the graph lacks
_POINTS_NEAR_EACH = 3
_GAP_FACTOR = 8
_SUM_TOLERANCE = 1e-3
# The conversion to torch is someone else's reading of a file, so it is relied on for plain operations only.
_ONNX_OPERATIONS = frozenset(
    "Add AveragePool BatchNormalization Cast Concat Constant ConstantOfShape Conv Div Dropout Expand Flatten Gather "
    "Gemm GlobalAveragePool GlobalMaxPool Identity LogSoftmax MatMul MaxPool Mul Neg Pad ReduceMean ReduceSum Relu "
    "Reshape Shape Sigmoid Slice Softmax Split Squeeze Sub Transpose Unsqueeze".split()
)


@torch.no_grad()
def checked_graph(model: Classifier, x: Tensor) -> Graph:
    """Return the model's graph, on the CPU, once it agrees with the model on images `x` and on noise.

    Raises:
        UserError: The model cannot be bounded. The message names the cause.
    """
    try:
        graph = _traced(model)
    except Unbounded as error:
        raise _refusal(
            model,
            f"it uses {error}. Proofs cover convolution, dense layers, batch norm, ReLU, pooling, padding, slicing, "
            "reshaping and sums",
        ) from None
    linear = [layer for layer in graph.layers if isinstance(layer, Linear)]
    if not all(layer.weight.isfinite().all() and layer.offset.isfinite().all() for layer in linear):
        raise _refusal(model, "some of its weights or constants are NaN or infinite")
    placed = graph.to(backend_of(model.device).float64_device)
    noise = Context(device=x.device).noise(torch.randn, x.shape, "agreement")
    for images in (x, x[:1], *(x + scale * noise for scale in _FAR_SCALES)):
        _gaps(model, placed, images)
    ends_in_softmax = graph.squash.endswith("softmax") and model.info.output_column is None
    if ends_in_softmax and not _normalises_each_image(model, graph.squash, torch.cat([x, x])):
        raise _refusal(model, f"its {graph.squash} mixes the images of a batch. Take it over the classes, with dim=1")
    return graph


@torch.no_grad()
def margins(model: Classifier, graph: Graph, x: Tensor, threat: LpBall, ctx: Context) -> Tensor:
    """Return the lead [N] that a proof must show for each image, beyond the rounding that its bounds allow for.

    That is what the judge allows for another batch size or device, plus several times the largest gap between the
    model and the graph on the image and on random points of its ball.
    """
    near = [threat.random_start(x, ctx.child("margin", number)) for number in range(_POINTS_NEAR_EACH)]
    return torch.stack([_gaps(model, graph, points) for points in (x, *near)]).amax(0)


def _gaps(model: Classifier, graph: Graph, x: Tensor) -> Tensor:
    """Return the margin [N] that these points ask for, or refuse a model that the graph does not match."""
    device = backend_of(x.device).float64_device
    theirs = model.scores(x).to(device).double()  # `claims` sees to what a last softmax or sigmoid makes of them
    ours = graph.logits(x.to(device))
    if ours.shape != theirs.shape:
        raise _refusal(model, "the number of its scores depends on the batch")
    difference = ours - theirs
    gaps = difference.amax(1) - difference.amin(1)  # a shift of all logits, as by log_softmax, changes no answer
    scale = torch.stack([ours, theirs]).nan_to_num(0, 0, 0).abs().max()
    if not bool((gaps <= _AGREEMENT * scale).all()):
        raise _refusal(
            model,
            f"its logits differ from those of its own graph by up to {float(gaps.max()):.2g}. It may depend on the "
            "batch or on earlier calls, compute in 16 bits, or overflow",
        )
    return tolerance(ours).maximum(tolerance(theirs)) + _GAP_FACTOR * gaps


def _normalises_each_image(model: Classifier, squash: str, x: Tensor) -> bool:
    """The graph is read from one image, where a softmax over all images looks like one over the classes."""
    output = score_tables([model.raw(x)], len(x))[0]
    totals = output.logsumexp(1).exp() if squash == "log_softmax" else output.sum(1)
    return output.shape[1] == 1 or bool(((totals - 1).abs() < _SUM_TOLERANCE).all())


def _traced(model: Classifier) -> Graph:
    if model.info.passes > 1:
        raise _refusal(model, "it is random, even in eval mode")
    if isinstance(model.network, OnnxNetwork):
        nodes = import_extra("onnx").load_model_from_string(model.network.runtime.graph.content).graph.node
        others = {node.op_type for node in nodes if node.op_type not in _ONNX_OPERATIONS or node.domain}
        if others:
            raise Unbounded(", ".join(sorted(others)))
    if not model.capabilities.float_input:
        raise _refusal(model, "it is a function, whose inside cannot be read")
    if not model.capabilities.layers:
        raise _refusal(model, "it has no conversion to torch that agrees with onnxruntime")
    copy = clone(model.in_torch()).cpu()
    before = random_states()
    try:
        first = trace(copy).digest()
        graph = trace(copy)
    except Exception as error:
        if isinstance(error, Unbounded) or is_out_of_memory(error):
            raise
        raise _refusal(model, f"its graph cannot be read from one image. {brief(error)}") from error
    if random_states() != before:
        raise _refusal(model, "it draws random numbers, even in eval mode")
    if graph.digest() != first:
        raise _refusal(model, "it is not the same on every call. It may draw random numbers, or keep a state")
    return graph


def _refusal(model: Classifier, cause: str) -> UserError:
    return UserError(f"Nothing can be proved of {model.info.name}: {cause}. `faultlens evaluate` can still attack it.")
