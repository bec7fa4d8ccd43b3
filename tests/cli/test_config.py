import json

import pytest
import torch
from helpers import linear_problem, save_folder, save_model_file

import faultlens
from faultlens.core.cli import flags


@pytest.fixture
def config(tmp_path, monkeypatch):
    """Write a config file in a project's folder, while we work from another."""
    for name in ("project", "elsewhere"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")

    def write(text, encoding="utf-8"):
        (tmp_path / "project" / "team.toml").write_bytes(text.encode(encoding))
        return "../project/team.toml"

    return write


def test_a_file_gives_the_run_that_its_flags_would_with_paths_from_its_own_folder(cli, config, tmp_path):
    network, x, y = linear_problem(count=12)
    save_model_file(tmp_path / "project", network)
    save_folder(tmp_path / "project" / "images", x, y)
    file = config(
        'model = "net.py:Net"\nweights = "net.pt"\ndata = "images"\nmean = [0]\neps = "8/255"\nlimit = 9\njson = true\n'
        'workspace = "kept"\nbgr = false\nmodel-arg = { classes = 3 }\n'
        '[generate]\nlimit = 6\nmethod = "pgd"\n[generate.set]\nmethod.steps = 2\nearly_stop = true\n'
        '[report]\nto = "out/report.html"\n'
    )
    made = json.loads(cli("generate", "--config", file, "--trust-code").out)
    run = faultlens.open_run(made["run"], tmp_path / "project" / "kept")
    by_hand = faultlens.generate(
        **save_model_file(tmp_path / "project", network), data=tmp_path / "project" / "images", mean=0, eps=8 / 255,
        limit=6, model_arg={"classes": 3}, options={"steps": 2, "early_stop": True},
    )  # fmt: skip
    assert run.request == by_hand.request
    assert cli("report", run.id, "--config", file).status == 0 and (tmp_path / "project/out/report.html").exists()


def test_the_command_line_wins_and_options_are_overruled_one_by_one(config):
    file = config('limit = 9\nseed = 4\npreset = "quick"\n[set]\ncurve = false\nclever = 1\nfail-under = 0.1\n')
    typed = ["--limit", "3", "--set", "clever=2", "--set", "preset=exhaustive", "--fail-under", "0.5"]
    for words in (["evaluate", "--config", file, *typed], ["--config", file, "evaluate", *typed]):
        arguments = flags.parse(words)
        assert flags.given(arguments) == {"limit": "3", "seed": "4", "fail_under": "0.5"}
        assert flags.options(arguments) == {"curve": "false", "clever": "2", "preset": "exhaustive"}


def test_names_stay_names_and_every_command_takes_a_file(config, capsys):
    file = config('model = "timm:a/b"\ndata = "mnist-mini"\nmethod = "fgsm"\n# café\r\n', "utf-16")
    for words in ([], ["check"]):
        assert flags.given(flags.parse([*words, "--config", file])) == {"model": "timm:a/b", "data": "mnist-mini"}
        assert "leaves them out: method" in capsys.readouterr().err
    assert all("config" in flags.flags_of(command) for command in flags.COMMANDS)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("limt = 3", "Did you mean 'limit'"),
        ("[evalute]\nlimit = 3", "Did you mean 'evaluate'"),
        ("[check]\nfail-under = 0.5", "key in [check]"),
        ("trust-code = true", "give --trust-code on the command line"),
        ("[evaluate]\ntrust_code = true", "give --trust-code on the command line"),
        ('bgr = "false"', "true or false"),
        ("limit = [1, 2]", "one text or number"),
        ("# nothing yet", "has no flags"),
        ("limit =\xa03", "no-break spaces"),
        ("limit = true", "one text or number"),
        ("batch-size = 1\nbatch_size = 2", "twice"),
        ("eps = 8/255", 'eps = "8/255"'),
        ('data = "C:\\Users"', "single quotes"),
        ('data = "images\\test"', "single quotes"),
        ('config = "other.toml"', "another config"),
        ("fail-under = 90", "give 0.9"),
        ('fail-under = ""', "must be a share"),
        ("target = 0.5", "nothing would be tested"),
        ("[set]\nstepz = 1", "stepz"),
    ],
)
def test_a_wrong_file_is_refused_before_any_work(cli, config, text, cause):
    result = cli("evaluate", "--config", config(text), "--json")
    assert result.status == 2 and cause in result.json["error"] and faultlens.runs() == []


