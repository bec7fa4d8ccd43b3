import errno

import pytest
import torch
from helpers import Around, small_problem

import faultlens
from faultlens.core.store import files

NETWORK, X, Y = small_problem()


def test_running_out_of_memory_halves_the_batch_and_changes_no_result():
    def cramped(x):
        if len(x) > 20:
            raise torch.OutOfMemoryError
        return x

    run = faultlens.generate(Around(NETWORK, cramped), (X, Y), batch_size=64)
    assert run.env["batch_size"] == 16
    assert run.summary["broken"] == faultlens.generate(NETWORK, (X, Y)).summary["broken"]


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
