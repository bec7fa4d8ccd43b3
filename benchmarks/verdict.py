"""How long does the whole `evaluate` command take? `python benchmarks/verdict.py [photographs|MODEL@DATA ...]`

Each time is from a new process, with its start, the budget curve and the comparison of attacks.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

_IMAGES = 1000
_ROBUST_MODELS = ("lenet1-pgd@fashion-mini", "lenet5-pgd@mnist-mini")


def timed(*flags: str) -> tuple[dict, list[float], float]:
    """Return the result, the moments at which a figure so far got a line of its own, and the seconds in all."""
    with tempfile.TemporaryDirectory() as workspace, tempfile.TemporaryFile("w+") as result:
        command = [sys.executable, "-m", "faultlens", "evaluate", *flags, "--json", f"--workspace={workspace}"]
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=result, stderr=subprocess.PIPE, text=True) as process:
            moments = [time.perf_counter() - start for line in process.stderr if line.startswith("So far")]
        seconds = time.perf_counter() - start
        result.seek(0)
        return json.load(result), moments, seconds


def photographs() -> str:
    if "FAULTLENS_TEST_DATA" not in os.environ:
        return "skipped: FAULTLENS_TEST_DATA is not set"
    folder = Path(os.environ["FAULTLENS_TEST_DATA"], "imagenet-100")
    _, moments, seconds = timed("--model=timm:resnet18.a1_in1k", f"--data={folder}")
    return f"first figure {moments[0]:.0f} s, settled {moments[-1]:.0f} s, end {seconds:.0f} s"


def against_exhaustive(name: str) -> str:
    model, data = name.split("@")
    flags = (f"--model={model}", f"--data={data}", f"--limit={_IMAGES}")
    default, _, fast = timed(*flags)
    exhaustive, _, slow = timed(*flags, "--preset=exhaustive")
    left = f"{default['robust']['count']} and {exhaustive['robust']['count']} left"
    return f"default {fast:.1f} s, exhaustive {slow:.1f} s, ratio {slow / fast:.1f}; {left}"


if __name__ == "__main__":
    for name in sys.argv[1:] or ("photographs", *_ROBUST_MODELS):
        print(f"{name}: {photographs() if name == 'photographs' else against_exhaustive(name)}", flush=True)
