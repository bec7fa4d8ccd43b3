import copy
import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import (
    Around,
    TinyTransformer,
    clean_count,
    exactly_robust,
    linear_problem,
    save_folder,
    small_problem,
    warned,
)
from safetensors.torch import load_file
from torch import nn
from torch.utils.data import TensorDataset

import faultlens
from faultlens.core.inputs.models import zoo


def broken(network, data, **flags):
    return faultlens.generate(network, data, eps=0.03, **flags).summary["broken"]


def lenet():
    network = zoo.build("lenet5", (1, 28, 28), 10)
    network.load_state_dict(zoo.weights("lenet5@fashion-mnist"))
    return network


@pytest.mark.parametrize(
    ("after", "kind"),
    [
        (lambda z: (z, "features"), "logits"),
        (lambda z: {"hidden": z * 0, "logits": z}, "logits"),
        (lambda z: SimpleNamespace(logits=z), "logits"),
        (lambda z: z * 1000, "logits"),
        (lambda z: F.softmax(z * 1000, 1), "softmax"),
        (lambda z: z.exp() / z.exp().sum(1, keepdim=True), "probabilities"),
        (lambda z: z.log_softmax(1), "log-probabilities"),
        (lambda z: z[:, 1] - z[:, 0], "logits"),
        (lambda z: 0.001 * (z[:, 1:] - z[:, :1]), "logits"),
        (lambda z: nn.Sigmoid()(500 * (z[:, 1:] - z[:, :1])).squeeze(), "sigmoid"),
    ],
)
def test_every_form_of_output_gives_the_exact_figure(after, kind):
    network, x, y = linear_problem(classes=2)
    model = Around(network, after=after)
    assert broken(model, (x, y), batch_size=59)["count"] == int((~exactly_robust(network, x, y, 0.03)).sum())
    run = faultlens.check(model, (x, y))
    assert (run.summary["output"], len(run.summary["classes"])) == (kind, 2)
    assert bool(run.summary["warnings"]) == (kind != "logits")


@pytest.mark.parametrize(
    ("undo", "flags"),
    [
        (lambda x: x * torch.tensor([0.2, 0.3, 0.4]).view(3, 1, 1) + 0.5, {"mean": 0.5, "std": (0.2, 0.3, 0.4)}),
        (lambda x: x / 255, {"std": "1/255"}),
        (lambda x: x.flip(1), {"bgr": True}),
        (lambda x: x.mul_(0.5).add_(0.5), {"mean": 0.5, "std": 0.5}),
    ],
)
def test_declared_preprocessing_keeps_the_meaning_of_the_budget(undo, flags):
    network, x, y = linear_problem(classes=2, shape=(3, 6, 6))
    assert broken(Around(network, undo), (x, y), **flags) == broken(network, (x, y))


@pytest.mark.parametrize(
    ("before", "flags", "words"),
    [
        (lambda x: x / 255, {}, "normalisation looks forgotten: with --std 1/255"),
        (lambda x: x, {"mean": 0.9, "std": 0.1}, "normalisation looks doubled"),
    ],
)
def test_a_wrong_normalisation_is_named_by_every_command(before, flags, words):
    for command in (faultlens.check, faultlens.generate):
        assert warned(command(Around(lenet(), before), limit=60, **flags), words)


@pytest.mark.slow
@pytest.mark.parametrize("share", [0.7, 0.9])
def test_a_pruned_model_is_not_called_wrongly_wired_although_another_normalisation_helps_it(share):
    pruned = lenet().requires_grad_(False)
    for name, weight in pruned.named_parameters():
        if name.endswith("weight"):
            weight[weight.abs() <= weight.abs().quantile(share)] = 0
    run = faultlens.check(pruned, limit=600)
    shifted = faultlens.check(pruned, limit=600, mean=0.286, std=0.353)
    assert shifted.summary["clean"]["count"] > run.summary["clean"]["count"] + 15
    assert "wiring" not in [caveat["code"] for caveat in run.summary["caveats"]]


def test_permuted_labels_are_named():
    run = faultlens.check(Around(lenet(), after=lambda z: z.roll(1, 1)), limit=200)
    assert warned(run, "labels look permuted: if label 0 is its class 1")
    assert faultlens.check(lenet(), limit=200).summary["warnings"] == []


