import html
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import faultlens
from faultlens.core.reports.text.command import repeat_command


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("genrate", "Did you mean 'generate'"),
        ("generate --method pdg", "Did you mean 'pgd'"),
        ("generate --set stepz=3", "Did you mean 'steps'"),
        ("generate --set steps=0", "at least 1"),
        ("generate --set steps", "NAME=VALUE"),
        ("generate --eps 8", "8/255"),
        ("generate --eps -8/255", "negative"),
        ("generate --eps nan", "must be a number"),
        ("generate --limit 0", "at least 1"),
        ("generate --norm l7", "linf"),
        ("evaluate --fail-under 90", "give 0.9"),
        ("generate --frob", "--frob"),
        ("generate --model lenet6", "Unknown model"),
        ("generate --data nothing.npz", "no file"),
        ("generate --device cuda:99", "not available"),
        ("select 20260101-000000-generate-abc", "no run"),
        ("study tuor", "Did you mean 'tour'"),
        ("runs show", "needs a run"),
        ("--port x", "whole number"),
    ],
)
def test_wrong_input_gets_one_line_and_status_two_and_leaves_no_run(cli, command, cause):
    result = cli(*command.split(), "--json")
    assert result.status == 2
    assert cause in result.err and result.err.count("\n") == 1
    assert list(result.json) == ["error"]
    assert faultlens.runs() == []


def test_generate_select_and_manage(cli):
    made = cli("generate", "--method", "fgsm", "--limit", 40, "--json").json
    assert made["threat"] == {"norm": "linf", "eps": 0.1} and Path(made["folder"]).is_absolute()
    assert made["broken"]["total"] == made["clean"]["count"]
    assert cli("select", made["run"], "--method", "km-st", "--count", 5, "--json").json["selected"] == 5
    assert cli("runs", "show", made["run"], "--json").json == made
    assert "FGSM broke" in cli("runs", "show", made["run"]).out
    assert cli("runs", "delete", made["run"]).status == 0
    assert [entry["study"] for entry in cli("runs", "--json").json["runs"]] == ["select"]


def test_a_missed_target_is_status_one(cli):
    result = cli("harden", "--limit", 20, "--seconds", 0.2, "--target", 0.99)
    assert result.status == 1 and "is below 99%" in result.out


def test_methods_lists_options(cli):
    listed = cli("methods").out
    assert "steps=40" in listed
    assert [method["name"] for method in faultlens.methods() if f"\n  {method['name']}: " not in listed] == []
    assert {"pgd", "be-st", "robot", "tour"} <= {method["name"] for method in cli("methods", "--json").json["methods"]}


def test_the_shown_command_repeats_a_run(cli, tmp_path):
    run = faultlens.generate(limit=20, norm="l2", eps=1.5, seed=3, options={"steps": 5, "early_stop": True})
    faultlens.export(run, tmp_path / "suite")
    for one in (run, faultlens.evaluate(suite=tmp_path / "suite", fail_under=0.3), faultlens.select(run, count=2)):
        again = cli(*shlex.split(repeat_command(one.request, faultlens.methods()))[1:], "--json").json
        assert faultlens.open_run(again["run"]).request == one.request


def test_a_run_goes_by_the_end_of_its_id_too(cli):
    run = faultlens.generate(limit=10, method="fgsm")
    assert cli("runs", "show", run.id[-6:], "--json").json["run"] == run.id
    assert faultlens.open_run(cli("select", run.id[-6:], "--json").json["run"]).request.cases == run.id


@pytest.mark.slow
@pytest.mark.parametrize(
    "code",
    ["from faultlens.core.cli.main import main; main(['runs'])", "import faultlens.dashboard.page as p; p.pages()"],
)
def test_listing_runs_and_the_server_never_load_torch(code):
    assert (
        subprocess.run([sys.executable, "-c", f"import sys; {code}; sys.exit('torch' in sys.modules)"]).returncode == 0
    )


def test_help_loads_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "faultlens", "--help"]
    said = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = set(said.stderr.split())
    assert "argparse" in loaded and not loaded & {"numpy", "pandas", "torch", "plotly", "streamlit"}


@pytest.mark.slow
def test_a_new_process_knows_the_methods_titles_and_showing_a_run_needs_no_torch(cli):
    run = cli("generate", "--method", "fgsm", "--limit", 10, "--json").json["run"]
    for action, loads_torch in (("show", False), ("resume", True)):
        code = f"import sys, faultlens.core.cli.main as m; m.main(['runs', '{action}', '{run}']); print(*sys.modules)"
        said = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
        assert "FGSM broke" in said and ("torch" in said.split()) == loads_torch


def test_a_reader_that_has_gone_away_causes_no_traceback():
    with subprocess.Popen(
        [sys.executable, "-m", "faultlens", "runs"], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as run:
        run.stdout.close()
        assert (run.stderr.read(), run.wait()) == (b"", 0)


@pytest.mark.slow
def test_an_option_that_is_given_beats_the_preset_also_at_its_usual_value(cli):
    assert faultlens.generate(preset="robot", limit=5).request.options["method.steps"] == 10
    run = faultlens.generate(preset="robot", limit=5, options={"steps": 40})
    again = cli(*shlex.split(repeat_command(run.request, faultlens.methods()))[1:], "--json").json
    assert run.request.options["method.steps"] == 40 and faultlens.open_run(again["run"]).request == run.request


def test_printed_commands_work_when_pasted(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    workspace = tmp_path / "my work"

    def pasted(text):
        return cli(*shlex.split(re.search(r"faultlens ((?:report|runs resume|select) [^`\n<]*)", text)[1]))

    made = cli("generate", "--limit", 10, "--method", "fgsm", "--workspace", workspace)
    assert pasted(made.out).status == 0
    (source,) = faultlens.runs(workspace)
    picks = faultlens.select(source, model="lenet1", count=2)
    assert pasted(html.unescape(faultlens.report(picks, "picks.html").read_text().rpartition("<pre>")[2])).status == 0
    assert [run.request for run in faultlens.runs(workspace)[:2]] == [picks.request] * 2
    (source.folder / "summary.json").write_text("{")
    assert pasted(cli("runs", "show", source.id, "--workspace", workspace).err).status == 0
