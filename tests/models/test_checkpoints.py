import argparse
import copy
import sys
import zipfile
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import clean_count, linear_problem, outside_data, save_model_file, small_problem, warned
from own_resnet import Net
from safetensors.torch import load_file, save_file

import faultlens
from faultlens.core.base.caveats import Code
from faultlens.core.base.model_names import constructor_arguments
from faultlens.core.inputs.models import zoo
from faultlens.core.inputs.models.checkpoint import read_weights
from faultlens.core.inputs.models.state_keys import load_into

OWN = f"{Path(sys.modules[Net.__module__].__file__)}:Net"
IMAGENET = {"mean": "0.485,0.456,0.406", "std": "0.229,0.224,0.225"}
STATE = zoo.weights("lenet5@fashion-mnist")


def prefixed(prefix):
    return {prefix + key: value for key, value in STATE.items()}


def clean_with(path, **flags):
    return faultlens.check("lenet5", weights=path, limit=50, **flags).summary["clean"]


class Payload:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return Path.touch, (self.marker,)


@pytest.mark.parametrize(
    "stored",
    [
        STATE,
        {"state_dict": STATE, "epoch": 3},
        {"model": STATE},
        *map(prefixed, ("module.", "_orig_mod.", "module._orig_mod.", "_orig_mod.module.", "model._orig_mod.")),
        {"state_dict": STATE, "best": np.float64(0.9), "curve": np.arange(3), "args": argparse.Namespace(rate=0.1)},
        None,
    ],
)
def test_weights_load_however_they_were_wrapped(stored, tmp_path):
    path = tmp_path / "weights.pt"
    save_file(STATE, path) if stored is None else torch.save(stored, path)
    assert clean_with(path) == faultlens.check(limit=50).summary["clean"]


def test_a_checkpoint_from_a_gpu_loads_without_one(tmp_path):
    torch.save(STATE, tmp_path / "cpu.pt")
    with zipfile.ZipFile(tmp_path / "cpu.pt") as source, zipfile.ZipFile(tmp_path / "gpu.pt", "w") as copy:
        for name in source.namelist():
            copy.writestr(name, source.read(name).replace(b"X\x03\x00\x00\x00cpu", b"X\x06\x00\x00\x00cuda:0"))
    assert b"cuda:0" in (tmp_path / "gpu.pt").read_bytes()
    assert clean_with(tmp_path / "gpu.pt", device="cpu")["count"] > 40


def test_keys_that_do_not_fit_are_refused_with_counts_and_examples(tmp_path):
    torch.save({key.replace("conv1", "stem"): value for key, value in STATE.items()}, tmp_path / "w.pt")
    with pytest.raises(faultlens.UserError, match=r"2 missing \(conv1.weight.*2 unexpected \(stem"):
        clean_with(tmp_path / "w.pt")


@pytest.mark.parametrize("content", [b"", b"hello", b"PK\x03\x04 cut short"])
def test_a_file_that_is_no_checkpoint_is_named(content, tmp_path):
    (tmp_path / "w.pt").write_bytes(content)
    with pytest.raises(faultlens.UserError, match=r"w\.pt is not a whole"):
        clean_with(tmp_path / "w.pt")


def test_code_in_a_file_runs_only_when_trusted_and_trust_is_not_inherited(tmp_path):
    marker, path = tmp_path / "ran", tmp_path / "w.pt"
    torch.save({"state_dict": STATE, "extra": Payload(marker)}, path)
    for flags in ({"weights": path}, {"model": path}):
        with pytest.raises(faultlens.UserError, match="--trust-code"):
            faultlens.check(**flags)
    assert not marker.exists()
    cases = faultlens.generate(weights=path, trust_code=True, limit=10)
    assert marker.exists()
    with pytest.raises(faultlens.UserError, match="--trust-code"):
        faultlens.harden(cases=cases)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", ["pickle.pt", "script.pt", "export.pt2"])
def test_a_saved_module_loads_when_trusted(form, tmp_path):
    network, x, y = small_problem()
    if form == "pickle.pt":
        torch.save(network, tmp_path / form)
    elif form == "script.pt":
        torch.jit.script(network).save(tmp_path / form)
    else:
        torch.export.save(
            torch.export.export(network, (x,), dynamic_shapes=({0: torch.export.Dim.AUTO},)), tmp_path / form
        )
    found = faultlens.generate(tmp_path / form, (x, y), trust_code=True).summary
    assert found["broken"] == faultlens.generate(network, (x, y)).summary["broken"]


