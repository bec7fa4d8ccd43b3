"""A frozen convolution, the shortcut added to it and the ReLU after that, as one call of oneDNN."""

import operator
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, fx, nn

from faultlens.core.engine.backends import backend_of
from faultlens.core.engine.speed.narrow_conv import NarrowConv

_LAST = torch.channels_last
_ADDS = (operator.add, operator.iadd, torch.add)
_RELUS = (F.relu, torch.relu, F.relu_, "relu", "relu_")
_ONEDNN = torch.ops.mkldnn


class _Kernel:
    """One convolution. Its weights are put in oneDNN's own order at the first call, and not again at every call."""

    def __init__(self, weight: Tensor, bias: Tensor | None, padding: list[int], stride: list[int]) -> None:
        self.weight = _ONEDNN._reorder_convolution_weight(weight.contiguous(memory_format=_LAST), padding, stride)
        self.settings = (bias, padding, stride, [1, 1], 1)

    def __call__(self, x: Tensor, shortcut: Tensor | None = None, relu: bool = False) -> Tensor:
        convolve = _ONEDNN._convolution_pointwise
        if shortcut is None:
            return cast(Tensor, convolve(x, self.weight, *self.settings, "relu" if relu else "none", [], ""))
        after = "relu" if relu else None
        return cast(Tensor, convolve.binary(x, shortcut, self.weight, *self.settings, "add", None, after, [], None))


class FusedConv(nn.Module):
    """It keeps the gradient channels-last too. A pooling or a slice would turn it, and slow every layer before."""

    def __init__(self, convolution: nn.Conv2d, relu: bool) -> None:
        super().__init__()
        self.weight = convolution.weight
        self.bias = convolution.bias
        self.padding = [int(side) for side in convolution.padding]
        self.stride = list(convolution.stride)
        self.relu = relu
        self._kernels: dict[torch.dtype, tuple[_Kernel, _Kernel | None]] = {}

    @staticmethod
    def replaces(layer: nn.Module) -> bool:
        if type(layer) is not nn.Conv2d or isinstance(layer.padding, str) or NarrowConv.replaces(layer):
            return False
        is_usual = layer.dilation == (1, 1) and layer.groups == 1 and layer.padding_mode == "zeros"
        weight = layer.weight
        return is_usual and backend_of(weight.device).takes_onednn_rewrites and weight.dtype == torch.float32

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_kernels": {}}  # oneDNN's tensors cannot be copied

    def forward(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        kind = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else self.weight.dtype
        maps: Tensor = _Fused.apply(x.to(kind), None if shortcut is None else shortcut.to(kind), self)
        return maps

    def kernels(self, kind: torch.dtype) -> tuple[_Kernel, _Kernel | None]:
        """Return the forward pass; and the backward pass, where that is a plain convolution too."""
        if kind not in self._kernels:
            weight = self.weight.to(kind)
            bias = None if self.bias is None else self.bias.to(kind)
            back_padding = [side - 1 - pad for side, pad in zip(weight.shape[2:], self.padding, strict=True)]
            back = None
            if self.stride == [1, 1] and min(back_padding) >= 0:
                back = _Kernel(weight.transpose(0, 1).flip(2, 3), None, back_padding, self.stride)
            self._kernels[kind] = (_Kernel(weight, bias, self.padding, self.stride), back)
        return self._kernels[kind]


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, shortcut: Tensor | None, layer: FusedConv) -> Tensor:
        ctx.layer = layer
        ctx.shape = x.shape
        if shortcut is not None:
            shortcut = shortcut.contiguous(memory_format=_LAST)
        maps = layer.kernels(x.dtype)[0](x.contiguous(memory_format=_LAST), shortcut, layer.relu)
        if layer.relu:
            ctx.save_for_backward(maps)
        return maps

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None]:
        layer = ctx.layer
        gradient = gradient.contiguous(memory_format=_LAST)
        if layer.relu:
            gradient = torch.ops.aten.threshold_backward(gradient, ctx.saved_tensors[0], 0)
        _, back = layer.kernels(gradient.dtype)
        before = back(gradient) if back and not gradient.requires_grad else _transposed(gradient, layer, ctx.shape)
        return before, gradient if ctx.needs_input_grad[1] else None, None


def _transposed(gradient: Tensor, layer: FusedConv, shape: torch.Size) -> Tensor:
    """Return the gradient of a convolution's input, in a way that takes any stride and can be differentiated again."""
    sides = zip(shape[2:], layer.weight.shape[2:], layer.padding, layer.stride, strict=True)
    unread = [(side + 2 * pad - kernel) % stride for side, kernel, pad, stride in sides]
    return F.conv_transpose2d(gradient, layer.weight.to(gradient.dtype), None, layer.stride, layer.padding, unread)


def fuse_convolutions(network: fx.GraphModule) -> None:
    """Replace each convolution that `FusedConv` suits, with the sum and the ReLU that alone use its output."""
    graph = network.graph
    for number, node in enumerate(list(graph.nodes)):
        layer = network.get_submodule(node.target) if node.op == "call_module" else None
        if not isinstance(layer, nn.Conv2d) or not FusedConv.replaces(layer):
            continue
        chain = [node]
        inputs = [node.args[0]]
        if shortcut := _added_to(node):
            chain += node.users
            inputs.append(shortcut)
        relu = _only_feeds_relu(chain[-1], network)
        if relu:
            chain += chain[-1].users
        name = f"fused_{number}"
        network.add_submodule(name, FusedConv(layer, relu))
        with graph.inserting_after(chain[-1]):
            chain[-1].replace_all_uses_with(graph.call_module(name, tuple(inputs)))
        for replaced in reversed(chain):
            graph.erase_node(replaced)
    network.delete_all_unused_submodules()
    network.recompile()


def _added_to(node: fx.Node) -> fx.Node | None:
    """Return the other term, if all that happens to `node` is a sum."""
    if len(node.users) != 1:
        return None
    (user,) = node.users
    others = [term for term in user.all_input_nodes if term is not node]
    return others[0] if user.target in _ADDS and len(others) == 1 and not user.kwargs else None


def _only_feeds_relu(node: fx.Node, network: fx.GraphModule) -> bool:
    if len(node.users) != 1:
        return False
    (user,) = node.users
    if user.op == "call_module":
        return type(network.get_submodule(str(user.target))) is nn.ReLU
    return user.target in _RELUS
