"""What is counted is the model's own output, for each image by itself."""

import copy

import pytest
import torch
import torch.nn.functional as F
from helpers import Around, exactly_robust, linear_problem, warned
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import faultlens
from faultlens.core.engine.decision import DecisionRule
from faultlens.core.engine.outputs import deciding_logits, logits_of

NETWORK, X, Y = linear_problem(classes=4, count=40)
OVERWRITTEN = torch.tensor([0, 1, 1, 1])


def predictions(model, x=X, y=Y, **flags):
    return faultlens.check(model, (x, y), **flags).table("images")["prediction"].tolist()


def said(output):
    rows = output.reshape(len(output), -1)
    return (rows[:, 0] > 0.5).long().tolist() if rows.shape[1] == 1 else rows.argmax(1).tolist()


def alone(model, x=X):
    return said(torch.cat([model(image[None]) for image in x]))


def unsure_means_last(z):
    p = z.softmax(1)
    p[p.amax(1) < 0.7, -1] = 1.0
    return p


@pytest.mark.parametrize(
    "after",
    [
        lambda z: (z + 20).sigmoid(),
        lambda z: (z + 6).half().sigmoid(),
        lambda z: (z * 1e-4).half().softmax(1),
        lambda z: (z * 1e-9).softmax(1),
        lambda z: (z - 12).sigmoid().clamp_min(1e-3),
        lambda z: z.softmax(1).mul_(OVERWRITTEN),
        lambda z: z[:, :, None].softmax(-1),
        lambda z: z.softmax(0),
        unsure_means_last,
    ],
)
def test_each_prediction_is_the_argmax_of_the_models_own_output(after):
    model = Around(NETWORK, after=after)
    assert predictions(model) == alone(model) != Y.tolist()


@pytest.mark.parametrize("after", [lambda z: z.softmax(1), lambda z: (z * 1e-9).sigmoid(), lambda z: z.sigmoid() * 0.8])
def test_one_output_is_held_against_its_own_threshold(after):
    network, x, y = linear_problem(classes=2)
    model = Around(network, after=lambda z: after(z[:, 1:] - z[:, :1]))
    assert predictions(model, x, y) == said(model(x)) != y.tolist()


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.integers(0, 1000),
    st.integers(-12, 3),
    st.sampled_from([0, -100, 8, 17]),
    st.sampled_from([torch.float16, torch.bfloat16, torch.float32, torch.float64]),
    st.sampled_from(["softmax", "sigmoid"]),
)
def test_logits_follow_the_output_at_any_scale_and_keep_the_gradient_of_the_scores(seed, power, shift, dtype, kind):
    z = (torch.randn(8, 5, generator=torch.Generator().manual_seed(seed)) * 10.0**power + shift).requires_grad_()

    def network(scores):
        return scores.to(dtype).softmax(1) if kind == "softmax" else scores.to(dtype).sigmoid()

    logits = deciding_logits(network, z, kind, None, DecisionRule())
    assert logits.argmax(1).tolist() == said(network(z))
    assert torch.equal(logits_of(network, z, kind), z.to(dtype).float())
    assert torch.autograd.grad(logits.sum(), z)[0].eq(1).all()


@pytest.mark.slow
def test_stored_cases_fail_by_the_models_own_output():
    model = Around(NETWORK, after=lambda z: (z + 15).sigmoid())
    for run in (
        faultlens.generate(model, (X, Y), eps=0.05),
        faultlens.corrupt(model, (X, Y), options={"corruptions": "contrast"}),
    ):
        cases = run.cases()
        own = said(model(torch.tensor(cases.images(range(len(cases)))) / 255))
        assert own == cases.table["prediction"].tolist() and (cases.table["label"] != own).all() and own


@pytest.mark.parametrize(
    "after",
    [lambda z: (1000 * z).softmax(1).clamp_min(1e-4), lambda z: ((1000 * z).softmax(1) + 1e-8).log(), torch.sigmoid_],
)
def test_a_floor_after_the_last_squash_hides_no_failure(after):
    network, x, y = linear_problem(classes=2)
    run = faultlens.generate(Around(network, after=after), (x, y), eps=0.03)
    assert run.summary["broken"]["count"] == int((~exactly_robust(network, x, y, 0.03)).sum())


