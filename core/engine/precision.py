"""torch's switches for how exactly, and how repeatably, float32 is computed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch


@contextmanager
def float32_precision(*, tf32: bool) -> Iterator[None]:
    """By default CUDA convolves in TF32, whose 10-bit mantissas can change the answer on a case near the boundary.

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
    allowed = True
    matmul = "highest"
    with suppress(RuntimeError):
        allowed = cudnn.allow_tf32
    with suppress(RuntimeError):
        matmul = torch.get_float32_matmul_precision()

    def set_all(tf32: bool, matmul: str, precisions: Sequence[str], deterministic: bool, benchmark: bool) -> None:
        cudnn.allow_tf32 = tf32
        torch.set_float32_matmul_precision(matmul)
        for switch, precision in zip(newer, precisions, strict=True):
            switch.fp32_precision = precision
        cudnn.deterministic = deterministic
        cudnn.benchmark = benchmark

    older_name, newer_name = ("high", "tf32") if tf32 else ("highest", "ieee")
    set_all(tf32, older_name, [newer_name] * len(newer), deterministic=True, benchmark=False)
    try:
        yield
    finally:
        set_all(allowed, matmul, precisions, deterministic, benchmark)
