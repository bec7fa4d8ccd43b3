import errno
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from dashboards import open_page, wait_until, words
from helpers import Around, small_problem
from killing import JOBS, assert_whole, killed_and_resumed, outcome, request_for

import faultlens
from faultlens.core.store import files
from faultlens.core.store.jobs import Workers
from faultlens.core.store.reviews import Reviews
from faultlens.core.store.workspace import Workspace

NETWORK, X, Y = small_problem()


def on_a_gpu():
    raise torch.OutOfMemoryError


@pytest.mark.parametrize("run_out", [on_a_gpu, lambda: torch.empty(1 << 50), lambda: bytearray(1 << 50)])
def test_running_out_of_memory_halves_the_batch_and_changes_no_result(run_out):
    def cramped(x):
        if len(x) > 20:
            run_out()
        return x

    run = faultlens.generate(Around(NETWORK, cramped), (X, Y), batch_size=64)
    assert run.env["batch_size"] == 16
    assert run.summary["broken"] == faultlens.generate(NETWORK, (X, Y)).summary["broken"]


@pytest.mark.slow
def test_a_full_disk_is_named_keeps_whole_shards_and_resumes(monkeypatch, cli):
    write = files.write_bytes

    def until_full(path, *content, **settings):
        if any(run.has_cases for run in faultlens.runs()):
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, *content, **settings)

    with monkeypatch.context() as patch:
        patch.setattr(files, "write_bytes", until_full)
        with pytest.raises(faultlens.UserError, match="disk is full"):
            faultlens.generate(limit=30, batch_size=10)
    (run,) = faultlens.runs()
    assert run.status == "crashed" and len(run.cases().images(range(len(run.cases())))) > 0
    assert cli("runs", "resume", run.id, "--json").json["cases"] == faultlens.generate(limit=30).summary["cases"]


@pytest.mark.slow
@pytest.mark.parametrize("job", ["generate", "harden", "study"])  # `evaluate` is slow, and left to benchmarks/kills.py
def test_a_worker_killed_at_random_moments_resumes_to_the_same_result(job, home):
    assert len(list(killed_and_resumed(job, Workspace(home), kills=2, seed=0))) == 2


@pytest.mark.slow
@pytest.mark.parametrize("job", ["harden", "study"])
def test_the_disk_may_fill_at_any_write(job, monkeypatch, cli):
    study, settings, options = JOBS[job]
    write = files.write_bytes
    writes = []
    room = 10**9

    def until_full(path, *content, **how):
        if path.name != "status.json":
            writes.append(path)
        if len(writes) > room:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, *content, **how)

    monkeypatch.setattr(files, "write_bytes", until_full)
    expected = outcome(faultlens.study(study, options=options, **settings))
    needed = len(writes)
    for share in (0.3, 0.8):
        writes.clear()
        room = int(share * needed)
        with pytest.raises(faultlens.UserError, match="disk is full"):
            faultlens.study(study, options=options, **settings)
        room = 10**9
        run = faultlens.runs()[0]
        assert_whole(run)
        assert cli("runs", "resume", run.id).status == 0 and outcome(run) == expected


@pytest.mark.slow
def test_a_truncated_file_is_named_and_made_again(cli, tmp_path, home):
    run = faultlens.generate(limit=20, batch_size=8, options={"steps": 3})
    expected = outcome(run)
    # Later shards first: making one again may join it with those after it.
    stored = [path for path in sorted(run.folder.rglob("*.*"), reverse=True) if path.name != "request.json"]
    assert {path.suffix for path in stored} == {".json", ".parquet", ".safetensors"}
    for path in stored:
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
        assert cli("runs").status == 0
        shutil.rmtree(tmp_path / "suite", ignore_errors=True)
        for command in (("runs", "show", run.id), ("export", run.id, "--to", tmp_path / "suite")):
            done = cli(*command)
            assert done.status == 0 or (done.status == 2 and path.name in done.err and "runs resume" in done.err)
        assert cli("runs", "resume", run.id).status == 0 and outcome(run) == expected


@pytest.mark.slow
def test_pages_open_beside_damaged_runs():
    names = ["request.json", "status.json", "summary.json", "env.json", "cases/about.json", "cases/000000.parquet"]
    sound, *damaged = (faultlens.generate(limit=10, method="fgsm") for _ in range(1 + len(names)))
    for run, name in zip(damaged, names, strict=True):
        (run.folder / name).write_bytes((run.folder / name).read_bytes()[:20])
        assert "History (7)" in [header.value for header in open_page("runs", run=run.id).header]
    assert "FGSM broke" in words(open_page("generate", run=sound.id))
    assert "Cannot read" not in words(open_page("select", cases=sound.id)) + words(open_page("harden"))


def test_a_damaged_verdict_is_named_and_the_others_stay(cli, tmp_path):
    run = faultlens.generate(limit=10, method="fgsm")
    reviews = Reviews(run)
    names = run.cases().table["case"]
    reviews.give("ann", [names[0]], "invalid")
    reviews.give("ann", [names[1]], "invalid")
    damaged = sorted(run.folder.glob("reviews/*/*.json"))[1]
    damaged.write_text("{")
    refused = cli("export", run.id, "--to", tmp_path / "suite")
    assert refused.status == 2 and damaged.name in refused.err and "Delete that file" in refused.err
    damaged.unlink()
    assert cli("export", run.id, "--to", tmp_path / "suite", "--json").json["cases"] == len(names) - 1


@pytest.mark.slow
def test_two_jobs_and_two_reviewers_at_once(home):
    workspace = Workspace(home)
    reviewed = faultlens.generate(limit=60, method="fgsm")
    workers = Workers(workspace)
    names = list(reviewed.cases().table["case"])
    runs = [workspace.create(request_for("generate", workspace)) for _ in range(2)]
    try:
        for run in runs:
            workers.start(run)

        def judge(reviewer):
            for name in names:
                Reviews(reviewed).give(reviewer, [name], "failure")
                assert name in set(Reviews(reviewed).by_reviewer()["case"])

        wait_until(lambda: all(run.status != "queued" for run in runs))
        with ThreadPoolExecutor() as pool:
            list(pool.map(judge, ("ann", "bo")))
        wait_until(lambda: all(run.status == "done" for run in runs))
    finally:
        workers.close()
    assert outcome(runs[0]) == outcome(runs[1])
    assert Reviews(reviewed).by_reviewer()["reviewer"].value_counts().tolist() == [len(names)] * 2
