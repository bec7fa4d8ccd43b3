"""All that needs a GPU, in 10 minutes and with nothing to download: `pytest -m gpu`, speed rows and whole commands.

python benchmarks/gpu.py [--rehearse] [--minutes N]
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import torch

_HERE = Path(__file__).parent
_TESTS_SHARE = 0.3  # of the time, at most
_SPEED_SHARE = 0.3
_SPARE_SECONDS = 15  # for starting and ending


def _passes(words: list[str], seconds: float, env: dict[str, str]) -> bool:
    try:
        return subprocess.run([sys.executable, *words], cwd=_HERE.parent, env=env, timeout=seconds).returncode == 0
    except subprocess.TimeoutExpired:
        print(f"\nStopped after {seconds:.0f} s. What is not listed above has not run.", flush=True)
        return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rehearse", action="store_true", help="run the same on the CPU, to check the command itself")
    parser.add_argument("--minutes", type=float, default=10, help="stop after so long")
    asked = parser.parse_args()
    if not asked.rehearse and not torch.cuda.is_available():
        sys.exit("There is no CUDA device. To check this command on the CPU, give --rehearse.")
    seconds = max(1, 60 * asked.minutes - _SPARE_SECONDS)
    deadline = time.monotonic() + seconds
    env = os.environ | {"FAULTLENS_DEVICE": "cpu" if asked.rehearse else "cuda", "HF_HUB_OFFLINE": "1"}
    print("A rehearsal on the CPU" if asked.rehearse else torch.cuda.get_device_name(), end="\n\n", flush=True)
    commands = [str(_HERE / "commands.py"), "commands", f"--scale={0.001 if asked.rehearse else 1}"]
    steps = {
        "the tests": _passes(["-m", "pytest", "-m", "gpu", "-v", "tests/gpu"], _TESTS_SHARE * seconds, env),
        "the speed rows": _passes([str(_HERE / "speed.py"), "--offline"], _SPEED_SHARE * seconds, env),
        "the whole commands": _passes(commands, deadline - time.monotonic(), env),
    }
    failed = [name for name, passed in steps.items() if not passed]
    sys.exit(f"Failed or unfinished: {' and '.join(failed)}." if failed else 0)


if __name__ == "__main__":
    main()
