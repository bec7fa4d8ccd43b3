import json

import pytest
import torch
from bounded_networks import SHAPE, dense_network, exact_least_lead, network_of
from helpers import (
    Around,
    exactly_robust,
    linear_network,
    linear_problem,
    samples_of,
    save_folder,
    save_model_file,
    warned,
    wrap,
)
from torch import nn

import faultlens
from faultlens.core.engine.balls import budget_ball
from faultlens.core.engine.runtime.context import Context
from faultlens.core.evaluation import certifying
from faultlens.core.methods.proofs import prover

NETWORK, X, Y = linear_problem(count=24)
ROBUST = exactly_robust(NETWORK, X, Y, 0.03)


def proved(run):
    return (run.table("images")["status"] == "proved").tolist()


@pytest.fixture
def flags(tmp_path):
    model = save_model_file(tmp_path, NETWORK)
    data = save_folder(tmp_path / "images", X, Y)
    return ["--model", model["model"], "--weights", model["weights"], "--trust-code", "--data", data, "--eps", 0.03]


def test_every_image_of_a_linear_model_is_settled(tmp_path):
    labels = torch.cat([(Y[:2] + 1) % 3, Y[2:]])
    run = faultlens.certify(NETWORK, (X, labels), eps=0.03)
    expected = ["wrong"] * 2 + ["proved" if robust else "broken" for robust in ROBUST[2:]]
    assert run.table("images")["status"].tolist() == expected
    result = run.summary
    assert result["proved"] == result["robust"] and result["proved"]["count"] == ROBUST[2:].sum()
    assert (result["clean"]["count"], result["open"]) == (22, 0) and result["cases"] == len(run.cases()) > 0
    page = faultlens.report(run, tmp_path / "report.html").read_text()
    assert "are proved to stay correct" in page and "What each step settled" in page


def test_preprocessing_and_a_last_softmax_are_part_of_the_proof():
    network, x, _ = linear_problem(shape=(3, 4, 4), count=24)
    mean, std = torch.tensor([0.1, 0.0, -0.1]).view(3, 1, 1), torch.tensor([0.5, 1.0, 2.0]).view(3, 1, 1)
    weight = network[1].weight.detach().view(3, 3, 4, 4) / std
    whole = linear_network(weight.flip(1), network[1].bias.detach() - (weight * mean).sum((1, 2, 3)))
    y = whole(x).argmax(1)
    steps = {"mean": mean.flatten().tolist(), "std": std.flatten().tolist(), "bgr": True}
    run = faultlens.certify(Around(network, after=nn.Softmax(1)), (x, y), eps=0.1, **steps)
    assert proved(run) == exactly_robust(whole, x, y, 0.1).tolist() and 0 < sum(proved(run)) < 24


def test_one_sigmoid_stands_for_two_classes():
    weight, bias = NETWORK[1].weight.detach()[:1], NETWORK[1].bias.detach()[:1]
    both = linear_network(torch.cat([0 * weight, weight]), torch.cat([0 * bias, bias]))
    y = both(X).argmax(1)
    run = faultlens.certify(Around(linear_network(weight, bias), after=torch.sigmoid), (X, y), eps=0.03)
    assert proved(run) == exactly_robust(both, X, y, 0.03).tolist()


def test_the_gate_counts_proofs(cli, flags):
    share = float(ROBUST.float().mean())
    assert cli("certify", *flags, "--fail-under", share - 0.01).status == 0
    late = cli("certify", *flags, "--fail-under", 0.1, "--seconds", 1e-6, "--json")
    result = json.loads(late.out)
    assert late.status == 1 and result["gate"]["measure"] == "proved" and result["out_of_time"]
    assert (result["proved"]["count"], result["open"], result["robust"]["count"]) == (0, 24, 24)
    assert any("may be far too high" in warning for warning in result["warnings"])


def test_a_proof_of_a_broken_image_is_our_fault(cli, flags, monkeypatch):
    honest = prover.interval_leads
    monkeypatch.setattr(prover, "interval_leads", lambda *given: honest(*given) + 100)
    done = cli("certify", *flags)
    assert done.status == 3 and "both proved and broken" in done.err and not done.out


def test_a_refusal_leaves_no_run():
    for before, named in ((nn.Tanh(), "tanh"), (lambda x: x + 0.1 * torch.rand_like(x), "it is random")):
        with pytest.raises(faultlens.UserError, match=named):
            faultlens.certify(Around(NETWORK, before), (X, Y))
    assert faultlens.runs() == []


def test_a_network_that_is_too_large_is_told_so_first(monkeypatch):
    monkeypatch.setattr(prover, "_MAX_PRODUCTS", 0)
    stages = []
    run = faultlens.certify(NETWORK, (X, Y), eps=0.03, on_progress=lambda share, stage: stages.append(stage))
    assert "too large" in stages[0] and warned(run, "too large")
    assert run.table("steps")["step"].tolist() == ["quick attacks", "intervals"]


def test_what_branching_finds_becomes_a_case(monkeypatch):
    monkeypatch.setattr(certifying.Certification, "_attack", lambda self, preset, among, *_: among)
    network = dense_network((4, 7, 7, 3), 0)
    x = torch.randint(256, (6, 1, 2, 2), generator=torch.Generator().manual_seed(0)) / 255
    y = network(x).argmax(1)
    run = faultlens.certify(network, (x, y), eps=0.25, options={"curve": False})
    cases = run.cases().table
    assert len(cases) and set(cases["method"]) == {"branching"}
    assert proved(run) == [exact_least_lead(network, *pair, 0.25) > 0 for pair in zip(x, y.tolist(), strict=True)]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_an_onnx_file_is_proved_as_its_module_is(tmp_path):
    pytest.importorskip("onnx2pytorch")
    network = nn.Sequential(nn.Conv2d(1, 2, 1), network_of(["residual", "batch norm", "relu", "max pool"], 0)).eval()
    x = torch.randint(256, (6, 1, *SHAPE[1:]), generator=torch.Generator().manual_seed(0)) / 255
    y = network(x).argmax(1)
    torch.onnx.export(nn.Sequential(network, nn.Softmax(1)).eval(), (x[:1],), tmp_path / "m.onnx", dynamo=False)
    expected = prover.prove(wrap(network, x.shape[1:], 3), samples_of(x, y), budget_ball("l2", 0.02), Context())
    assert all(proved(faultlens.certify(tmp_path / "m.onnx", (x, y), norm="l2", eps=0.02))) and expected.all()
    torch.onnx.export(nn.Sequential(nn.ReLU6(), network).eval(), (x[:1],), tmp_path / "m.onnx", dynamo=False)
    with pytest.raises(faultlens.UserError, match="it uses Clip"):
        faultlens.certify(tmp_path / "m.onnx", (x, y))