@pytest.mark.slow
def test_a_model_in_train_mode_is_tested_in_eval_mode_and_left_as_it_was():
    network, x, y = small_problem()
    expected, state = broken(network, (x, y)), copy.deepcopy(network.state_dict())
    assert broken(network.train(), (x, y)) == expected
    run = faultlens.harden(network, (x, y), options={"epochs": 1})
    torch.testing.assert_close(network.state_dict(), state, atol=0, rtol=0)
    assert network.training and all(weight.requires_grad and weight.grad is None for weight in network.parameters())
    network.load_state_dict(load_file(run.summary["weights"]), strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_callers_gradient_mode_changes_nothing(mode):
    expected = broken(small_problem()[0], small_problem()[1:])
    with mode():
        network, x, y = small_problem()
        assert broken(network, (x, y)) == expected


@pytest.mark.parametrize(
    "before", [lambda x: (x * 255).round() / 255, lambda x: x.detach(), lambda x: (x * 255) // 1 / 255]
)
def test_hidden_gradients_are_named(before):
    network, x, y = small_problem()
    assert warned(faultlens.generate(Around(network, before), (x, y)), "no usable gradients")


@pytest.mark.slow
def test_a_random_model_is_named_and_scored_on_one_call():
    network, x, y = linear_problem(classes=2, count=400)
    noisy = Around(network, after=lambda z: z + 3 * torch.randn_like(z))
    run = faultlens.check(noisy, (x, y))
    chances = torch.special.ndtr(network(x).diff().abs() / (3 * 2**0.5)).detach()  # that an answer stays right
    assert warned(run, "random even in eval mode")
    assert abs(clean_count(run)[0] - chances.sum()) < 3 * (chances * (1 - chances)).sum().sqrt()


@pytest.mark.parametrize(
    ("after", "cause"),
    [
        (lambda z: z.argmax(1), "whole numbers"),
        (lambda z: "cat", "returns str"),
        (lambda z: z[:, :2], "labels up to 2"),
    ],
)
def test_an_output_that_cannot_be_used_is_refused(after, cause):
    network, x, y = small_problem()
    with pytest.raises(faultlens.UserError, match=cause):
        faultlens.check(Around(network, after=after), (x, y))


class InHalfPrecision(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, x):
        with torch.autocast("cpu", torch.bfloat16):
            return self.network(x)


@pytest.mark.slow
def test_a_model_under_autocast_is_measured_and_trains_on_its_current_weights():
    network, x, y = linear_problem()
    model = InHalfPrecision(network)
    run = faultlens.evaluate(model, (x, y), eps=0.02, preset="quick")
    assert run.summary["clean"]["count"] == int((model(x).argmax(1) == y).sum())
    assert abs(run.summary["robust"]["count"] - int(exactly_robust(network, x, y, 0.02).sum())) <= 2
    options = {"epochs": 20, "rate": 0.05, "steps": 1}
    ours, plain = (
        faultlens.harden(one, (x, (y + 1) % 3), eps=0, options=options).table("training")["loss"]
        for one in (model, network)
    )
    assert ours.tolist() == pytest.approx(plain.tolist(), rel=0.03) and ours.iloc[-1] < 0.8 * ours.iloc[0]


@pytest.mark.parametrize(
    "after",
    [lambda z: (z.repeat(1, 5).roll(1, 1), z), lambda z: [z.sum(), z.argmax(1), z, -z], lambda z: (z, z[:, :1])],
)
def test_of_several_outputs_the_class_scores_are_taken_and_named(after):
    network, x, y = linear_problem()
    run = faultlens.check(Around(network, after=after), (x, y))
    assert clean_count(run) == (60, 60) and len(run.summary["classes"]) == 3 and warned(run, "several outputs")


@pytest.mark.parametrize(
    "model",
    [
        lambda network: Around(network, lambda x: torch.from_numpy(np.sqrt(x.numpy() ** 2))),
        lambda network: Around(network, after=lambda z: z.numpy()),
        lambda network: Around(network, after=torch.inference_mode()(lambda z: z + 0)),
    ],
)
def test_a_model_with_a_step_outside_autograd_is_attacked_without_gradients(model):
    network, x, y = linear_problem(classes=2)
    run = faultlens.evaluate(model(network), (x, y), eps=0.03, preset="quick", options={"curve": False})
    assert run.summary["robust"]["count"] == int(exactly_robust(network, x, y, 0.03).sum())
    assert run.summary["masked_gradients"] and warned(run, "no usable gradients")


def test_a_dense_network_gets_flat_rows():
    network, x, y = linear_problem(classes=2)
    assert broken(network[1], (x, y))["count"] == int((~exactly_robust(network, x, y, 0.03)).sum())


@pytest.mark.slow
def test_grey_images_reach_a_colour_model_from_every_reader(tmp_path):
    network, x = TinyTransformer().eval(), linear_problem()[1]
    y = network(x.repeat(1, 3, 1, 1)).argmax(1)
    for data in ((x, y), TensorDataset(x, y), save_folder(tmp_path / "grey", x, y)):
        assert clean_count(faultlens.check(network, data)) == (60, 60)
    repeating = Around(small_problem((3, 8, 8))[0], lambda grey: grey.repeat(1, 3, 1, 1))
    assert faultlens.check(repeating, tmp_path / "grey").summary["input"]["shape"] == [1, 8, 8]


@pytest.mark.slow
@pytest.mark.parametrize("coin", [lambda: float(torch.rand(())), np.random.rand, random.random])
def test_a_rare_random_flip_is_named_for_every_seed_and_repeats_with_the_seed(coin):
    network, x, y = linear_problem()
    model = Around(network, lambda x: x.flip(3) if coin() < 0.1 else x)
    random.seed(0)
    np.random.seed(0)
    runs = [faultlens.check(model, (x, y), seed=seed) for seed in (0, 1, 2, 3, 4, 0)]
    assert all(warned(run, "random even in eval mode") for run in runs)
    assert runs[0].table("samples").equals(runs[-1].table("samples"))
    assert (random.random(), np.random.rand()) == (random.Random(0).random(), np.random.RandomState(0).rand())


def test_answers_that_depend_on_the_batch_are_named():
    network, x, y = linear_problem()
    model = nn.Sequential(network[0], nn.BatchNorm1d(64, track_running_stats=False), network[1])
    assert warned(faultlens.check(Around(network, lambda x: x - x.mean(0)), (x, y)), "depends on the others")
    assert warned(faultlens.check(model, (x[:40], y[:40])), "depends on the others")


def test_an_error_in_the_users_forward_is_theirs_to_mend():
    network, x, y = linear_problem()

    def fragile(images):
        return images.view(2, 1, 8, 8)

    with pytest.raises(faultlens.UserError, match=r"The model failed in .*, line"):
        faultlens.generate(Around(network, fragile), (x, y))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_scripted_module_whose_weights_can_be_trained_is_taken():
    network, x, y = linear_problem(count=8)
    assert clean_count(faultlens.check(torch.jit.script(network), (x, y))) == (8, 8)
