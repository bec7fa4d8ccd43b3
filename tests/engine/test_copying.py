"""A copy computes with its own weights, however the original's code reaches its layers."""

import copy
import functools
import sys
import types
import weakref

import pytest
import torch
from helpers import clean_count, linear_problem
from torch import nn

import faultlens
from faultlens.core.engine.classifier import clone

_, X, Y = linear_problem(count=12)
SHARED = None


def network():
    return nn.Sequential(nn.BatchNorm2d(1), *linear_problem()[0])


def layers_of(model, x):
    return model[2](model[1](model[0](x)))


def with_forward(make):
    def build():
        model = network()
        model.forward = make(model)
        return model

    return build


def with_hook():
    model = network()
    head = model[2]
    head.register_forward_hook(lambda _, given, out: out + given[0] @ head.weight.T)
    return model


def with_features_in_a_dict():
    model = network()
    model.features = features = {}
    model[2].register_forward_hook(lambda _, given, out: features.update(last=out))
    model.register_forward_hook(lambda own, given, out: own.features.pop("last"))
    return model


class NamingAGlobal(nn.Sequential):
    def forward(self, x):
        return super().forward(x) + layers_of(SHARED, x)


def with_a_global():
    global SHARED
    SHARED = NamingAGlobal(*network())
    return SHARED


WAYS = {
    "autocast": with_forward(lambda model: torch.autocast("cpu", enabled=False)(model.forward)),
    "compile": with_forward(lambda model: torch.compile(model.forward, backend="eager")),
    "closure": with_forward(lambda model: lambda x: layers_of(model, x)),
    "default": with_forward(lambda model: lambda x, own=model: layers_of(own, x)),
    "partial": with_forward(lambda model: functools.partial(lambda x, wrapped=model.forward: wrapped(x))),
    "method": with_forward(lambda model: types.MethodType(lambda _, x: layers_of(model, x), model)),
    "weak": with_forward(lambda model: lambda x, own=weakref.ref(model): layers_of(own(), x)),  # noqa: B008
    "tensor method": with_forward(lambda model: lambda x, times=model[2].weight.matmul: times(x.flatten(1).T).T),
    "hook": with_hook,
    "dict": with_features_in_a_dict,
    "global": with_a_global,
}


@pytest.mark.parametrize("way", WAYS)
def test_a_copy_of_a_copy_follows_its_own_weights_and_leaves_the_original_alone(way):
    other = {key: -value for key, value in network().state_dict().items() if key.startswith("2.")}
    reference = WAYS[way]().eval()
    reference.load_state_dict(other, strict=False)
    with torch.compiler.set_stance("force_eager"):
        expected = reference(X)
    original = WAYS[way]()
    before = copy.deepcopy(original.state_dict())
    first = clone(original)
    second = clone(first).eval()
    second.load_state_dict(other, strict=False)
    assert torch.equal(second(X), expected)
    for untouched in (original, first):
        torch.testing.assert_close(untouched.state_dict(), before, rtol=0, atol=0)
        assert all(layer.training for layer in untouched.modules())


def test_given_weights_reach_a_wrapped_forward(tmp_path):
    model = WAYS["autocast"]()
    state = model.state_dict()
    torch.save(state | {key: -state[key] for key in ("2.weight", "2.bias")}, tmp_path / "negated.pt")
    assert clean_count(faultlens.check(model, (X, Y))) == (12, 12)
    assert clean_count(faultlens.check(model, (X, Y), weights=tmp_path / "negated.pt")) == (0, 12)


@pytest.mark.parametrize(
    "use",
    [layers_of, lambda model, x: model[2](x.flatten(1)), lambda model, x: x.flatten(1) @ model[2].weight.detach().T],
)
def test_a_model_that_cannot_be_parted_from_its_original_is_refused_before_it_changes(use):
    model = network()
    holder = types.ModuleType("holder")
    holder.model = model
    model.forward = lambda x: use(holder.model, x)
    with pytest.raises(faultlens.UserError, match="the copy would still use the original's"):
        faultlens.check(model, (X, Y))
    assert model[0].num_batches_tracked == 0 and model.training


def test_a_file_whose_model_lives_in_another_module_is_measured_but_not_trained(tmp_path, monkeypatch):
    holder = types.ModuleType("holder")
    holder.layers = linear_problem()[0]
    monkeypatch.setitem(sys.modules, "holder", holder)
    (tmp_path / "net.py").write_text(
        "import holder\nfrom torch import nn\nmodel = nn.Sequential(holder.layers)\n"
        "model.forward = lambda x: holder.layers(x)\n"
    )
    flags = {"model": f"{tmp_path}/net.py:model", "data": (X, Y), "trust_code": True}
    assert clean_count(faultlens.check(**flags)) == (12, 12)
    with pytest.raises(faultlens.UserError, match="the copy would still use"):
        faultlens.harden(**flags, options={"epochs": 1})


def test_a_layer_that_is_its_own_copy_is_refused():
    model = network()
    model[0].__deepcopy__ = lambda _: model[0]
    with pytest.raises(faultlens.UserError, match="share a BatchNorm2d with the original"):
        faultlens.check(model, (X, Y))
    assert model[0].training
