from pathlib import Path
from xml.etree import ElementTree

import pytest
from helpers import linear_problem

import faultlens
from faultlens.core.service import running

NETWORK, X, Y = linear_problem(count=8)


@pytest.fixture
def earlier(tmp_path, monkeypatch):
    """A run that went well, and its green report."""
    monkeypatch.chdir(tmp_path)
    run = faultlens.check(NETWORK, (X, Y))
    assert errors_in(faultlens.report("last", "gate.xml")) == []
    return run


def errors_in(junit):
    return [error.get("message") for error in ElementTree.parse(junit).iter("error")]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("audit --weights gone.pt", "There is no weights file gone.pt"),
        ("audit --data gone.npz", "There is no file or folder gone.npz"),
        ("audit --require clean>0.9", "takes >= or <="),
        ("audit --limt 5", "Unrecognized arguments"),
        ("--seed 1 audit", "invalid choice"),
        ("audti", "Unknown command"),
        ("evaluate --config gone.toml", "no config file"),
        ("study", "required"),
    ],
)
def test_after_a_refusal_the_report_of_last_gives_its_cause_in_place_of_the_green_one(cli, earlier, command, cause):
    assert cli(*command.split()).status == 2
    result = cli("report", "last", "--to", "gate.xml")
    assert result.status == 2 and earlier.id in result.err
    (error,) = errors_in("gate.xml")
    assert cause in error


def test_no_other_use_of_last_means_the_earlier_run_until_there_is_a_new_one(cli, earlier):
    Path("baseline.json").write_text("accepted")
    cli("audit", "--model", "<b>.onnx")
    for command in (
        "runs show last", "runs delete last", "select last", "compare last last", "audit --baseline last",
        "check --model last", "export last --to suite", "report last --to baseline.json", "report last --to a.md",
        "report last --to a.html",
    ):  # fmt: skip
        result = cli(*command.split())
        assert result.status == 2 and result.err.count("names no run") == 1 and "<b>.onnx" in result.err
    assert Path("baseline.json").read_text() == "accepted"
    for report in (Path("a.md").read_text(), Path("a.html").read_text()):
        assert "There is no result" in report and " <b>" not in report
    assert cli("report", earlier.id, "--to", "gate.xml").status == 0
    newer = faultlens.check(NETWORK, (X, Y))
    assert cli("runs", "show", "last", "--json").json["run"] == newer.id


@pytest.mark.parametrize("slip", ["limt = 5", "eps = 8/255", 'require = [\n"clean>=0.9"'])
def test_a_broken_config_still_says_which_workspace_and_report_are_meant(cli, earlier, home, monkeypatch, slip):
    monkeypatch.setenv("FAULTLENS_HOME", str(home.with_name("other")))
    Path("team.toml").write_text(f'{slip}\nworkspace = "{home.name}"\n[report]\nto = "gate.xml"\n')
    assert cli("audit", "--config", "team.toml").status == 2
    assert cli("report", "last", "--config", "team.toml").status == 2 and errors_in("gate.xml")
    with pytest.raises(faultlens.UserError, match=r"team\.toml"):
        faultlens.open_run("last", home)


def test_a_command_that_computes_nothing_leaves_last_alone(cli, earlier):
    for command in ("runs show ffffff", "reprot last", "report ffffff --to gate.xml", "export last"):
        assert cli(*command.split()).status == 2
    assert faultlens.open_run("last").id == earlier.id and errors_in("gate.xml") == []


def test_while_a_command_loads_last_names_no_run_so_a_kill_leaves_it_so(cli, earlier, monkeypatch):
    def interrupted(*_):
        with pytest.raises(faultlens.UserError, match="was interrupted, or is still loading"):
            faultlens.open_run("last")
        raise KeyboardInterrupt

    monkeypatch.setattr(running, "execute", interrupted)
    assert cli("check").status == 130
    assert cli("report", "last", "--to", "gate.xml").status == 2


@pytest.mark.parametrize("slip", [{"weights": "gone.pt"}, {"requires": "clean>=0.9"}, {"model": 3}])
def test_a_refused_library_call_counts_too(earlier, slip):
    with pytest.raises(faultlens.UserError):
        faultlens.audit(**slip)
    with pytest.raises(faultlens.UserError, match="names no run"):
        faultlens.report("last", "gate.xml")
    assert errors_in("gate.xml")


def test_the_library_takes_last_wherever_it_takes_a_run(earlier):
    assert faultlens.open_run("last").id == earlier.id
    compared = faultlens.compare("last", "last").request
    assert (compared.baseline, compared.candidate) == (earlier.id, earlier.id)
