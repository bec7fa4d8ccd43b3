"""A gate passes only on what it measured."""

import json

import pytest
import torch
from helpers import Around, linear_problem, save_folder, save_listed, save_model_file, warned

import faultlens
from faultlens.core.inputs.models import zoo

pytestmark = pytest.mark.usefixtures("short_searches")

NETWORK, X, Y = linear_problem(count=100)
QUICK = {"preset": "quick", "options": {"curve": False, "compare": 0}}
WORDS = ("--preset", "quick", "--set", "curve=false", "--set", "compare=0", "--limit", 10)


def gate(data=(X, Y), model=NETWORK, options=None, **flags):
    flags = {"eps": 0.001, "fail_under": 0.3, **flags}
    run = faultlens.evaluate(model, data, preset="quick", options=QUICK["options"] | (options or {}), **flags)
    return run.summary["gate"]["passed"], " ".join(run.summary["gate"]["doubts"])


@pytest.fixture
def suite(tmp_path):
    """An export on which the hardened twin passes a gate of 0.3."""
    faultlens.export(faultlens.generate(limit=60, method="fgsm"), tmp_path / "suite")
    return tmp_path / "suite"


def replay(cli, suite, *words):
    return cli("evaluate", "--model", "lenet5-pgd", "--suite", suite, "--fail-under", 0.3, *words)


def test_a_models_own_answers_are_no_labels(tmp_path):
    assert gate() == (True, "")
    for data in (X, save_folder(tmp_path / "data", X, Y) / "0"):
        with pytest.raises(faultlens.UserError, match="no labels"):
            gate(data)


def test_a_labels_tsv_gates_on_its_labels(tmp_path):
    save_listed(
        tmp_path / "data", X, (Y + (torch.arange(100) % 3)) % 3, "labels.tsv", "", "file\tlabel", "{file}\t{label}"
    )
    assert gate(tmp_path / "data", fail_under=0.9) == (False, "")


@pytest.mark.parametrize(
    "words",
    [
        ("evaluate", "--fail-under", ""),
        ("evaluate", "--fail-under", " "),
        ("evaluate", "--fail-under", "None"),
        ("evaluate", "--set", "fail-under="),
        ("evaluate", "--set", "fail_under=none"),
        ("evaluate", "--suite", "", "--fail-under", "0.5"),
        ("harden", "--target", ""),
        ("harden", "--set", "target="),
    ],
)
def test_an_unset_variable_does_not_switch_the_gate_off(words, cli):
    assert cli(*words).status == 2 and faultlens.runs() == []


@pytest.mark.parametrize(("lost", "passes"), [(2, True), (3, False), (98, False)])
def test_a_small_share_of_the_images_may_be_unreadable(lost, passes, tmp_path):
    table = save_listed(tmp_path / "data", X, Y)
    for number, path in enumerate(sorted(table.parent.glob("*.png"))[:lost]):
        path.write_bytes(b"") if number % 2 else path.unlink()
    passed, doubts = gate(table)
    assert passed == passes and (f"{lost} of the 100 images were skipped" in doubts) != passes
    assert gate(table, options={"max_skipped": 0.99})[0]
    if lost < 10:
        hardened = faultlens.harden(NETWORK, table, eps=0.001, target=0.1, options={"epochs": 1})
        assert hardened.summary["gate"]["passed"] == passes


def test_training_images_do_not_water_down_the_share(tmp_path):
    save_folder(tmp_path / "data/train", X[:90], Y[:90])
    next(save_folder(tmp_path / "data/test", X[90:], Y[90:]).rglob("*.png")).write_bytes(b"")
    assert "1 of the 10 images" in gate(tmp_path / "data")[1] and gate(tmp_path / "data", split="train")[0]


