"""Kills a worker in the middle of a job, and checks what it leaves and what `resume` makes of that."""

import hashlib
import multiprocessing
import random
import sys
import time
from pathlib import Path
from types import ModuleType
from unittest import mock

import torch

from faultlens.core.engine.kinds import registry
from faultlens.core.engine.runtime import checkpoints
from faultlens.core.store import files
from faultlens.core.store.requests import build_request
from faultlens.core.store.reviews import Reviews
from faultlens.core.store.workspace import Workspace
from faultlens.core.store.writer import RunWriter
from faultlens.core.studies.runner.execute import resume, work
from faultlens.core.studies.runner.loader import CallerInputs

_SMALL = {"model": "lenet1", "data": "mnist-mini", "device": "cpu"}
JOBS = {
    "generate": ("generate", {**_SMALL, "limit": 400, "batch_size": 32}, {"steps": 10}),
    "evaluate": (
        "evaluate",
        {**_SMALL, "model": "lenet1-pgd", "limit": 40, "batch_size": 16},
        {"compare": 0, "clever": 0},
    ),
    "harden": ("harden", {**_SMALL, "limit": 60, "batch_size": 16}, {"epochs": 2, "effort": 0.6, "steps": 1}),
    "study": (
        "selection",
        {**_SMALL, "limit": 30},
        {"train_images": 300, "shares": 0.1, "repeats": 1, "epochs": 1, "threads": 1},
    ),
}


def request_for(job, workspace):
    return build_request(workspace, registry.schemas(), *JOBS[job])


def outcome(run):
    """Return all of a run's result that does not depend on the clock or on where it lies."""
    summary = {key: value for key, value in run.summary.items() if key not in ("run", "folder", "tables")}
    summary.get("metrics", {}).pop("cc", None)
    if "weights" in summary:
        summary["weights"] = hashlib.sha256(Path(summary["weights"]).read_bytes()).hexdigest()
    summary["tables"] = {name: table.to_csv() for name, table in run.tables().items() if name != "fuzzing"}
    if run.has_cases:
        cases = run.cases()
        pixels = cases.images(range(len(cases))).tobytes() + cases.seeds(range(len(cases))).tobytes()
        summary["stored"] = cases.table.to_csv(), hashlib.sha256(pixels).hexdigest()
    return summary


def assert_whole(run):
    stored = [path for path in run.folder.rglob("*") if path.suffix in (".json", ".parquet", ".safetensors")]
    assert stored and all(map(files.is_whole, stored))
    if run.has_cases:
        assert len(run.cases().images(range(len(run.cases())))) == len(run.cases())


def _serve(root, name, again):
    """What `studies.worker` does, in a process that has the engine loaded already."""
    torch.set_num_threads(1)
    checkpoints.SHORTEST_GAP = 0.02  # so that even these short jobs save their state, and are killed while they do
    workspace = Workspace(root)
    if again:
        resume(workspace.find(name), workspace, CallerInputs())
    else:
        with RunWriter(workspace.find(name)) as out:
            work(out, workspace, CallerInputs())


def _started(workspace, run, again=False):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["faultlens.core.service.api", "torch._dynamo"])
    process = context.Process(target=_serve, args=(str(workspace.root), run.id, again))
    # A new process would run the main module again, and Streamlit's AppTest leaves a page in its place.
    with mock.patch.dict(sys.modules, __main__=ModuleType("__main__")):
        process.start()
    while not again and process.is_alive() and not (run.folder / "env.json").exists():
        time.sleep(0.002)
    return process


def killed_and_resumed(job, workspace, kills, seed):
    """Yield, for each kill that struck before the job's end, how far the job had come."""
    unbroken, rng = workspace.create(request_for(job, workspace)), random.Random(seed)
    process, start = _started(workspace, unbroken), time.monotonic()
    process.join()
    seconds, expected = time.monotonic() - start, outcome(unbroken)
    assert unbroken.status == "done"
    while kills:
        run = workspace.create(unbroken.request)
        process = _started(workspace, run)
        time.sleep(moment := rng.uniform(0.01, seconds))
        judged = list(run.cases().table["case"][:3]) if run.has_cases else []
        for name in judged:
            Reviews(run).give("me", [name], "failure")
        process.kill()
        process.join()
        if run.status == "done":
            seconds = moment  # the machine has become faster
            continue
        assert {one.id: one.status for one in workspace.runs()}[run.id] == "crashed"
        assert_whole(run)
        _started(workspace, run, again=True).join()
        assert outcome(run) == expected
        if judged:
            assert list(Reviews(run).annotated(run.cases()).query("review == 'failure'")["case"]) == judged
        assert not list(run.folder.rglob("*.tmp")) and not list(run.folder.rglob("checkpoints"))
        kills -= 1
        yield moment / seconds
