"""Add what is new to tests/promises: lines of the public surface, and the fixture of a new stored format.

It never removes a line or replaces a fixture, since those are what earlier releases promised.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
from promises import FOLDER, TINY, contents, interrupted, one_run_of_each, surface

import faultlens
from faultlens.core.base.formats import FORMAT

with tempfile.TemporaryDirectory() as scratch:
    root = Path(scratch, "release")
    workspace, suite, pinned = root / "workspace", root / "suite", FOLDER / "surface.txt"
    runs = one_run_of_each(workspace, suite)
    if not (FOLDER / f"format-{FORMAT}.zip").exists():
        tour = faultlens.study("tour", **TINY, seconds=0.2, workspace=workspace)
        stored = {**runs, "tour": tour, "interrupted": interrupted(workspace)}
        replayed = faultlens.evaluate(runs["harden"], suite=suite, workspace=workspace)
        expected = {"runs": {name: contents(run) for name, run in stored.items()}}
        (root / "expected.json").write_text(json.dumps(expected | {"replayed": replayed.summary["replayed"]}))
        shutil.rmtree(replayed.folder)  # its request holds a path of this machine
        shutil.rmtree(workspace / "cache")
        shutil.make_archive(str(FOLDER / f"format-{FORMAT}"), "zip", root)
    earlier = pinned.read_text().splitlines() if pinned.exists() else []
    pinned.write_text("\n".join(sorted({*earlier, *surface(runs, suite, workspace)})) + "\n")
