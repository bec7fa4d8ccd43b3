from importlib.resources import files

import pytest
import torch

import faultlens
from faultlens.core.inputs.models import zoo


def size(name, shape):
    return sum(weight.numel() for weight in zoo.build(name, shape, 10).parameters())


def test_lenets_have_the_published_sizes():
    assert [size(name, (1, 28, 28)) for name in ("lenet1", "lenet4", "lenet5")] == [7_206, 69_362, 107_786]


def test_resnet20_has_the_published_size():
    assert size("resnet20", (3, 32, 32)) == 269_722


@pytest.mark.parametrize("name", zoo.ARCHITECTURES)
def test_every_architecture_trains_at_reduced_width_on_any_data(name):
    shape = (3, 32, 36) if len(name) % 2 else (1, 28, 28)
    run = faultlens.train(name, (torch.rand(20, *shape), torch.arange(20) % 4), options={"width": 0.06, "epochs": 1})
    assert faultlens.check(run, (torch.rand(3, *shape), torch.arange(3))).summary["classes"] == ["0", "1", "2", "3"]


@pytest.mark.parametrize("data", ["fashion-mini", "mnist-mini"])
@pytest.mark.parametrize("model", zoo.names_by_family()["mnist"])
def test_shipped_weights_are_as_accurate_as_recorded(model, data):
    clean = faultlens.check(model, data).summary["clean"]
    recorded = zoo.entries()[f"{model}@{'mnist' if data == 'mnist-mini' else 'fashion-mnist'}"]["clean"]
    assert clean["count"] / clean["total"] == pytest.approx(recorded["count"] / recorded["total"], abs=0.02)


def test_the_assets_stay_small():
    assert sum(path.stat().st_size for path in files("faultlens.assets").joinpath("data").parent.rglob("*")) < 25e6
