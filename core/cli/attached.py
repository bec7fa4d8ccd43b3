"""The process of `open_dashboard`: the launcher, tied to the program that started it.

Its one argument is JSON: the launcher's flags, and the file of a model that the program saved.
"""

import argparse
import json
import os
import signal
import sys
import threading

from faultlens.core.base.piped_input import wait_for_input
from faultlens.core.cli.launch import launch


def _end_with_input() -> None:
    """Nothing is written to the pipe. The system closes it however the program ends, even if it is killed."""
    wait_for_input()
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    threading.Thread(target=_end_with_input, daemon=True).start()
    flags, saved_model = json.loads(sys.argv[1])
    launch(argparse.Namespace(**flags), saved_model)
