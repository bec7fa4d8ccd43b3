"""The audit's figures: `python benchmarks/audit.py [suspects|alarms|time|memory ...]`."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scale import measured, photographs, small_images
from subjects import DATA

import faultlens
from faultlens.core.checks.groupings import Grouping
from faultlens.core.checks.slice_tests import find_slices
from faultlens.core.results.audit import SliceKind

CLEAN_ONLY = {"corrupted_images": 0, "attacked_images": 0}
IMAGES, CHANGED = 4000, 120
SHUFFLES = 5000


def _audit_cifar(changed_by_seed: int, workspace: str) -> tuple[faultlens.Run, list[str]]:
    with np.load(DATA / "cifar10-20k.npz") as data:
        x, y = data["x_test"][:IMAGES], data["y_test"][:IMAGES].ravel().astype(np.int64)
    rng = np.random.default_rng(changed_by_seed)
    changed = rng.choice(IMAGES, CHANGED, replace=False)
    y[changed] = (y[changed] + rng.integers(1, 10, CHANGED)) % 10
    model = {"weights": DATA / "resnet20-cifar10" / "resnet20-12fca82f.th"}
    model |= {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
    run = faultlens.audit("resnet20", (x, y), **model, options=CLEAN_ONLY, workspace=workspace)
    return run, [f"test/{row}" for row in changed]


def suspects(folder: str) -> None:
    for seed in range(3):
        run, changed = _audit_cifar(seed, folder)
        table = run.table("suspects")
        is_changed = table["image"].isin(changed)
        print(
            f"Seed {seed}: {is_changed.head(CHANGED).sum()} of the first {CHANGED} suspects were changed; "
            f"{is_changed[table['likely']].sum()} of the {table['likely'].sum()} likely ones"
        )


def alarms(folder: str) -> None:
    """Keep a real audit's slices, add three columns, and deal its mistakes out at random."""
    run = faultlens.audit(options=CLEAN_ONLY, workspace=folder)
    members = run.table("slice_members")
    right = run.table("images")["clean"].to_numpy()
    rng = np.random.default_rng(0)
    own = run.table("slices").groupby("grouping")["kind"].first()
    divisions = [(SliceKind(kind), members[name].to_numpy()) for name, kind in own.items()]
    divisions += [(SliceKind.COLUMN, rng.integers(size, size=len(right))) for size in (2, 4, 12)]
    groupings = [
        Grouping(kind, str(number), codes, [""] * (codes.max() + 1)) for number, (kind, codes) in enumerate(divisions)
    ]
    found = [find_slices(groupings, rng.permutation(right)) for _ in range(SHUFFLES)]
    named = sum(bool(slices.weak) for slices in found)
    print(f"{named} of {SHUFFLES:,} shuffles name a weak slice, among {len(found[0].table)} slices")


def whole_time(folder: str) -> None:
    words = ["audit", "--model=timm:resnet18.a1_in1k", f"--data={DATA / 'imagenet-100'}", f"--workspace={folder}"]
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "faultlens", *words], check=True)
    print(f"{time.perf_counter() - start:.0f} s from the start of the process")


def memory(folder: str) -> None:
    """The costly parts are left out: their samples are of a fixed size, and would hide any growth."""
    sizes = [f"--set={name}=0" for name in CLEAN_ONLY]
    for write, counts in ((small_images, (6000, 60_000)), (photographs, (500, 5000))):
        for count in counts:
            with tempfile.TemporaryDirectory() as own:
                found = measured("audit", *sizes, *write(Path(own), count), f"--workspace={folder}")
            print(f"{count:,} {write.__name__}: {found['megabytes']:.0f} MB, {found['cases']:,} cases", flush=True)


PARTS = {"suspects": suspects, "alarms": alarms, "time": whole_time, "memory": memory}

if __name__ == "__main__":
    for name in sys.argv[1:] or PARTS:
        if DATA is None and name in ("suspects", "time"):
            print(f"Skipped {name}: FAULTLENS_TEST_DATA is not set.")
            continue
        with tempfile.TemporaryDirectory() as scratch:
            PARTS[name](scratch)
