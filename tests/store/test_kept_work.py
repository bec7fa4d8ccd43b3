"""Deleting one run, or mending another, loses nothing that was stored."""

import json
import os
import time

import numpy as np
import pytest
from helpers import linear_problem, save_model_file, warned

import faultlens
from faultlens.core.methods.training import loop
from faultlens.core.store.reviews import Reviews

SHORT = {"limit": 20, "options": {"epochs": 1, "effort": 0.02, "steps": 1}}


def interrupted(**flags):
    def stop(done, stage):
        if done > 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        faultlens.generate(method="fgsm", batch_size=10, on_progress=stop, **flags)
    return faultlens.runs()[0]


@pytest.mark.slow
def test_resuming_keeps_the_cases_that_an_earlier_format_stored(cli):
    run = faultlens.generate(limit=20, method="fgsm")
    about = run.folder / "cases" / "about.json"
    about.write_text(json.dumps(json.loads(about.read_text()) | {"format": 1}))
    shard = next((run.folder / "cases").glob("*.safetensors"))
    os.utime(shard, (0, 0))
    (run.folder / "summary.json").unlink()
    assert cli("runs", "resume", run.id).status == 0 and shard.stat().st_mtime == 0


def test_picks_keep_the_verdicts_of_a_deleted_run(cli, tmp_path):
    source = faultlens.generate(limit=20, method="fgsm")
    picks = faultlens.select(source, count=5)
    again = faultlens.select(picks, count=5)
    Reviews(source).give("ann", list(picks.cases().table["case"][:3]), "invalid")
    assert cli("runs", "delete", source.id).status == 0
    assert faultlens.export(picks, tmp_path / "a")["cases"] == 2
    assert cli("runs", "delete", picks.id).status == 0
    assert faultlens.export(again, tmp_path / "b")["cases"] == 2


@pytest.mark.slow
@pytest.mark.parametrize("how", ["model", "weights", "option"])
def test_a_model_that_other_runs_use_is_not_deleted(how, cli):
    made = faultlens.harden(**SHORT)
    flags = {"model": {"model": made}, "weights": {"weights": made.summary["weights"]}}
    option = {"method": "deepxplore", "options": {"others": made.id[-6:], "iterations": 1}}
    user = faultlens.generate(limit=4, **flags.get(how, option))
    refused = cli("runs", "delete", made.id)
    assert refused.status == 2 and f"{user.id} uses its model" in refused.err and made.is_whole()
    assert cli("runs", "delete", user.id).status == cli("runs", "delete", made.id).status == 0


def test_cases_that_an_unfinished_run_needs_are_not_deleted(cli):
    source = faultlens.generate(limit=20, method="fgsm")
    picks = faultlens.select(source, count=5)
    (picks.folder / "status.json").unlink()
    assert picks.id in cli("runs", "delete", source.id).err
    assert cli("runs", "resume", picks.id).status == cli("runs", "delete", source.id).status == 0


@pytest.mark.parametrize("edit", ["forward", "setting", "comment", "forward, under the first release"])
def test_a_run_goes_on_only_with_the_model_that_it_began_with(edit, tmp_path, cli, monkeypatch):
    network, x, y = linear_problem()
    np.savez(tmp_path / "d.npz", x=x.numpy(), y=y.numpy())
    body = "return self.layers(x * float(__import__('os').environ.get('GAIN', 1)))"
    run = interrupted(data=tmp_path / "d.npz", **save_model_file(tmp_path, network, body))
    if edit == "setting":
        monkeypatch.setenv("GAIN", "0.9")
    else:  # the edit to `forward` changes no answer on a clean image
        save_model_file(
            tmp_path, network, body + "  # tidied" if edit == "comment" else body.replace("x *", "x.detach() *")
        )
    if "first release" in edit:
        (run.folder / "env.json").write_text(json.dumps({k: v for k, v in run.env.items() if k != "behaviour"}))
        os.utime(tmp_path / "net.py", (time.time() + 1,) * 2)
    done = cli("runs", "resume", run.id, "--trust-code")
    assert (done.status, "has changed" in done.err) == ((0, False) if edit == "comment" else (2, True))


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        lambda: faultlens.harden(limit=20, seconds=0.3),
        lambda: faultlens.harden(
            limit=20, method="robot", options={"rounds": 1, "seeds": 20, "epochs": 1, "target": 0}
        ),
        lambda: faultlens.train("lenet1", "mnist-mini", limit=20, seconds=0.3),
    ],
    ids=["harden", "robot", "train"],
)
def test_mending_a_trained_run_never_trains_again(make, cli, monkeypatch):
    run = make()
    summary = run.summary
    tables = run.tables()
    weights = (run.folder / "model.safetensors").read_bytes()
    monkeypatch.setattr(loop.Learner, "learn", None)
    for name in (*(f"tables/{name}.parquet" for name in tables), "model.json", "summary.json"):
        (run.folder / name).unlink()
        assert cli("runs", "resume", run.id).status in (0, 1) and run.is_whole() and run.summary == summary
        assert (run.folder / "model.safetensors").read_bytes() == weights
        assert all(table.equals(run.table(name)) for name, table in tables.items())


