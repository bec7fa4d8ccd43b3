"""Time and memory at ten times the images. `python benchmarks/scale.py [small|photographs|hardened ...]`, on Linux.

Each figure is from a new process. Its memory is its peak resident size, less that of a worker that waits for a job.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from importlib.resources import files
from pathlib import Path

import numpy as np
from PIL import Image

TIME_TARGET, MEMORY_TARGET = 11, 1.5
_SMALL_MODEL = """from torch import nn
def Net():
    block = lambda inputs, outputs, stride: [nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.ReLU()]
    layers = [*block(3, 8, 4), *block(8, 16, 2), *block(16, 32, 2), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(32, 10, bias=False))
"""


def small_images(folder: Path, count: int) -> list[str]:
    """Write the embedded images, moved by up to two pixels, as an .npz. Return the flags for them."""
    with (files("faultlens.assets") / "data" / "fashion-mini.npz").open("rb") as file, np.load(file) as stored:
        x, y = stored["x_train"], stored["y_train"]
    moved = np.concatenate([np.roll(x, shift, (1, 2)) for shift in ((0, 0), (0, 1), (1, 0), (0, -1), (-1, 0), (1, 1))])
    rows = np.random.default_rng(0).permutation(len(moved))[:count]
    np.savez(folder / "images.npz", x=moved[rows], y=np.tile(y, 6)[rows])
    np.savez(folder / "reference.npz", x=x[:2000], y=y[:2000])
    return ["--model=lenet5@fashion-mnist", f"--data={folder}/images.npz", f"--reference={folder}/reference.npz"]


def photographs(folder: Path, count: int) -> list[str]:
    """Write JPEG crops of scikit-image's photographs, and a small untrained model. Return the flags for them."""
    from skimage import data

    sources, rng = [data.astronaut(), data.chelsea(), data.coffee(), data.rocket()], np.random.default_rng(0)
    for name, number in (("images", count), ("reference", 300)):
        (folder / name).mkdir()
        for index in range(number):
            source = sources[index % len(sources)]
            top, left = rng.integers(source.shape[0] - 240), rng.integers(source.shape[1] - 320)
            Image.fromarray(source[top : top + 240, left : left + 320]).save(folder / name / f"{index}.jpg")
    (folder / "net.py").write_text(_SMALL_MODEL)
    model = [f"--model={folder}/net.py:Net", "--trust-code", "--resize=128", "--crop=128", "--mean=0.5", "--eps=16/255"]
    return [*model, f"--data={folder}/images", f"--reference={folder}/reference"]


def _megabytes(field: str) -> float:
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def _measure_here(words: list[str]) -> None:
    from faultlens.core.base.memory import manage_memory

    manage_memory()
    from faultlens.core.cli.main import main
    from faultlens.core.service.catalog import catalog

    catalog(), import_module("torch._dynamo")  # what a waiting worker has loaded
    idle, start = _megabytes("VmRSS"), time.perf_counter()
    status = main([*words, "--json"])
    print(json.dumps({"seconds": time.perf_counter() - start, "megabytes": _megabytes("VmHWM") - idle}))
    sys.exit(status)


def measured(*words: str) -> dict:
    done = subprocess.run([sys.executable, __file__, "--here", *words], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return {key: value for line in done.stdout.splitlines() for key, value in json.loads(line).items()}


def hardened(folder: Path, count: int) -> list[str]:
    """Return the flags for small images and a model that leaves the default search most of them to work on."""
    return ["--model=lenet1-pgd@fashion-mnist", *small_images(folder, count)[1:], "--eps=0.1"]


def commands(kind: str, count: int) -> dict[str, dict]:
    with tempfile.TemporaryDirectory() as folder:
        home = f"--workspace={folder}/workspace"
        flags = [*KINDS[kind][0](Path(folder), count), home]
        if kind == "hardened":
            return {"evaluate": measured("evaluate", *flags)}
        found = {"generate": measured("generate", "--set=steps=5", *flags)}
        found["evaluate"] = measured("evaluate", "--preset=quick", "--set=curve=false", *flags)
        found["coverage"] = measured("coverage", *flags)
        return found | {"export": measured("export", found["generate"]["run"], f"--to={folder}/suite", home)}


KINDS = {"small": (small_images, 6000), "photographs": (photographs, 1000), "hardened": (hardened, 1000)}

if __name__ == "__main__":
    if sys.argv[1:2] == ["--here"]:
        _measure_here(sys.argv[2:])
    print("| Images | Command | Cases | Seconds | Ratio | Megabytes | Ratio |\n|" + " --- |" * 7)
    for kind in sys.argv[1:] or KINDS:
        count = KINDS[kind][1]
        few, many = commands(kind, count), commands(kind, 10 * count)
        for name in few:
            cells = [f"{count:,} and {10 * count:,} {kind}", f"`{name}`"]
            cells.append(f"{few[name]['cases']:,} and {many[name]['cases']:,}" if "cases" in few[name] else "")
            for key, target in (("seconds", TIME_TARGET), ("megabytes", MEMORY_TARGET)):
                ratio = many[name][key] / few[name][key]
                cells += [
                    f"{few[name][key]:.3g} and {many[name][key]:.3g}",
                    f"{ratio:.2f}{', missed' * (ratio > target)}",
                ]
            print(f"| {' | '.join(cells)} |", flush=True)
