"""torchvision's own builders are the reference. They get random weights in place of a download."""

import json
import re

import pytest
import torch
from helpers import warned
from torchvision import models

import faultlens
from faultlens.core.inputs.models.checkpoint import Weights
from faultlens.core.inputs.models.hubs.from_torchvision import from_torchvision

pytestmark = pytest.mark.filterwarnings("ignore")


def as_published(name, state):
    """Return the keys as torchvision's own files spell them."""
    if name.startswith("densenet"):
        return {re.sub(r"(denselayer\d+\.(?:norm|conv))([12])", r"\1.\2", key): value for key, value in state.items()}
    return {
        key.replace("mlp.0", "mlp.linear_1").replace("mlp.3", "mlp.linear_2"): value for key, value in state.items()
    }


def settled(network, x):
    """Give batch norm the statistics of `x`, so that a random network's answers depend on its input."""
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.train().momentum = 1.0
    with torch.no_grad():
        network(x)
    return network.eval()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["inception_v3", "googlenet", "mnasnet0_5", "densenet121", "vit_b_32"])
def test_with_weights_the_network_is_the_one_that_the_pretrained_builder_makes(name, monkeypatch):
    x = torch.randn(2, 3, *[224 if "vit" in name else 80] * 2)
    random = models.get_model(name, **({"init_weights": False} if name in ("inception_v3", "googlenet") else {}))
    if "vit" in name:
        torch.nn.init.normal_(random.heads.head.weight)
    state = settled(random.eval(), x).state_dict()
    monkeypatch.setattr(models.WeightsEnum, "get_state_dict", lambda *_, **__: state)
    theirs = models.get_model(name, weights="DEFAULT").eval()
    for saved in (as_published(name, state), dict(theirs.state_dict())):
        ours = from_torchvision(name, Weights(saved), ()).build((), 0).eval()
        with torch.no_grad():
            assert torch.equal(ours(x), theirs(x)) and not torch.equal(*theirs(x))


@pytest.mark.parametrize(("name", "side"), [("vit_h_14", 518), ("vit_h_14", 224), ("vit_b_16", 384), ("vit_b_16", 64)])
def test_a_vit_is_built_and_fed_at_its_checkpoints_size(name, side):
    with torch.device("meta"):
        plan = from_torchvision(name, Weights(models.get_model(name, image_size=side).state_dict()), ())
    assert plan.build((), 0).image_size == side == int(plan.preprocessing.crop)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "flags"), [("googlenet", {}), ("googlenet", {"model_arg": "transform_input=False"}), ("mnasnet0_5", {})]
)
def test_a_hardened_run_reloads_as_the_network_that_it_measured(name, flags, tmp_path):
    data = torch.rand(10, 3, 64, 64), torch.arange(10) % 2
    network = models.get_model(
        name, num_classes=2, **({"aux_logits": False, "init_weights": False} if name == "googlenet" else {})
    )
    torch.save(settled(network, data[0]).state_dict(), tmp_path / "w.pt")
    options = {"epochs": 1, "corrupted_images": 1, "rate": 0}
    run = faultlens.harden(
        f"torchvision:{name}", data, weights=tmp_path / "w.pt", resize="64", method="augment", options=options, **flags
    )
    assert warned(run, "transform_input") == (name == "googlenet" and not flags)
    again = faultlens.check(run, data)
    assert again.env["model"]["arguments"] == run.env["model"]["arguments"] and not warned(again, "transform_input")
    if name == "googlenet":  # as the first release stored it, which built it without rescaling
        record = json.loads((run.folder / "model.json").read_text())
        assert record.pop("arguments") == [f"transform_input={not flags}"]
        (run.folder / "model.json").write_text(json.dumps(record))
        assert faultlens.check(run, data).env["model"]["arguments"] == ["transform_input=False"]
