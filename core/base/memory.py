"""Settings of the C allocator, for the processes that are ours: the command line and the workers."""

import ctypes
import os
import platform
import threading
import time
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_TIDY_EVERY = 0.5  # seconds


@cache
def manage_memory() -> None:
    """Make glibc keep each step's freed tensors for the next step, and hand unused pages back only now and then.

    Without the first, every step faults its memory in again. Without the second, small lasting objects get between
    the freed tensors, and a long run's memory creeps up. Call this before pandas is imported.
    """
    if platform.libc_ver()[0] == "glibc":
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # so that tables reuse the same memory
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, 256 << 20)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        threading.Thread(target=_tidy, args=(libc,), daemon=True).start()


def _tidy(libc: ctypes.CDLL) -> None:
    while True:
        time.sleep(_TIDY_EVERY)
        libc.malloc_trim(0)
