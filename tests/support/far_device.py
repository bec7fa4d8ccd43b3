"""A stand-in for a GPU. Its tensors compute on the CPU, but refuse to mix with the CPU's, and every wait is counted.

FakeTensorMode proves as much for straight-line code, but has no values, so it cannot run a search that drops images.
"""

from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map

DEVICE = torch.device("lazy", 0)
_TAKE_CPU_INDICES = {"index", "index_put", "index_put_", "_index_put_impl_"}
_MUST_READ_VALUES = {
    *"_local_scalar_dense nonzero equal masked_select bincount".split(),
    *"_unique2 unique_dim unique_consecutive _linalg_svd".split(),
}
_TRIED_AT_LOAD = 2  # images, on the CPU, before a model moves to its device
_HEAVY = {"convolution", "convolution_backward", "mkldnn_convolution", "addmm", "mm", "bmm", "_cdist_forward"}


class FarTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset(), "dtype": values.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, values.shape, device=DEVICE, **layout)
        tensor.values_here = values
        return tensor

    def __repr__(self):
        return f"FarTensor({self.values_here})"

    def __deepcopy__(self, memo):
        copy = self.detach().clone()
        is_weight = isinstance(self, torch.nn.Parameter)
        return memo.setdefault(id(self), torch.nn.Parameter(copy, self.requires_grad) if is_weight else copy)

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return _run(func, args, kwargs or {}, Traffic())


_RECORDED_AS_THEY_ARE = (torch.Tensor, torch.nn.Parameter, FarTensor)  # or make_fx would record the CPU's values


@dataclass
class Traffic:
    waits: Counter = field(
        default_factory=Counter
    )  # copies but those from pinned memory, and operations that must read values
    sent: int = 0  # values copied to the device, with a wait or without
    heavy_on_cpu: Counter = field(default_factory=Counter)
    heavy_on_device: int = 0


def _run(func, args, kwargs, traffic):
    name, tensors = func.overloadpacket.__name__, [one for one in tree_leaves((args, kwargs)) if torch.is_tensor(one)]
    far = any(isinstance(one, FarTensor) for one in tensors)
    target = kwargs.get("device")
    goes_far = far if target is None else torch.device(target).type == DEVICE.type
    if not far and not goes_far:
        result = func(*args, **kwargs)
        if name in _HEAVY and len(tree_leaves(result)[0]) > _TRIED_AT_LOAD:
            traffic.heavy_on_cpu[name] += 1
        return result
    traffic.heavy_on_device += name in _HEAVY
    near = [one for one in tensors if not isinstance(one, FarTensor) and (one.ndim or one is args[0])]
    if name in ("_to_copy", "copy_"):
        goes_far = isinstance(args[0], FarTensor) if name == "copy_" else goes_far
        is_queued = goes_far and kwargs.get("non_blocking") and getattr(args[0], "is_pinned_here", False)
        traffic.waits.update(["copy"] * (not is_queued and (bool(near) or not goes_far)))
        traffic.sent += sum(one.numel() for one in near)
    elif name in _TAKE_CPU_INDICES and isinstance(args[0], FarTensor):
        indices = [one for one in args[1] if one is not None]
        if any(all(one is not index for index in indices) for one in near):
            raise RuntimeError(f"{func} was given values on the CPU")
        traffic.waits.update(["index"] * (bool(near) or any(one.dtype == torch.bool for one in indices)))
    elif far and (any(one.ndim for one in near) or (near and func._schema.is_mutable)):
        raise RuntimeError(f"{func} was given tensors on two devices")
    traffic.waits.update([name] * (name in _MUST_READ_VALUES))
    here = tree_map(lambda one: one.values_here if isinstance(one, FarTensor) else one, (args, kwargs))
    result = func(*here[0], **(here[1] | ({} if target is None else {"device": "cpu"})))
    if not goes_far:
        return result
    wrapped = tree_map(lambda one: FarTensor(one) if torch.is_tensor(one) else one, result)
    return wrapped if result is None else return_and_correct_aliasing(func, args, kwargs, wrapped)


class _Mode(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.traffic = Traffic()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        is_recorded = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None
        if is_recorded and any(isinstance(one, FarTensor) for one in tree_leaves(args)):
            return func(*args, **(kwargs or {}))  # to make_fx, from which a GPU hides nothing, and then to FarTensor
        return _run(func, args, kwargs or {}, self.traffic)


def _pinned(tensor):
    copy = tensor.clone()
    copy.is_pinned_here = True
    return copy


@contextmanager
def far_device():
    """Make `--device auto` take the stand-in, and yield the record of its traffic."""
    lifted = torch._C._only_lift_cpu_tensors()
    torch._C._set_only_lift_cpu_tensors(True)  # or torch.tensor(..., device=) would pass the mode by
    try:
        with (
            mock.patch(
                "faultlens.core.engine.runtime.devices.available_devices", lambda: {str(DEVICE): "Far", "cpu": "CPU"}
            ),
            mock.patch("torch.optim.adam._device_dtype_check_for_fused"),
            mock.patch("torch.Tensor.pin_memory", _pinned),
            mock.patch("faultlens.core.engine.backends.Backend.new_generator", lambda backend: torch.Generator()),
            mock.patch("torch.fx.experimental.proxy_tensor.HANDLED_TYPES", _RECORDED_AS_THEY_ARE),
            mock.patch("torch.autocast", mock.MagicMock()),
            _Mode() as mode,
        ):
            yield mode.traffic
    finally:
        torch._C._set_only_lift_cpu_tensors(lifted)
