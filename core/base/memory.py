"""How much memory there is; and settings of the C allocator, for the command line and the workers."""

import ctypes
import gc
import os
import platform
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import psutil

from faultlens.core.base.memory_limits import cgroup_limits, slurm_limits

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_TRIM_ABOVE = 256 << 20  # bytes
_MMAP_ABOVE = 32 << 20
_LOOK_EVERY = 0.4  # seconds
_MAX_LOOKS = 12  # between two tidyings, so that an idle worker shrinks too
_MAX_CREEP = 8 << 20


def total_memory() -> int:
    """Return the bytes that this process may use: the computer's, or its container's or job's if that is less."""
    return min([psutil.virtual_memory().total, *cgroup_limits(), *slurm_limits()])


@contextmanager
def lasting_objects() -> Iterator[None]:
    """Spare the garbage collector the objects of torch's import, which it would walk again and again, and at exit."""
    if "torch" in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@cache
def manage_memory() -> None:
    """Make glibc keep each step's freed tensors for the next step, and hand unused pages back only now and then.

    Without the first, every step faults its memory in again. Without the second, small lasting objects get between
    the freed tensors, and a long run's memory creeps up. Call this before pandas is imported.
    """
    if platform.libc_ver()[0] == "glibc":
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # so that tables reuse the same memory
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, _TRIM_ABOVE)
        libc.mallopt(_M_MMAP_THRESHOLD, _MMAP_ABOVE)
        threading.Thread(target=_tidy, args=(libc,), daemon=True).start()


def _tidy(libc: ctypes.CDLL) -> None:
    """Hand pages back when the process has outgrown its steady size. Those in use must all be faulted in again."""
    process = psutil.Process()
    while True:
        libc.malloc_trim(0)
        time.sleep(_LOOK_EVERY)
        steady = process.memory_info().rss
        for _ in range(_MAX_LOOKS):
            time.sleep(_LOOK_EVERY)
            if process.memory_info().rss > steady + _MAX_CREEP:
                break
