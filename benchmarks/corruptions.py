"""What do corruptions cost beside the model itself? `python benchmarks/corruptions.py [overhead|rendering|memory ...]`.

`overhead` and `memory` need the published ResNet-20, in FAULTLENS_TEST_DATA.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from race import race, timed
from scale import measured
from skimage import data
from subjects import DATA, resnet

import faultlens
from faultlens.core.base.memory import manage_memory
from faultlens.core.engine.backends import backend_of
from faultlens.core.engine.kinds.corruption import SEVERITIES
from faultlens.core.engine.pixels import to_bytes, to_unit
from faultlens.core.engine.runtime.context import Context
from faultlens.core.methods.corruptions.sets import BUILT_IN

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
import peer_corruptions

IMAGES = 448
BATCH_SIZES = (32, 56, 112, 224)  # the forward passes get the fastest
PHOTOGRAPHS = 6
SIDE = 224
VARIANTS = len(BUILT_IN) * len(SEVERITIES)


def overhead() -> None:
    """The whole call, with loading, rendering, scoring and storing, against as many forward passes alone."""
    subject = resnet(IMAGES)
    network = subject.plain()

    def ours() -> int:
        with tempfile.TemporaryDirectory() as workspace:
            return faultlens.corrupt(**subject.settings, workspace=workspace).summary["cases"]

    @torch.no_grad()
    def bare(batch_size: int, passes: int) -> None:
        for _ in range(passes):
            for x in subject.x.split(batch_size):
                network(x)

    size = min(BATCH_SIZES, key=lambda size: min(timed("", partial(bare, size, 2)).seconds for _ in range(3)))
    whole, passes = race(ours, {f"batches of {size}": partial(bare, size, 1 + VARIANTS)})
    print(f"corrupt: {whole.seconds:.2f} s for {IMAGES} images and {whole.result:,} cases")
    print(f"its forward passes: {passes.seconds:.2f} s, in {passes.name}")
    print(f"ratio {whole.seconds / passes.seconds:.2f} (target: at most 1.3)")


def rendering() -> None:
    pixels = np.stack([data.astronaut()[40 * n : 40 * n + SIDE, 100 : 100 + SIDE] for n in range(PHOTOGRAPHS)])
    x = to_unit(torch.from_numpy(pixels).permute(0, 3, 1, 2).contiguous())
    batches = torch.arange(len(x)).split(backend_of(x.device).batch_size(x.shape[1:]))

    def ours(corruption: faultlens.Corruption) -> None:
        for rows in batches:
            for severity in SEVERITIES:
                to_bytes(corruption.render(x[rows], severity, Context(images=list(map(str, rows.tolist())))))

    def loop(name: str) -> None:
        for image in pixels:
            for severity in SEVERITIES:
                peer_corruptions.render(name, image, severity)

    each = 1000 / PHOTOGRAPHS / len(SEVERITIES)
    totals = np.zeros(2)
    print("| Corruption | Ours, ms an image | A loop | Ratio |\n|" + " --- |" * 4)
    for corruption in BUILT_IN:
        laps = race(partial(ours, corruption), {"loop": partial(loop, corruption.name)})
        times = np.array([lap.seconds * each for lap in laps])
        totals += times
        print(f"| {corruption.name} | {times[0]:.2f} | {times[1]:.2f} | {times[1] / times[0]:.1f} |")
    print(f"| all | {totals[0]:.2f} | {totals[1]:.2f} | {totals[1] / totals[0]:.1f} (target: at least 3) |")


def memory() -> None:
    settings = resnet(1).settings
    flags = [f"--{name}={settings[name]}" for name in ("model", "weights", "data")]
    flags += [f"--{name}={','.join(map(str, settings[name]))}" for name in ("mean", "std")]
    for count in (500, 5000):
        with tempfile.TemporaryDirectory() as workspace:
            found = measured("corrupt", *flags, f"--limit={count}", "--set=severities=5", f"--workspace={workspace}")
        print(f"{count:,} images, {found['cases']:,} cases: {found['megabytes']:.0f} MB above an idle worker")


if __name__ == "__main__":
    manage_memory()
    parts = {part.__name__: part for part in (overhead, rendering, memory)}
    for name in sys.argv[1:] or parts:
        if DATA is None and parts[name] is not rendering:
            print(f"{name} is left out: FAULTLENS_TEST_DATA is not set.")
        else:
            parts[name]()
