"""Which device to use, and the torch settings that a run needs whatever its caller has set."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from faultlens.core.base import UserError
from faultlens.core.engine.backends import backend_of
from faultlens.core.engine.precision import float32_precision
from faultlens.core.engine.randomness import seeded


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


@contextmanager
def run_conditions(device: torch.device, seed: int) -> Iterator[None]:
    """Compute in full precision, repeatably and with gradients; give the caller their settings back afterwards."""
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        # A model's own autocast keeps 16-bit copies of weights until the outermost one ends, and would train on those.
        backend_of(device).autocast(enabled=False, cache_enabled=False),
        seeded(device, seed),
        float32_precision(tf32=False),
    ):
        yield


def title_of(device: torch.device) -> str:
    """A run on the CPU does not wake the GPUs to ask their names."""
    return available_devices()[str(device)] if backend_of(device).is_accelerator else "CPU"
