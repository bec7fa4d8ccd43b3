"""Which device to use, and the torch settings that a run needs whatever its caller has set."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch

from faultlens.core.base import UserError
from faultlens.core.base.memory import total_memory
from faultlens.core.engine.randomness import seeded

# The most pixel values in a batch, and the most images.
_CUDA_BATCH = (1 << 23, 4096)
_OTHER_BATCH = (1 << 19, 512)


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
    aliases = {"auto": next(iter(usable)), "cuda": "cuda:0"}
    chosen = aliases.get(name, name)
    if chosen not in usable:
        raise UserError(f"The device {name!r} is not available here. Choose from: auto, {', '.join(usable)}.")
    return torch.device(chosen)


def default_batch_size(shape: Sequence[int], device: torch.device) -> int:
    """Return a batch that suits the CPU's caches, or keeps a GPU busy."""
    most_values, most_images = _CUDA_BATCH if device.type == "cuda" else _OTHER_BATCH
    return max(1, min(most_images, most_values // math.prod(shape)))


def free_memory(device: torch.device) -> int:
    """Return the bytes that a GPU can still give this process.

    Elsewhere it is all of the computer's, which does not vary, so that a run repeats with the same batch size.
    """
    if device.type != "cuda":
        return total_memory()
    unclaimed, _ = torch.cuda.mem_get_info(device)
    return unclaimed + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)


@contextmanager
def run_conditions(device: torch.device, seed: int) -> Iterator[None]:
    """Compute in full precision, repeatably and with gradients; give the caller their settings back afterwards."""
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        # A model's own autocast keeps 16-bit copies of weights until the outermost one ends, and would train on those.
        torch.autocast(device.type, enabled=False, cache_enabled=False),
        seeded(device, seed),
        full_precision(),
    ):
        yield


@contextmanager
def full_precision() -> Iterator[None]:
    """By default CUDA convolves with 10-bit mantissas, enough to change the answer on a case near the boundary.

    torch has an older and a newer set of switches, and reading the older raises if they differ. A model may read them,
    as `cudnn.flags()` does, so both are set.
    """
    backends: Any = torch.backends
    cudnn = backends.cudnn
    mkldnn = backends.mkldnn
    newer = (cudnn.conv, cudnn.rnn, backends.cuda.matmul, mkldnn.conv, mkldnn.matmul)
    precisions = [switch.fp32_precision for switch in newer]
    deterministic = cudnn.deterministic
    benchmark = cudnn.benchmark
    # What the older ones still are, for a caller who has set the newer alone.
    tf32 = True
    matmul = "highest"
    with suppress(RuntimeError):
        tf32 = cudnn.allow_tf32
    with suppress(RuntimeError):
        matmul = torch.get_float32_matmul_precision()

    def set_all(tf32: bool, matmul: str, precisions: Sequence[str], deterministic: bool, benchmark: bool) -> None:
        cudnn.allow_tf32 = tf32
        torch.set_float32_matmul_precision(matmul)
        for switch, precision in zip(newer, precisions, strict=True):
            switch.fp32_precision = precision
        cudnn.deterministic = deterministic
        cudnn.benchmark = benchmark

    set_all(tf32=False, matmul="highest", precisions=["ieee"] * len(newer), deterministic=True, benchmark=False)
    try:
        yield
    finally:
        set_all(tf32, matmul, precisions, deterministic, benchmark)
