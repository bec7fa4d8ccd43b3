import inspect
import re
import subprocess
import sys
import typing

import pytest
from helpers import small_problem

import faultlens
from faultlens.core.base.request import SETTINGS
from faultlens.core.base.study_commands import STUDY_COMMANDS
from faultlens.core.cli import flags

NETWORK, X, Y = small_problem()
CALLS = [name for name in faultlens.__all__ if inspect.isfunction(getattr(faultlens, name))]
CALLS = [name for name in CALLS if name not in ("option", "register")]
ONLY_IN_PYTHON = {"progress", "on_progress"}
# Flags that the library spells otherwise or has no use for, and its names for what a command takes without a flag.
SPELT = {"set": "options", "config": None, "json": None, "no_browser": "browser", "host": None, "no_images": "images"}
BESIDE_FLAGS = {"study": {"name"}, "select": {"run"}, "compare": {"first", "second", "data"}}
BESIDE_FLAGS |= {"export": {"run"}, "report": {"run"}}


def parameters(name):
    return inspect.signature(getattr(faultlens, name)).parameters


@pytest.mark.parametrize("command", [*STUDY_COMMANDS, "study", "export", "report", None])
def test_a_call_takes_what_its_command_does(command):
    offered = set(flags.flags_of(command))
    wanted = {SPELT.get(flag, flag) for flag in offered} - {None} | BESIDE_FLAGS.get(command, set())
    assert set(parameters(command or "open_dashboard")) - ONLY_IN_PYTHON == wanted


@pytest.mark.parametrize("name", CALLS)
def test_every_argument_has_a_type_and_is_explained(name):
    function = getattr(faultlens, name)
    explained = re.findall(r"^    (\w+): \S", inspect.getdoc(function).partition("Returns:")[0], re.M)
    assert explained == list(parameters(name))
    assert set(typing.get_type_hints(function)) == {*parameters(name), "return"}


def test_the_choices_that_an_editor_offers_are_those_that_are_taken():
    for name, declared in SETTINGS.items():
        if declared.choices:
            offered, _ = typing.get_args(parameters("audit")[name].annotation)
            assert typing.get_args(offered) == declared.choices


def test_a_call_takes_values_as_text_and_prints_nothing(tmp_path, capsys):
    shares = []
    common = {"eps": "51/255", "norm": "LINF", "limit": "30", "bgr": 0}
    run = faultlens.generate(NETWORK, (X, Y), on_progress=lambda share, stage: shares.append(share), **common)
    assert isinstance(run, faultlens.Run) and run.request.eps == 0.2 and shares == sorted(shares) != []
    assert faultlens.check(NETWORK, (X, Y), **common).summary["clean"]["count"] == 30
    picks = faultlens.study("select", cases=run.id, options={"method": "random", "count": 2})
    assert faultlens.open_run(picks.id).cases().images([0, 1]).shape == (2, 1, 8, 8)
    assert faultlens.export(picks, tmp_path / "suite", images=False)["cases"] == 2
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(("call", "idle"), [("check", "ray"), ("generate", "fail_under"), ("compare", "seed")])
def test_an_argument_that_only_another_call_has_a_use_for_is_refused(call, idle):
    with pytest.raises(faultlens.UserError, match=f"Unknown argument '{idle}' of faultlens.{call}"):
        getattr(faultlens, call)(**{idle: 1})


@pytest.mark.parametrize(
    ("call", "given", "hint"),
    [
        ("evaluate", "epz", "Did you mean 'eps'?"),
        ("evaluate", "epsilon", "Did you mean 'eps'?"),
        ("generate", "metod", "Did you mean 'method'?"),
        ("audit", "work_space", "Did you mean 'workspace'?"),
        ("corrupt", "set", "Did you mean 'options'?"),
        ("generate", "steps", "An option is given as options={'steps': ...}."),
        ("export", "image", "Did you mean 'images'?"),
        ("open_dashboard", "prot", "Did you mean 'port'?"),
        ("runs", "zzz", "It takes: workspace."),
    ],
)
def test_a_misspelt_argument_names_the_nearest(call, given, hint):
    with pytest.raises(faultlens.UserError) as refusal:
        getattr(faultlens, call)(**{given: None})
    assert str(refusal.value) == f"Unknown argument {given!r} of faultlens.{call}. {hint}"
    assert isinstance(refusal.value, TypeError) and not faultlens.runs()


def test_a_script_gets_a_bar_if_it_asks(monkeypatch, capsys):
    monkeypatch.setattr("faultlens.core.service.progress_bars._LOG_EVERY", -1)
    faultlens.generate(NETWORK, (X, Y), method="fgsm", progress=True)
    assert re.search(r"\d+% ", capsys.readouterr().err)


def test_exporting_and_listing_need_neither_torch_nor_ipython():
    code = "import sys, faultlens; faultlens.runs(); faultlens.export; print(*sys.modules)"
    assert not {"torch", "IPython"} & set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
