"""Windows denies opening a file for the instant in which it is replaced."""

from pathlib import Path

import pytest
from helpers import linear_problem

import faultlens
from faultlens.core.base.request import Request
from faultlens.core.store import files
from faultlens.core.store.workspace import Workspace
from faultlens.core.store.writer import RunWriter


@pytest.fixture
def deny(home, monkeypatch):
    """From the call on, of each stored file's openings only one in `every` succeeds. Return the counts."""
    counts = {}
    real_open = Path.open
    monkeypatch.setattr(files, "_DENIED_PAUSE", 0)

    def start(every):
        def open_or_deny(path, mode="r", *rest, **named):
            if mode == "rb" and path.is_relative_to(home):
                counts[path] = counts.get(path, 0) + 1
                if counts[path] % every:
                    raise PermissionError(13, "Access is denied")
            return real_open(path, mode, *rest, **named)

        monkeypatch.setattr(Path, "open", open_or_deny)
        return counts

    return start


def test_a_running_job_still_reads_as_running(deny):
    with RunWriter(Workspace().create(Request(study="check"))) as out:
        out.start({})
        denied = deny(every=3)
        assert out.run.status == "running" and denied


def test_a_finished_run_reads_whole(deny):
    network, x, y = linear_problem(count=8)
    run = faultlens.generate(network, (x, y), method="fgsm", eps=0.5)
    summary, images, pixels = run.summary, run.table("images"), run.cases().images([0])
    denied = deny(every=3)
    again = faultlens.open_run(run.id)
    assert again.is_whole() and again.summary == summary and again.table("images").equals(images)
    assert (again.cases().images([0]) == pixels).all()
    assert {path.suffix for path in denied} == {".json", ".parquet", ".safetensors"}


def test_a_denial_that_lasts_is_named(deny, home):
    files.write_json(home / "record.json", {})
    deny(every=1000)
    with pytest.raises(faultlens.UserError, match=r"record\.json.*Access is denied"):
        files.read_json(home / "record.json")
