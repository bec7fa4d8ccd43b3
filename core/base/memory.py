"""How much memory there is; and settings of the C allocator, for the command line and the workers."""

import ctypes
import os
import platform
import threading
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_TRIM_ABOVE = 256 << 20  # bytes
_MMAP_ABOVE = 32 << 20
_TIDY_EVERY = 0.5  # seconds


def total_memory() -> int:
    """Return the bytes that this process may use: the computer's, or its container's."""
    sizes = [psutil.virtual_memory().total]
    with suppress(OSError, ValueError):
        sizes.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(sizes)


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
    while True:
        time.sleep(_TIDY_EVERY)
        libc.malloc_trim(0)
