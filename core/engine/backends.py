"""One backend for each kind of device. It owns precision, rewrites, batch sizes and generators.

Other code asks a backend what a device can do, and never which kind it is.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, ClassVar

import torch

from faultlens.core.base.memory import total_memory
from faultlens.core.engine.precision import float32_precision

_ON_THE_CPU = "CPUExecutionProvider"


class Backend:
    """An accelerator of which nothing more is known. It works through a queue, which runs dry whenever Python waits."""

    is_accelerator: ClassVar[bool] = True
    has_float64: ClassVar[bool] = True
    takes_pinned_memory: ClassVar[bool] = True  # from which it copies without a wait
    takes_onednn_rewrites: ClassVar[bool] = False  # the fused and reshaped convolutions of `speed/`
    steps_between_waits: ClassVar[int] = 4  # of a search, before it asks which images are done
    values_at_once: ClassVar[int] = 1 << 25  # in one tensor, where our own code chooses its size
    values_in_a_batch: ClassVar[int] = 1 << 19
    images_in_a_batch: ClassVar[int] = 512

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def batch_size(self, shape: Sequence[int]) -> int:
        """Return how many images [C, H, W] suit the CPU's caches, or keep a GPU busy."""
        return max(1, min(self.images_in_a_batch, self.values_in_a_batch // math.prod(shape)))

    def free_memory(self) -> int:
        """By default it is all of the computer's, which does not vary, so that a run repeats with the same batch."""
        return total_memory()

    def release_memory(self) -> None:
        """Hand back what the allocator keeps in reserve."""

    def has_bfloat16(self) -> bool:
        """Say whether it has instructions for bfloat16. Emulating them is slower than float32."""
        return False

    def autocast(self, *, enabled: bool = True, **settings: Any) -> AbstractContextManager[object]:
        return torch.autocast(self.device.type, torch.bfloat16 if enabled else None, enabled, **settings)

    def fast_arithmetic(self) -> AbstractContextManager[None]:
        """Let float32 products round more coarsely. This is for gradients and training, and never for an answer."""
        return nullcontext()

    @property
    def float64_device(self) -> torch.device:
        return self.device if self.has_float64 else torch.device("cpu")

    def onnx_providers(self) -> list[tuple[str, dict[str, Any]]]:
        """Return onnxruntime's providers with their settings, the best first."""
        return [(_ON_THE_CPU, {})]

    def new_generator(self) -> torch.Generator:
        return torch.Generator(self.device)

    def default_generator(self) -> torch.Generator:
        """Return the generator that dropout draws from."""
        return torch.default_generator

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """Seed torch's global generators, and give them their states back afterwards."""
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            yield


class CpuBackend(Backend):
    is_accelerator = False
    takes_pinned_memory = False
    takes_onednn_rewrites = True
    steps_between_waits = 1
    values_at_once = 1 << 19

    def has_bfloat16(self) -> bool:
        if not torch.backends.mkldnn.is_available():
            return False
        # The second is false where ONEDNN_MAX_CPU_ISA holds oneDNN back.
        return bool(torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported())


class CudaBackend(Backend):
    values_in_a_batch = 1 << 23
    images_in_a_batch = 4096

    def free_memory(self) -> int:
        unclaimed, _ = torch.cuda.mem_get_info(self.device)
        return unclaimed + torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)

    def release_memory(self) -> None:
        torch.cuda.empty_cache()

    def has_bfloat16(self) -> bool:
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))

    def fast_arithmetic(self) -> AbstractContextManager[None]:
        return float32_precision(tf32=True)

    def onnx_providers(self) -> list[tuple[str, dict[str, Any]]]:
        # onnxruntime is the judge of an ONNX file, so it keeps to full precision and to repeatable kernels.
        settings = {"device_id": self._index, "use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"}
        return [("CUDAExecutionProvider", settings), *super().onnx_providers()]

    def default_generator(self) -> torch.Generator:
        return torch.cuda.default_generators[self._index]

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        with super().seeded(seed), torch.random.fork_rng([self._index], device_type="cuda"):
            self.default_generator().manual_seed(seed)
            yield

    @property
    def _index(self) -> int:
        return self.device.index or 0


class AppleBackend(Backend):
    has_float64 = False
    takes_pinned_memory = False

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        with super().seeded(seed), torch.random.fork_rng([0], device_type="mps"):
            torch.mps.manual_seed(seed)
            yield


_BY_KIND: dict[str, type[Backend]] = {"cpu": CpuBackend, "cuda": CudaBackend, "mps": AppleBackend}


def backend_of(device: torch.device) -> Backend:
    return _BY_KIND.get(device.type, Backend)(device)