def test_a_missing_extra_is_named_with_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(faultlens.UserError, match=r"pip install .faultlens\[timm\]"):
        faultlens.check("timm:resnet18", "photos")


@pytest.mark.slow
def test_a_torchvision_architecture_takes_fine_tuned_weights_and_brings_its_preprocessing(tmp_path):
    from torchvision.models import squeezenet1_1

    torch.save(squeezenet1_1(num_classes=3).state_dict(), tmp_path / "w.pt")
    summary = faultlens.check("torchvision:squeezenet1_1", "photos", weights=tmp_path / "w.pt").summary
    assert (len(summary["classes"]), summary["input"]["shape"]) == (3, [3, 224, 224])
    assert summary["preprocessing"]["mean"] == [0.485, 0.456, 0.406]


@pytest.mark.slow
def test_the_published_checkpoint_scores_its_published_accuracy_through_a_users_class():
    given = {"weights": outside_data("resnet20-cifar10/resnet20-12fca82f.th"), "trust_code": True}
    data = outside_data("cifar10-20k.npz")
    run = faultlens.check(OWN, data, **given, **IMAGENET)
    assert (run.summary["clean"]["count"], run.summary["warnings"]) == (9173, [])
    forgotten = faultlens.check(OWN, data, limit=200, **given)
    assert warned(forgotten, "normalisation looks forgotten: with --mean 0.4")


@pytest.mark.slow
def test_the_shipped_resnet_is_accurate():
    assert (
        faultlens.check("resnet20@cifar10", outside_data("cifar10-20k.npz"), limit=500).summary["clean"]["low"] > 0.84
    )


@pytest.mark.slow
def test_hardened_weights_load_strictly_into_the_users_class_and_the_run_remembers_its_preprocessing(tmp_path):
    torch.save(Net().state_dict(), tmp_path / "w.pt")
    data = torch.rand(10, 3, 32, 32), torch.arange(10)
    options = {"epochs": 1, "steps": 1}
    run = faultlens.harden(OWN, data, weights=tmp_path / "w.pt", trust_code=True, options=options, **IMAGENET)
    Net().load_state_dict(load_file(run.summary["weights"]), strict=True)
    assert faultlens.check(run, data, trust_code=True).summary["preprocessing"]["std"] == [0.229, 0.224, 0.225]


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_every_pickle_protocol_loads_safely(protocol, zipped, tmp_path):
    beside = {"torch": torch.__version__, "best": np.float64(0.9), "curve": np.arange(3), "folder": Path("runs")}
    beside |= {"args": argparse.Namespace(model="torch", tags=["torch"] * 300), "raw": b"\xff\x00"}
    how = {"pickle_protocol": protocol, "_use_new_zipfile_serialization": zipped}
    torch.save({"state_dict": OrderedDict(STATE), **beside}, tmp_path / "w.pt", **how)
    torch.testing.assert_close(read_weights(tmp_path / "w.pt").state, STATE, rtol=0, atol=0)
    torch.save({"state_dict": STATE, "extra": Payload(tmp_path / "ran")}, tmp_path / "w.pt", **how)
    with pytest.raises(faultlens.UserError, match="--trust-code"):
        read_weights(tmp_path / "w.pt")
    assert not (tmp_path / "ran").exists()


BLANK = {key: torch.zeros_like(value) for key, value in STATE.items()}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stored", "key"),
    [
        ({"model": BLANK, "model_ema": STATE}, "model_ema"),
        ({"model": BLANK, "best_loss_model": STATE}, "best_loss_model"),
        ({"state_dict": BLANK, "callbacks": {"EMA": {"ema_state_dict": STATE}}}, "callbacks.EMA"),
        ({"state_dict": BLANK, "ema": {"module": STATE, "updates": 3}}, "ema"),
        ({"state_dict": {f"model.{key}": value for key, value in BLANK.items()} | prefixed("ema.module.")}, "ema"),
    ],
)
def test_averaged_weights_are_named_and_can_be_chosen(stored, key, tmp_path):
    torch.save(stored, tmp_path / "w.pt")
    usual = faultlens.check("lenet5", weights=tmp_path / "w.pt", limit=50)
    assert usual.summary["clean"]["count"] == 5 and warned(usual, f"--weights-key {key}")
    assert clean_with(tmp_path / "w.pt", weights_key=key) == faultlens.check(limit=50).summary["clean"]
    with pytest.raises(faultlens.UserError, match="no weights under 'best'"):
        clean_with(tmp_path / "w.pt", weights_key="best")