def test_a_missing_file_or_target_is_named(cli):
    assert "no config file" in cli("runs", "--config", "").err
    assert "--to" in cli("report", "abc123").err


def test_class_names_may_be_typed_or_listed_but_a_mistyped_file_is_no_list(cli, config, tmp_path):
    network, x, y = linear_problem(count=12)
    save_model_file(tmp_path / "project", network)
    save_folder(tmp_path / "project" / "images", x, y)
    file = config('model = "net.py:Net"\nweights = "net.pt"\ndata = "images"\nclasses = ["sea lion", "ant", "bee"]\n')
    check = ("check", "--config", file, "--trust-code", "--json")
    assert cli(*check).json["classes"] == ["sea lion", "ant", "bee"]
    assert cli(*check, "--classes", "x, y,z").json["classes"] == ["x", "y", "z"]
    assert "There is no classes file" in cli(*check, "--classes", "names, new.txt").json["error"]


OWN_WEIGHTS = ["a.onnx", "f7ab37", "last", "saved.pt", "export.pt2", "scripted.ts", "./folder", "lenet5-pgd"]


@pytest.mark.parametrize("model", [*OWN_WEIGHTS, "timm:b", "torchvision:resnet18", "hf:a/b", "lenet5", "new.py:load"])
def test_a_model_with_its_own_weights_does_not_get_the_files(model, config, capsys):
    top = 'model = "timm:a"\nweights = "best.pt"\nweights-key = "ema"\nmodel-arg = { depth = 2 }\ncrop = 64\n'
    typed = flags.parse(["audit", "--config", config(top), "--model", model])
    assert flags.given(typed) == {"model": model, "crop": "64"}
    assert "left out: weights, weights-key, model-arg" in capsys.readouterr().err
    in_table = flags.parse(["audit", "--config", config(f'{top}[audit]\nmodel = "{model}"')])
    assert set(flags.given(in_table)) == {"model", "crop"}


@pytest.mark.parametrize("model", OWN_WEIGHTS)
def test_nor_does_it_if_the_file_names_no_model(model, config):
    typed = flags.parse(["audit", "--config", config('weights = "best.pt"'), "--model", model])
    assert flags.given(typed) == {"model": model}


@pytest.mark.parametrize(
    ("named", "model"),
    [
        ('model = "timm:a"', "timm:a"),
        ('model = "saved.pt"', "../project/saved.pt"),
        ("", "net.py:Net"),
        ("", "timm:a"),
        ("", "resnet20"),
    ],
)
def test_the_files_own_model_and_a_bare_architecture_get_its_weights(named, model, config, tmp_path):
    typed = flags.parse(["audit", "--config", config(f'{named}\nweights = "best.pt"'), "--model", model])
    assert typed.weights == str(tmp_path / "project" / "best.pt")


def test_a_saved_module_is_judged_on_its_own_weights(cli, config, tmp_path):
    network, x, y = linear_problem(count=12)
    save_model_file(tmp_path / "project", network)
    save_folder(tmp_path / "project" / "images", x, y)
    torch.save(network.state_dict(), tmp_path / "project" / "accepted.pt")
    for weight in network.parameters():
        weight.data.neg_()
    torch.save(network, "candidate.pt")
    file = config('model = "net.py:Net"\nweights = "accepted.pt"\ndata = "images"')
    found = cli("check", "--config", file, "--model", "candidate.pt", "--trust-code", "--json").json
    assert found["clean"]["count"] == int((network(x).argmax(1) == y).sum()) == 0