def test_a_suite_is_replayed_whole_or_passes_no_gate(suite, cli):
    assert replay(cli, suite).status == 0
    assert replay(cli, suite, "--split", "train").status == 2
    part = replay(cli, suite, "--limit", 20)
    assert part.status == 1 and "Only 20 of the suite's" in part.out
    whole = (suite / "cases.csv").read_text()
    rows = whole.splitlines()
    for cut, cause in (
        ("\n".join(rows[:20]), "lists 19 cases"),
        ("\n".join([*rows[:-1], ",".join(rows[-1].split(",")[:3])]), "cut short"),
    ):
        (suite / "cases.csv").write_text(cut)
        done = replay(cli, suite)
        assert done.status == 2 and cause in done.err
    (suite / "cases.csv").write_text("\n".join(rows[:20]))
    (suite / "suite.json").unlink()
    assert replay(cli, suite).status == 2


@pytest.mark.parametrize(
    "changed", [{"classes": []}, {"classes": None}, {"classes": [0, 1]}, {"cases": "many"}, {"data": 3}]
)
def test_a_suite_whose_record_is_wrong_is_refused(changed, suite, cli):
    (suite / "suite.json").write_text(json.dumps(json.loads((suite / "suite.json").read_text()) | changed))
    done = replay(cli, suite)
    assert done.status == 2 and "suite.json" in done.err


def test_a_suite_follows_class_names_into_another_order(suite):
    network = zoo.build("lenet5", (1, 28, 28), 10)
    network.load_state_dict(zoo.weights("lenet5-pgd@fashion-mnist"))
    names = json.loads((suite / "suite.json").read_text())["classes"]
    turned = faultlens.evaluate(Around(network, after=lambda z: z.flip(1)), suite=suite, classes=names[::-1])
    assert turned.summary["replayed"] == faultlens.evaluate(network, suite=suite).summary["replayed"]


@pytest.mark.slow
def test_a_wrongly_wired_model_passes_no_gate(suite, cli):
    wrong = ("--mean", 0.9, "--std", 0.1, "--fail-under", 0.01)
    for done in (
        replay(cli, suite, *wrong),
        cli("evaluate", "--model", "lenet5-pgd", *WORDS, "--limit", 60, "--eps", 0.001, *wrong),
    ):
        assert done.status == 1 and "--mean" in done.out and "--accept wiring" in done.out


@pytest.mark.parametrize("flags", [{"norm": "l2", "eps": 1e30}, {"options": {"reach": 1e30}}])
def test_a_size_that_would_overflow_is_refused(flags):
    with pytest.raises(faultlens.UserError, match="most"):
        faultlens.generate(NETWORK, (X, Y), **flags)


@pytest.mark.parametrize("preset", ["quick", "exhaustive"])
def test_the_largest_budget_breaks_every_image(preset):
    run = faultlens.evaluate(NETWORK, (X, Y), norm="l2", eps=10_000, preset=preset, options=QUICK["options"])
    assert (run.summary["robust"]["count"], run.summary["untested"]) == (0, 0)


@pytest.mark.slow
def test_a_search_that_met_nan_passes_no_gate():
    def nan_slope_at_one_pixel(x):
        return x + torch.nn.functional.pad((0 * x[:, :, :1, :1]).sqrt(), (0, 7, 0, 7))

    passed, doubts = gate(model=Around(NETWORK, nan_slope_at_one_pixel))
    assert not passed and "NaN" in doubts and "no usable gradients" not in doubts


@pytest.mark.parametrize("command", ["generate", "evaluate"])
def test_a_search_that_never_ran_gives_no_rate(command, cli):
    done = cli(command, "--limit", 20, "--seconds", 1e-6, *(("--fail-under", 0) if command == "evaluate" else ()))
    run = faultlens.runs()[0]
    assert done.out.startswith("No image was tested") and "broke 0" not in done.out
    assert done.status == (command == "evaluate") and run.summary["broken"]["total"] == 0 and warned(run, "partial")


def test_a_model_that_ends_the_program_passes_no_gate(tmp_path, cli):
    flags = save_model_file(tmp_path, linear_problem(shape=(1, 28, 28))[0], "raise SystemExit(0)")
    done = cli("evaluate", "--model", flags["model"], "--trust-code", "--fail-under", 0.5)
    assert done.status == 2 and "net.py, line 7, ended the program" in done.err