@pytest.mark.slow
@pytest.mark.parametrize(
    "stored",
    [
        {"state_dict": prefixed("model.") | {"criterion.weight": torch.ones(10)}, "optimizer_states": [STATE]},
        STATE | {"loss_fn.weight": torch.ones(10)},
        prefixed("module.") | {"n_averaged": torch.tensor(3)},
        {"my_net": STATE, "best": torch.tensor(0.9), "optimizer": {"state": {0: {"exp_avg": torch.ones(3)}}}},
    ],
)
def test_what_a_trainer_keeps_beside_the_network_is_left_out(stored, tmp_path):
    torch.save(stored, tmp_path / "w.pt")
    run = faultlens.check("lenet5", weights=tmp_path / "w.pt", limit=50)
    assert (run.summary["clean"], run.summary["warnings"]) == (faultlens.check(limit=50).summary["clean"], [])


@pytest.mark.parametrize(
    "stored", [{"student": STATE, "teacher": BLANK}, prefixed("backbone.") | {"head.weight": torch.ones(2, 10)}]
)
def test_weights_that_may_be_another_models_need_a_key(stored, tmp_path):
    torch.save(stored, tmp_path / "w.pt")
    with pytest.raises(faultlens.UserError, match="--weights-key"):
        clean_with(tmp_path / "w.pt")
    assert clean_with(tmp_path / "w.pt", weights_key=next(iter(stored)).partition(".")[0])["count"] > 40


@pytest.mark.slow
def test_arguments_reach_the_constructor_and_stay_with_a_hardened_model(tmp_path, cli):
    network, x, y = linear_problem(classes=4)
    flags = save_model_file(tmp_path, network)
    (tmp_path / "net.py").write_text((tmp_path / "net.py").read_text().replace("classes=4", "classes, wide=True"))
    np.savez(tmp_path / "d.npz", x=x.numpy(), y=y.numpy())
    with pytest.raises(faultlens.UserError, match=r"classes.*--model-arg"):
        faultlens.check(data=(x, y), **flags)
    words = ["--model", flags["model"], "--weights", flags["weights"], "--trust-code", "--data", tmp_path / "d.npz"]
    made = cli("harden", *words, "--model-arg", "classes=4", "--model-arg", "wide=false", "--set", "epochs=1", "--json")
    assert made.json["before"]["clean"]["count"] == 12
    assert len(faultlens.check(made.json["run"], trust_code=True).summary["classes"]) == 4
    assert clean_count(faultlens.check(data=(x, y), model_arg={"classes": 4}, **flags)) == (60, 60)
    with pytest.raises(faultlens.UserError, match="takes none"):
        faultlens.check(model_arg="width=2")


def test_an_arguments_value_is_a_literal_or_else_text():
    given = constructor_arguments(["a=3", "b=(1, 2)", "c=false", "d=resnet-18", "e='3'", "f=__import__('os')"])
    assert given == {"a": 3, "b": (1, 2), "c": False, "d": "resnet-18", "e": "3", "f": "__import__('os')"}


@pytest.mark.parametrize(
    ("around", "key"),
    [
        (lambda own, other: {"model": own, "ema": other}, "model"),
        (lambda own, other: {**own, "ema": other}, "."),
        (lambda own, other: own | {f"ema.{name}": value for name, value in other.items()}, "."),
        (lambda own, other: {"model": own, "best_model": own, "pixels": {"mean": torch.ones(3)}}, None),
    ],
)
def test_other_weights_for_the_same_network_stop_a_gate_until_one_set_is_named(around, key, tmp_path):
    network, _, _ = linear_problem()
    own = network.state_dict()
    torch.save(around(own, {name: -value for name, value in own.items()}), tmp_path / "w.pt")
    caveats = load_into(copy.deepcopy(network), read_weights(tmp_path / "w.pt"))
    assert [caveat.code for caveat in caveats] == ([Code.GUESSED_WEIGHTS] if key else [])
    assert all(f"`--weights-key {key}` for these" in caveat.text for caveat in caveats)
    loaded = linear_problem(seed=1)[0]
    assert load_into(loaded, read_weights(tmp_path / "w.pt", key=key)) == ()
    assert torch.equal(loaded[1].weight, network[1].weight)
