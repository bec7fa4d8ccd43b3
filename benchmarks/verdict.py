"""How long does the whole `evaluate` command take? `python benchmarks/verdict.py [photographs|MODEL@DATA ...]`

Each of our times is from a new process, with its start, the budget curve and the comparison of attacks.
pyautoattack's is its search alone, on the same images.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import peers
from panel import twin
from references import by_pyautoattack

from faultlens.core.base.memory import manage_memory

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


def against_others(name: str) -> str:
    model, data = name.split("@")
    flags = (f"--model={model}", f"--data={data}", f"--limit={_IMAGES}")
    default, _, fast = timed(*flags)
    exhaustive, _, slow = timed(*flags, "--preset=exhaustive")
    member = twin(model, data, default["threat"]["eps"])
    start = time.perf_counter()
    left_by_peer = sum(by_pyautoattack(member).right)
    peer = time.perf_counter() - start
    return (
        f"default {fast:.1f} s, {default['robust']['count']} left; "
        f"with the fixed ensemble as well {slow:.1f} s, ratio {slow / fast:.1f}, {exhaustive['robust']['count']} left; "
        f"pyautoattack {peer:.1f} s, ratio {peer / fast:.1f}, {left_by_peer} left"
    )


if __name__ == "__main__":
    manage_memory()
    peers.provide()
    for name in sys.argv[1:] or ("photographs", *_ROBUST_MODELS):
        print(f"{name}: {photographs() if name == 'photographs' else against_others(name)}", flush=True)
