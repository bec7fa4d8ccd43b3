"""The lock that a process holds while it works on a run. The system frees it when that process dies."""

from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from faultlens.core.base import UserError

_OUTLASTS_A_PROBE = 2.0  # seconds; `is_held` takes the lock for an instant


def acquire(folder: Path) -> BaseFileLock:
    lock = FileLock(folder / "lock", thread_local=False)
    try:
        lock.acquire(timeout=_OUTLASTS_A_PROBE)
    except Timeout:
        raise UserError(f"Run {folder.name} is still running. Cancel it first, or wait for it to end.") from None
    return lock


def is_held(folder: Path) -> bool:
    if not (folder / "lock").exists():
        return False
    try:
        with FileLock(folder / "lock", blocking=False):
            return False
    except Timeout:
        return True
    except OSError:  # a read-only copy of a workspace, where nothing can be running
        return False
