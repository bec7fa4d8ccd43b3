import json
import subprocess
import sys

import pytest
import torch
from dashboards import wait_until
from example_plugin import documented, install
from helpers import small_problem, warned

import faultlens
from faultlens.core.base import plugins
from faultlens.core.base.request import Request
from faultlens.core.store.jobs import Workers
from faultlens.core.store.workspace import Workspace

NETWORK, X, Y = small_problem()
FAILING = """import faultlens
@faultlens.register
class Failing(faultlens.Criterion):
    name = "failing"
    def hits(self, trace, profile):
        return 1 / 0
"""


def command(*words):
    done = subprocess.run([sys.executable, "-m", "faultlens", *words, "--json"], capture_output=True, text=True)
    return done.returncode, json.loads(done.stdout), done.stderr


@pytest.mark.slow
def test_the_manuals_plugin_works_beside_a_broken_one_and_its_run_outlives_it(tmp_path, monkeypatch, cli):
    install(tmp_path / "site", monkeypatch, runner_up=documented(), broken="import no_such_module", idle="")
    status, result, _ = command("coverage", "--limit=1", "--set=criteria=nc,runner-up", "--set=runner-up.place=3")
    assert status == 0 and result["coverage"]["runner-up"] == len(result["layers"]) / result["neurons"]
    assert any("broken.py, line 1" in warning and "no_such_module" in warning for warning in result["warnings"])
    assert any("idle registered no method" in warning for warning in result["warnings"])
    assert faultlens.open_run(result["run"]).env["versions"]["my-criteria"] == "1.0"
    assert cli("report", result["run"], "--to", tmp_path / "report.html").status == 0
    assert "runner-up.place=3" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_an_error_in_a_plugin_is_laid_at_its_door(tmp_path, monkeypatch):
    install(tmp_path / "site", monkeypatch, failing=FAILING)
    status, result, said = command("coverage", "--limit=5", "--set=criteria=failing")
    assert status == 2 and "failing.py, line 6. ZeroDivisionError" in result["error"] and "Traceback" not in said


def test_the_cached_forms_follow_a_plugins_source(tmp_path, monkeypatch):
    code, hashes = "from faultlens.core.store.catalog import _installation_hash as h; print(h())", set()
    for source in ("", "x = 1", "x = 1"):
        install(tmp_path / "site", monkeypatch, edited=source)
        hashes.add(subprocess.check_output([sys.executable, "-c", code]))
    assert len(hashes) == 2


@pytest.mark.slow
def test_an_edit_to_a_plugin_applies_to_the_very_next_job(tmp_path, monkeypatch):
    install(tmp_path / "site", monkeypatch, edited=FAILING)
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.setattr(plugins, "installed", plugins.installed.__wrapped__)
    workers = Workers(workspace := Workspace())
    try:
        wait_until(lambda: list(workspace.cache.glob("catalog-*")))  # the waiting worker has loaded it
        (tmp_path / "site" / "edited.py").write_text(FAILING.replace("1 / 0", "trace.values > -1e9"))
        workers.start(run := workspace.create(Request(study="coverage", limit=2, options={"criteria": ["failing"]})))
        wait_until(lambda: run.status not in ("queued", "running"))
    finally:
        workers.close()
    assert run.summary.get("coverage") == {"failing": 1}


def test_a_criterion_that_did_not_ask_for_the_profile_is_told_to(own_registry):
    members = {"name": "mine", "hits": lambda self, trace, profile: trace.values > profile.high}
    faultlens.register(type("Mine", (faultlens.Criterion,), members))
    with pytest.raises(faultlens.UserError, match="needs_profile = True"):
        faultlens.coverage(NETWORK, (X, Y), options={"criteria": "mine"})


def test_an_attack_and_a_selector_registered_in_a_script_are_held_to_the_rules(own_registry):
    @faultlens.register
    class Whiten(faultlens.Attack):
        name = "whiten"

        def perturb(self, model, x, y, threat, ctx):
            return torch.ones_like(x)

    @faultlens.register
    class Mildest(faultlens.Selector):
        name, score = "mildest", "l2"

        def select(self, scores, count, rng):
            return scores.argsort()[:count]

    run = faultlens.generate(NETWORK, (X, Y), method="whiten", eps=0.2)
    assert run.summary["broken"]["count"] == int((NETWORK((X + 0.2).clamp(0, 1)).argmax(1) != Y).sum()) > 1
    picked = faultlens.select(run, method="mildest", count=1).cases().table
    assert picked["l2"].tolist() == [run.cases().table["l2"].min()]


