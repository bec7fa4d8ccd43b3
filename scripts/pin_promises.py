"""Add what is new to tests/promises: lines of the public surface and, with --release N, that release's fixture.

It never replaces a fixture. Nor does it remove a line: do that by hand, with an upgrade step in CHANGELOG.md.
"""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
from promises import ENTRY, FOLDER, TINY, contents, interrupted, of_the_case_study, one_run_of_each, surface

import faultlens
from faultlens.core.base.formats import FORMAT
from faultlens.core.store.people.entries import Entries
from faultlens.core.store.workspace import Workspace

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--release", type=int, help="also keep a workspace and an export, as written by this release")
release = parser.parse_args().release
fixture = FOLDER / f"format-{FORMAT}-release-{release}.zip"
if fixture.exists():
    sys.exit(f"{fixture.name} exists, and a release's fixture is never remade.")

with tempfile.TemporaryDirectory() as scratch:
    root = Path(scratch, "release")
    workspace, suite, pinned = root / "workspace", root / "suite", FOLDER / "surface.txt"
    runs = one_run_of_each(workspace, suite)
    if release:
        tour = faultlens.study("tour", **TINY, seconds=0.2, workspace=workspace)
        stored = {**runs, **of_the_case_study(workspace), "tour": tour, "interrupted": interrupted(workspace)}
        faultlens.report(runs["audit"], root / "baseline.json")
        Entries(Workspace(workspace), "local").keep(ENTRY)
        replayed = faultlens.evaluate(runs["harden"], suite=suite, workspace=workspace)
        expected = {"runs": {name: contents(run) for name, run in stored.items()}}
        (root / "expected.json").write_text(json.dumps(expected | {"replayed": replayed.summary["replayed"]}))
        shutil.rmtree(replayed.folder)  # its request holds a path of this machine
        shutil.rmtree(workspace / "cache")
        shutil.make_archive(str(fixture.with_suffix("")), "zip", root)
    earlier = pinned.read_text().splitlines() if pinned.exists() else []
    pinned.write_text("\n".join(sorted({*earlier, *surface(runs, suite, workspace)})) + "\n")
