"""Waits on a piped standard input without a read that is left pending.

On Windows, NumPy's and SciPy's libraries look at standard input as they load, and hang for as long as another thread
is in a read of it (numpy/numpy#24290). An import may come at any time, so a thread reads only what is already there.
"""

import select
import sys
import time
from contextlib import suppress

_POLL = 0.02  # seconds


def wait_for_input() -> None:
    """Return once the other end has written to the pipe or closed it."""
    if sys.platform == "win32":  # where select takes sockets only
        import _winapi
        import msvcrt

        with suppress(BrokenPipeError):
            while not _winapi.PeekNamedPipe(msvcrt.get_osfhandle(0))[0]:
                time.sleep(_POLL)
    else:
        select.select([0], [], [])