@pytest.mark.parametrize(
    ("members", "complaint"),
    [
        ({"name": "My Criterion"}, "small letters"),
        ({}, "needs a `name`"),
        ({"name": "mine", "__annotations__": {"k": int}, "k": 3}, "with faultlens.option"),
        ({"name": "mine", "__annotations__": {"k": dict}, "k": faultlens.option(None, help="")}, "must be a bool"),
    ],
)
def test_a_badly_declared_method_is_refused(own_registry, members, complaint):
    with pytest.raises(faultlens.UserError, match=complaint):
        faultlens.register(type("Mine", (faultlens.Criterion,), members))


@pytest.mark.parametrize(
    "hits",
    [lambda values: values, lambda values: values[:, :2] > 0, lambda values: (values > 0) * 2, lambda values: None],
    ids=["floats", "too few", "no such cell", "nothing"],
)
def test_a_criterion_that_answers_wrongly_is_told_how(own_registry, hits):
    members = {"name": "mine", "hits": lambda self, trace, profile: hits(trace.values)}
    faultlens.register(type("Mine", (faultlens.Criterion,), members))
    with pytest.raises(faultlens.UserError, match="`hits` of mine must return"):
        faultlens.coverage(NETWORK, (X, Y), options={"criteria": "mine"})


@pytest.mark.parametrize(
    ("taken", "displaces"), [("pgd", True), ("dlfuzz", True), ("rotation", False), ("audit", False)]
)
def test_a_plugin_wins_a_built_in_name_of_its_kind_and_the_result_says_so(own_registry, taken, displaces):
    @faultlens.register
    class Idle(faultlens.Attack):
        name = taken

        def perturb(self, model, x, y, threat, ctx):
            return x

    run = faultlens.generate(NETWORK, (X, Y), method=taken, eps=1)
    assert run.summary["broken"]["count"] == 0 and warned(run, "Idle here, and not the built-in method") == displaces
    other = faultlens.corrupt(NETWORK, (X, Y), options={"corruptions": "rotation"})
    assert other.summary["cases"] and not warned(other, "plug-in")
    with pytest.raises(faultlens.UserError, match="another plug-in has that name"):
        faultlens.register(type("Second", (faultlens.Attack,), {"name": taken}))


def test_a_plugin_that_takes_a_default_corruptions_name_is_named_in_the_result(own_registry):
    members = {"name": "fog", "apply": lambda self, x, severity, ctx: x}
    faultlens.register(type("ClearDay", (faultlens.Corruption,), members))
    run = faultlens.corrupt(NETWORK, (X, Y), limit=5, options={"severities": 5})
    assert run.summary["by_corruption"]["fog"][4]["count"] == 5 and warned(run, "fog is the plug-in ClearDay")


def attack_named_mine(perturb):
    return faultlens.register(type("Mine", (faultlens.Attack,), {"name": "mine", "perturb": perturb}))


def test_an_attack_that_works_in_place_is_held_to_the_budget_all_the_same(own_registry):
    def perturb(self, model, x, y, threat, ctx):
        x += 0.1
        y += 1
        return x.requires_grad_().double()

    attack_named_mine(perturb)
    run = faultlens.generate(NETWORK, (X, Y), method="mine", eps=0.06)
    assert run.summary["broken"]["count"] == int((NETWORK((X + 0.06).clamp(0, 1)).argmax(1) != Y).sum()) > 0
    assert not warned(run, "far outside")


@pytest.mark.parametrize("wrong", [lambda x: None, lambda x: (x, x), lambda x: x[:1], lambda x: x.numpy()])
def test_an_attack_that_returns_something_else_is_told_what_to_return(own_registry, wrong):
    attack_named_mine(lambda self, model, x, y, threat, ctx: wrong(x))
    with pytest.raises(faultlens.UserError, match=r"`perturb` of mine must return .* It returned"):
        faultlens.generate(NETWORK, (X, Y), method="mine")


def test_a_method_that_mistakes_the_scale_gets_a_warning(own_registry):
    attack_named_mine(lambda self, model, x, y, threat, ctx: torch.full_like(x, threat.eps))
    assert warned(faultlens.generate(NETWORK, (X, Y), method="mine"), "not the change")
    members = {"name": "bytes", "apply": lambda self, x, severity, ctx: x * 255}
    faultlens.register(type("Bytes", (faultlens.Corruption,), members))
    assert warned(faultlens.corrupt(NETWORK, (X, Y), options={"corruptions": "bytes", "severities": 1}), "not to 255")


def test_slips_in_a_notebook_are_explained(own_registry):
    mine = faultlens.register(type("Mine", (faultlens.Attack,), {"name": "mine"}))
    with pytest.raises(faultlens.UserError, match="by its name, 'mine'"):
        faultlens.generate(NETWORK, (X, Y), method=mine)
    with pytest.raises(faultlens.UserError, match="needs a method `perturb"):
        faultlens.generate(NETWORK, (X, Y), method="mine")
    with pytest.raises(faultlens.UserError, match="It is the class Mine"):
        faultlens.register(type("Renamed", (faultlens.Attack,), {"name": "mine"}))