@pytest.mark.slow
def test_a_training_table_that_the_first_release_lost_is_named_and_the_weights_stay(cli):
    run = faultlens.harden(**SHORT)
    weights = (run.folder / "model.safetensors").read_bytes()
    (run.folder / "training.json").unlink()
    (run.folder / "tables/training.parquet").write_bytes(b"")
    assert cli("runs", "resume", run.id).status == 0 and warned(run, "The table training is lost")
    assert (run.folder / "model.safetensors").read_bytes() == weights and "epochs" in run.table_names()


@pytest.mark.parametrize(
    "lost", ["000000.*", "000001.*", "LAST.*", "LAST.parquet", "000001.safetensors", "about.json", "*"]
)
def test_a_lost_shard_is_named_and_made_again(lost, cli, tmp_path):
    run = faultlens.generate(limit=60, batch_size=10, method="fgsm")
    names = list(run.cases().table["case"])
    last = max(run.folder.glob("cases/*.parquet")).stem
    for path in list(run.folder.glob(f"cases/{lost.replace('LAST', last)}")):
        path.unlink()
    refused = cli("export", run.id, "--to", tmp_path / "suite")
    assert refused.status == 2 and "runs resume" in refused.err and not list(tmp_path.glob("suite/*"))
    assert "This run has lost" in cli("runs", "show", run.id).out
    assert cli("runs", "resume", run.id).status == 0 and list(run.cases().table["case"]) == names
    assert faultlens.export(run, tmp_path / "suite")["cases"] == len(names)


def test_cases_that_a_search_against_the_clock_does_not_find_again_are_kept(cli):
    run = faultlens.generate(limit=60, batch_size=10, method="fgsm")
    later = set(run.cases().table["case"]) - set(next(run.cases().by_shard()).table["case"])
    request = json.loads((run.folder / "request.json").read_text())
    (run.folder / "request.json").write_text(json.dumps(request | {"seconds": 1e-6}))
    (run.folder / "cases/000000.parquet").unlink()
    assert cli("runs", "resume", run.id, "--json").json["cases"] == len(later) > 0
    assert set(run.cases().table["case"]) == later


def test_mended_picks_stay_the_same_after_later_verdicts(cli):
    source = faultlens.generate(limit=20, method="fgsm")
    picks = faultlens.select(source, count=5)
    names = list(picks.cases().table["case"])
    Reviews(source).give("ann", names[:2], "invalid")
    (picks.folder / "tables/pool.parquet").unlink()
    assert cli("runs", "resume", picks.id).status == 0 and list(picks.cases().table["case"]) == names


def test_an_edit_to_a_module_that_the_model_imports_ends_its_run(tmp_path, cli):
    network, x, y = linear_problem()
    np.savez(tmp_path / "d.npz", x=x.numpy(), y=y.numpy())
    flags = save_model_file(tmp_path, network, "return self.layers(first(x))")
    helper = tmp_path / "own_steps.py"
    (tmp_path / "net.py").write_text("from own_steps import first\n" + (tmp_path / "net.py").read_text())
    helper.write_text("def first(x): return x")
    run = interrupted(data=tmp_path / "d.npz", **flags)
    helper.write_text("def first(x): return x.detach()")
    assert "own_steps.py has changed" in cli("runs", "resume", run.id, "--trust-code").err


def test_a_workspace_that_was_copied_through_macos_is_whole(tmp_path):
    run = faultlens.generate(limit=20, method="fgsm")
    Reviews(run).give("ann", list(run.cases().table["case"][:3]), "invalid")
    for path in list(run.folder.rglob("*.*")):
        path.with_name(f"._{path.name}").write_bytes(bytes(8))
    assert run.is_whole() and run.table_names() == ["images"]
    assert faultlens.export(run, tmp_path / "suite")["cases"] == run.summary["cases"] - 3