@pytest.mark.parametrize(
    ("after", "passes"),
    [
        (torch.sigmoid, True),
        (lambda z: (z - 18).sigmoid(), True),
        (lambda z: (z + 15).sigmoid(), False),
        (lambda z: (z - 12).sigmoid().clamp_min(1e-3), False),
        (lambda z: F.one_hot(z.argmax(1), 4) + 0 * z, False),
        (lambda z: z + 1e-3 * torch.randn_like(z), False),
    ],
)
def test_outputs_that_can_mislead_an_attack_stop_only_the_gate_on_attacks(after, passes):
    options = {"curve": False, "compare": 0, "clever": 0}
    run = faultlens.evaluate(Around(NETWORK, after=after), (X[:8], Y[:8]), preset="quick", options=options)
    caveats = run.summary["caveats"]
    measures = [caveat["measures"] for caveat in caveats if caveat["code"] in ("saturated-outputs", "random-model")]
    assert measures == ([] if passes else [["robust"]])


def test_a_model_in_16_bits_answers_in_16_bits_and_trains_in_32():
    model = copy.deepcopy(NETWORK).requires_grad_(False)
    model[1].bias += 1000
    model.bfloat16()
    assert predictions(model) == said(model(X.bfloat16())) != said(copy.deepcopy(model).float()(X))
    run = faultlens.harden(copy.deepcopy(NETWORK).half(), (X, Y), eps=0.01, options={"epochs": 1, "steps": 1})
    assert run.table("training")["loss"].notna().all()
    with pytest.raises(faultlens.UserError, match="cast the images to 16"):
        faultlens.harden(Around(model, torch.Tensor.bfloat16), (X, Y))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "make",
    [
        lambda: Around(NETWORK, lambda x: x - x.mean(0) + 0.5 * x),
        lambda: Around(NETWORK, lambda x: x / x.max()),
        lambda: Around(NETWORK, lambda x: x / len(x)),
        lambda: Around(NETWORK, after=lambda z: (p := z.softmax(1)) * (1 - 0.2 * p.mean(0))),
        lambda: nn.Sequential(nn.BatchNorm2d(1, track_running_stats=False), NETWORK),
        lambda: torch.ao.quantization.quantize_dynamic(NETWORK),
    ],
)
def test_a_model_that_mixes_the_images_of_a_batch_sees_each_alone(make):
    model = make()
    x = X * torch.linspace(0.5, 1, len(X)).view(-1, 1, 1, 1)
    run = faultlens.check(model, (x, Y))
    assert run.table("images")["prediction"].tolist() == alone(model, x) and warned(run, "shown to it alone")


class Squeezing(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = NETWORK[1]

    def forward(self, x):
        return F.log_softmax(self.head(x.reshape(-1, 64, 1, 1).squeeze()), dim=1)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("form", [lambda model: model, torch.jit.script])
def test_a_bare_squeeze_takes_a_batch_of_one(form):
    run = faultlens.generate(form(Squeezing()), (X[:9], Y[:9]), eps=0.03, batch_size=1)
    plain = faultlens.generate(NETWORK, (X[:9], Y[:9]), eps=0.03)
    assert run.summary["broken"] == plain.summary["broken"] and not warned(run, "alone")


def test_a_model_with_a_bare_squeeze_can_be_proved():
    run = faultlens.certify(Squeezing(), (X, Y), eps=0.02, options={"curve": False})
    assert run.summary["proved"]["count"] == int(exactly_robust(NETWORK, X, Y, 0.02).sum())


@pytest.mark.parametrize(
    ("after", "is_a_guess"),
    [(lambda z: (z, z.softmax(1)), False), (lambda z: (z, z.repeat(1, 3)), False), (lambda z: (z, -z), True)],
)
def test_a_second_output_is_a_doubt_only_if_it_could_be_the_one_meant(after, is_a_guess):
    assert warned(faultlens.check(Around(NETWORK, after=after), (X, Y)), "gives other answers") == is_a_guess