@pytest.mark.parametrize(
    "text",
    [
        'require = ["clean>=0.9"]\n[audit]\nrequire = ["fog>=0.5", "clean>=0.9"]',
        'require = "clean>=0.9"\n[audit.set]\nrequire = "fog>=0.5"',
        'set = { require = ["clean>=0.9"] }\n[audit]\nrequire = "fog>=0.5"',
        '[set]\nrequire = "clean>=0.9"\n[audit.set]\nrequire = "fog>=0.5"',
        '[audit]\nset = ["require=clean>=0.9", "require=fog>=0.5"]',
        '[set]\nrequire = ["clean>=0.9", "fog>=0.5"]',
    ],
)
def test_every_rule_of_a_file_holds_wherever_it_stands(config, text):
    arguments = flags.parse(["audit", "--config", config(text)])
    assert arguments.require == ["clean>=0.9", "fog>=0.5"] and flags.options(arguments) == {}


@pytest.mark.parametrize(
    ("command", "text", "in_force"),
    [
        ("evaluate", "fail-under = 0.9\n[evaluate]\nfail-under = 0.5", {"fail_under": "0.9"}),
        ("evaluate", 'fail-under = "1/2"\n[evaluate]\nfail-under = 0.9', {"fail_under": "0.9"}),
        ("certify", "fail-under = 0.9\n[certify.set]\nfail_under = 0", {"fail_under": "0.9"}),
        ("corrupt", "[set]\nfail-under = 0.9\nfail_under = 0.1", {"fail_under": "0.9"}),
        ("harden", "set = { target = 0.9 }\n[harden]\ntarget = 0.5", {"target": "0.9"}),
        ("audit", 'slice-by = "site"\n[audit]\nslice-by = "camera"', {"slice_by": ["site", "camera"]}),
        ("audit", 'baseline = "last"', {"baseline": "last"}),
    ],
)
def test_so_does_every_threshold_and_list(config, command, text, in_force):
    arguments = flags.parse([command, "--config", config(text)])
    assert flags.given(arguments) == in_force and flags.options(arguments) == {}


@pytest.mark.parametrize("text", ['require = "clean>=0.9"', '[audit.set]\nrequire = "clean>=0.9"'])
@pytest.mark.parametrize("typed", [["--require", "fog>=0.5"], ["--set", "require=fog>=0.5"]])
def test_typed_rules_replace_the_files_and_say_so(config, capsys, text, typed):
    arguments = flags.parse(["audit", "--config", config(text), *typed])
    assert "clean" not in str(arguments) and "fog>=0.5" in str(arguments)
    assert "--require takes the place" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "text", "cause"),
    [
        (["audit"], '[evaluate.set]\ncurve = false\nrequire = "clean>=0.9"', "would test nothing"),
        (["evaluate"], "[generate.set.method]\nfail-under = 0.9", "would test nothing"),
        (["audit", "--model", "a.onnx"], '[model-arg]\ndepth = 2\nrequire = "clean>=0.9"', "would test nothing"),
        (["evaluate"], 'fail-under = "none"\n[evaluate]\nfail-under = 0.5', "must be a number"),
        (["audit"], 'baseline = "a.json"\n[audit]\nbaseline = "b.json"', "two baselines"),
        (["audit"], 'require = ""', "not a rule"),
        (["audit"], "set = { require = [] }", "not a rule"),
        (["study", "audit"], '[audit]\nrequire = "clean>=0.9"', "Run `faultlens audit`"),
        (["audit", "--config", "rules.toml"], "limit = 5", "--config is given twice"),
    ],
)
def test_a_gate_that_would_be_lost_is_refused(cli, config, words, text, cause):
    result = cli(*words, "--config", config(text), "--json")
    assert result.status == 2 and cause in result.json["error"]
