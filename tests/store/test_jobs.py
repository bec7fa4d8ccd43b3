import pytest
from dashboards import wait_until

import faultlens
from faultlens.core.store import jobs
from faultlens.core.store.requests import build_request
from faultlens.core.store.workspace import Workspace


@pytest.mark.slow
def test_jobs_wait_for_a_place_up_to_a_cap_and_can_be_cancelled_there(monkeypatch):
    monkeypatch.setattr(jobs, "MAX_RUNNING", 0)
    monkeypatch.setattr(jobs, "MAX_WAITING", 2)
    workspace = Workspace()
    workers = jobs.Workers(workspace)
    request = build_request(workspace, faultlens.methods(), "check", {"limit": 5}, {})
    first = workspace.create(request)
    second = workspace.create(request)
    for run in (first, second):
        workers.start(run)
    assert (workers.ahead_of(second), second.status) == (1, "queued")
    with pytest.raises(faultlens.UserError, match="2 jobs are already waiting"):
        workers.require_room()
    workspace.cancel(first)
    wait_until(lambda: first.status == "cancelled")
    monkeypatch.setattr(jobs, "MAX_RUNNING", 1)
    wait_until(lambda: second.status == "done")
    workers.close()
