import shutil
from contextlib import suppress

import pytest

from faultlens.core.base.errors import UserError
from faultlens.core.service.catalog import catalog
from faultlens.core.service.interactive import proving
from faultlens.core.service.questions import answer
from faultlens.core.store.catalog import write_catalog
from faultlens.core.store.workspace import Workspace
from faultlens.dashboard.server import state


class InProcess:
    """Stands in for the workers, and does each job at once: a real one would load torch for every test."""

    broken = False

    def __init__(self, workspace):
        self.workspace = workspace
        write_catalog(workspace, catalog())

    def start(self, run):
        from faultlens.core.store.writer import RunWriter
        from faultlens.core.studies.runner.execute import work
        from faultlens.core.studies.runner.loader import CallerInputs

        with RunWriter(run) as out, suppress(UserError):
            work(out, self.workspace, CallerInputs.from_launcher())

    def ask(self, question, request, **given):
        return answer(self.workspace, question, request, **given)

    def warm_up(self): ...

    def require_room(self): ...

    def close(self): ...

    def ahead_of(self, run): ...


@pytest.fixture(autouse=True)
def in_process(home, monkeypatch):
    monkeypatch.setattr(state, "Workers", InProcess)
    monkeypatch.setattr(state, "Answers", InProcess)
    monkeypatch.setattr(proving, "_SECONDS_FOR_AN_IMAGE", 0)  # so the Playground tries only intervals
    monkeypatch.setattr(proving, "_SECONDS_FOR_THE_LESSON", 0)
    state.server().toured = True


@pytest.fixture
def filled(toured, home):
    """The tour, copied into this test's workspace."""
    shutil.copytree(toured.folder, home / "runs" / toured.id)
    return Workspace(home).find(toured.id)
