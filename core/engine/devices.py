"""Which device to use, and the torch settings that a run needs whatever its caller has set."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch

from faultlens.core.base.errors import UserError


def available_devices() -> dict[str, str]:
    """Return each usable device with a title, best first."""
    found = {f"cuda:{index}": torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())}
    if torch.backends.mps.is_available():
        found["mps"] = "Apple GPU"
    return found | {"cpu": "CPU"}


def pick_device(name: str) -> torch.device:
    if name == "cpu":
        return torch.device("cpu")
    usable = available_devices()
    chosen = next(iter(usable)) if name == "auto" else "cuda:0" if name == "cuda" else name
    if chosen not in usable:
        raise UserError(f"The device {name!r} is not available here. Choose from: auto, {', '.join(usable)}.")
    return torch.device(chosen)


def default_batch_size(shape: Sequence[int], device: torch.device) -> int:
    """Return a batch that suits the CPU's caches, or keeps a GPU busy."""
    values, most = (1 << 23, 4096) if device.type == "cuda" else (1 << 19, 512)
    return max(1, min(most, values // math.prod(shape)))


def free_memory(device: torch.device) -> int | None:
    """Return the bytes that a GPU can still give this process; None for a device that shares the computer's."""
    if device.type != "cuda":
        return None
    return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)


@contextmanager
def run_conditions(device: torch.device, seed: int) -> Iterator[None]:
    """Compute in full precision, repeatably and with gradients; give the caller their settings back afterwards."""
    cuda = [device.index] if device.type == "cuda" else []
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast(device.type, enabled=False),
        torch.random.fork_rng(devices=cuda),
        _exact_cuda(bool(cuda)),
    ):
        torch.default_generator.manual_seed(seed % (1 << 63))
        for index in cuda:
            torch.cuda.default_generators[index].manual_seed(seed % (1 << 63))
        yield


@contextmanager
def _exact_cuda(needed: bool) -> Iterator[None]:
    # By default CUDA convolves with 10-bit mantissas, enough to turn the verdict on a case near the boundary.
    backends = torch.backends
    wanted = [
        (backends.cudnn.conv, "fp32_precision", "ieee"),  # type: ignore[attr-defined]
        (backends.cuda.matmul, "fp32_precision", "ieee"),
        (backends.cudnn, "deterministic", True),
        (backends.cudnn, "benchmark", False),
    ]
    earlier = [(owner, name, getattr(owner, name)) for owner, name, _ in wanted if needed]
    for owner, name, value in wanted if needed else []:
        setattr(owner, name, value)
    try:
        yield
    finally:
        for owner, name, value in earlier:
            setattr(owner, name, value)
