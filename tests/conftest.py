import json
import sys
from types import SimpleNamespace

import pytest
import torch
from hypothesis import HealthCheck, settings

import faultlens
from faultlens.core.cli.main import main

settings.register_profile(
    "quick", max_examples=25, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def pytest_itemcollected(item):
    if "browser" in item.fixturenames:
        item.add_marker("slow")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Every test has a workspace of its own, and never touches the user's."""
    monkeypatch.setenv("FAULTLENS_HOME", str(tmp_path / "workspace"))
    yield tmp_path / "workspace"
    if state := sys.modules.get("faultlens.dashboard.server.state"):
        state.shut_down()


@pytest.fixture(autouse=True)
def _seeded():
    """Random weights and images are the same whichever tests ran before."""
    torch.manual_seed(0)


@pytest.fixture
def short_searches(monkeypatch):
    """Cut the default search down to what a linear model needs, on which the long parts find nothing more."""
    from faultlens.core.evaluation import blind_spots
    from faultlens.core.evaluation.racing import race
    from faultlens.core.methods.attacks.square import Square

    short = Square(queries=20)
    monkeypatch.setitem(blind_spots._ON_ANY_PLATEAU, "square", short)
    monkeypatch.setitem(blind_spots._IF_HIDDEN, "square-long", short)
    monkeypatch.setattr(race, "_SQUARE", short)
    monkeypatch.setattr(race, "_LONG_SQUARE", short)
    monkeypatch.setattr(race, "_RUNGS", race._RUNGS[:1])


@pytest.fixture
def cli(capsys):
    """Run a command in this process."""

    def run(*words):
        capsys.readouterr()
        status = main([str(word) for word in words])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err, json=json.loads(out) if "--json" in words else None)

    return run


@pytest.fixture(scope="session")
def toured(tmp_path_factory):
    """A small tour, in a workspace that tests copy before they change it."""
    return faultlens.study("tour", limit=80, seconds=2, workspace=tmp_path_factory.mktemp("toured"))


@pytest.fixture(scope="session")
def _chromium():
    from dashboards import chromium

    # Animations, and an emulated GPU, would take a core from the server.
    with chromium("--disable-gpu", "--force-prefers-reduced-motion") as running:
        yield running


@pytest.fixture
def browser(_chromium):
    yield _chromium
    for context in _chromium.contexts:  # an open tab would keep calling its dead server
        context.close()


@pytest.fixture
def own_registry(monkeypatch):
    """Forget, after the test, the methods that it registers."""
    from faultlens.core.engine.kinds import registry

    registry.classes()
    monkeypatch.setattr(registry, "_CLASSES", dict(registry._CLASSES))
    yield
    registry.schemas.cache_clear()
