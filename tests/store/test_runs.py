import json
import shutil

import pytest

import faultlens
from faultlens.core.base.request import Request
from faultlens.core.store.deleting import delete_run
from faultlens.core.store.workspace import Workspace
from faultlens.core.store.writer import RunWriter


def cancelled_run(home):
    def cancel_half_way(done, stage):
        if done > 0.4:
            Workspace(home).cancel(faultlens.runs()[0])

    return faultlens.generate(limit=60, batch_size=10, on_progress=cancel_half_way)


@pytest.mark.slow
def test_a_cancelled_run_keeps_its_cases_and_resumes_to_the_unbroken_result(home, cli):
    run = cancelled_run(home)
    assert run.status == "cancelled" and 0 < len(run.cases()) < 40
    assert cli("runs", "resume", run.id).status == 0
    assert run.cases().table.equals(faultlens.generate(limit=60, batch_size=10).cases().table)


def test_a_run_whose_process_is_gone_reads_as_crashed():
    with RunWriter(Workspace().create(Request(study="check"))) as out:
        out.start({})
        assert out.run.status == "running"
        with pytest.raises(faultlens.UserError, match="still running"):
            delete_run(Workspace(), out.run)
    assert out.run.status == "crashed"


def test_a_newer_format_is_refused_and_the_other_runs_still_list(cli):
    old = faultlens.check(limit=5)
    new = faultlens.check(limit=5)
    path = new.folder / "request.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    assert "Upgrade faultlens" in cli("runs", "show", new.id).err
    assert {entry["run"] for entry in cli("runs", "--json").json["runs"]} == {old.id, new.id}


def test_a_workspace_can_be_moved(toured, tmp_path):
    moved = shutil.copytree(toured.folder.parents[1], tmp_path / "moved")
    assert faultlens.open_run(toured.id, moved).summary["weights"].startswith(str(moved))


@pytest.mark.parametrize("name", ["../..", "20260101-000000-a/../..", ""])
def test_a_run_id_cannot_leave_the_workspace(name):
    with pytest.raises(faultlens.UserError, match="no run"):
        faultlens.open_run(name)


@pytest.mark.parametrize("method", ["fgsm", "fol-fuzz"])
def test_a_run_that_broke_nothing_has_a_case_table_with_the_usual_columns(method):
    none, some = (faultlens.generate(method=method, limit=5, eps=eps).cases() for eps in (1e-6, 0.5))
    assert len(none) == 0 < len(some)
    assert list(none.table.dtypes.items()) == list(some.table.dtypes.items())
