import time
from contextlib import suppress
from functools import cache

import numpy as np
import pytest
import torch
from helpers import (
    exactly_robust,
    linear_network,
    linear_problem,
    outside_data,
    samples_of,
    small_problem,
    warned,
    wrap,
)
from torch import nn

import faultlens
from faultlens.core.engine.balls import L2Ball, LinfBall
from faultlens.core.engine.runtime import context
from faultlens.core.engine.runtime.context import Context
from faultlens.core.evaluation.racing import race
from faultlens.core.evaluation.worst_case import worst_case
from faultlens.core.reports.views.lookup import findings_of

BARE = {"curve": False, "compare": 0, "clever": 0}


def search(network, x, y, threat, on_standing=lambda count: None, **settings):
    model = wrap(network, x.shape[1:], network(x[:1]).shape[1])
    right = model.logits(x).argmax(1) == y
    return worst_case(model, samples_of(x, y), threat, Context(**settings), None, right, on_standing=on_standing)


@pytest.fixture
def short_rounds(monkeypatch):
    monkeypatch.setattr(race, "_MIN_IF_SMALL", 100)


@cache
def competition_network(name):
    """Return one of VNN-COMP's dense networks as plain torch layers."""
    onnx = pytest.importorskip("onnx")
    graph = onnx.load(outside_data(f"known-answers/{name}")).graph
    values = {one.name: torch.tensor(onnx.numpy_helper.to_array(one)) for one in graph.initializer}
    dense = [linear_network(*map(values.get, node.input[1:]))[1] for node in graph.node if node.op_type == "Gemm"]
    return nn.Sequential(nn.Flatten(), *[layer for one in dense for layer in (one, nn.ReLU())][:-1])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_what_a_competition_broke_is_broken_and_what_it_proved_is_not(seed):
    problems = dict(np.load(outside_data("known-answers/mnistfc.npz")))
    x = torch.tensor(problems["x"]).view(-1, 1, 28, 28) / 255
    y = torch.tensor(problems["y"]).long()
    found = np.zeros(len(y), dtype=bool)
    for net, eps in sorted(set(zip(problems["net"], problems["eps"], strict=True))):
        rows = (problems["net"] == net) & (problems["eps"] == eps)
        network = competition_network(net)
        found[rows] = _broken_once_enough_are(
            network, x[rows], y[rows], float(eps), problems["truth"][rows] == "broken", seed
        )
    assert found[problems["truth"] == "broken"].sum() == 22 and not found[problems["truth"] == "robust"].any()


def _broken_once_enough_are(network, x, y, eps, enough, seed):
    """Race all the images, but stop once `enough` are broken: the rest of a search takes most of its time."""
    model = wrap(network, x.shape[1:], 10)
    result = race.EnsembleResult.of(model.logits(x).argmax(1) == y)

    def stop(_):
        if len(result.stages) > len(race.OPENING) and not result.alive[enough].any():
            raise StopIteration

    result.on_standing = stop
    with suppress(StopIteration):
        race.Race(model, samples_of(x, y), LinfBall(eps), result, None).run(Context(seed=seed))
    return (~result.alive).numpy()


def test_a_linear_model_is_exact_under_l2_where_the_pixel_range_binds(short_rounds):
    network, x, y = linear_problem(2, count=200)
    x = (2 * x - 0.5).clamp(0, 1)
    y = network(x).argmax(1)
    gain = (network[1].weight[1 - y] - network[1].weight[y]).detach().view_as(x)
    # The worst change is the longest multiple of the gain that still fits the ball once it is clipped.
    path = (x + torch.linspace(0, 0.15, 600).view(-1, 1, 1, 1, 1) * gain).clamp(0, 1)
    fitting = ((path - x).flatten(2).norm(dim=2) <= 0.4).sum(0) - 1
    exact = network(path[fitting, torch.arange(len(x))]).argmax(1) == y
    assert 50 < exact.sum() < 150 and fitting.max() < 599
    assert search(network, x, y, L2Ball(0.4)).alive.tolist() == exact.tolist()


def test_a_model_hardened_under_linf_falls_to_a_few_large_changes_under_l2(short_rounds):
    """pyautoattack leaves this model none of 100 images, and the fixed ensemble half of them."""
    run = faultlens.evaluate("lenet1-pgd", "mnist-mini", limit=10, norm="l2", eps=2, options=BARE)
    assert run.summary["robust"]["count"] == 0 and not run.summary["masked_gradients"]


def test_a_rival_outside_the_likeliest_nine_is_raced_too(short_rounds):
    network, x, y = linear_problem(40, count=30)
    result = search(network, x, y, LinfBall(0.01))
    assert result.alive.any() and result.alive.tolist() == exactly_robust(network, x, y, 0.01).tolist()
    assert result.stages[2]["passes"] == round(result.stages[2]["attacked"] * 10 * 3.45)


@pytest.mark.slow
def test_the_batch_size_changes_nothing(short_rounds):
    network, x, y = small_problem(count=16)
    few, many = (search(network, x, y, LinfBall(0.04), batch_size=size) for size in (7, 256))
    assert few.alive.any() and few.broken.any()
    assert few.alive.tolist() == many.alive.tolist() and few.stages == many.stages


def test_the_headline_comes_early_and_falls_and_the_result_says_how_the_passes_were_spent(short_rounds):
    network, x, y = linear_problem(3)
    said = []
    run = faultlens.evaluate(
        network, (x, y), eps=0.03, batch_size=16, options=BARE, on_progress=lambda *step: said.append(step)
    )
    standing = [(done, int(words.split("at most ")[1].split()[0])) for done, words in said if "at most" in words]
    counts = [count for _, count in standing]
    assert standing[0][0] < 0.1 and counts == sorted(counts, reverse=True) and len(set(counts)) > 2
    assert counts[-1] == run.summary["robust"]["count"] and f"at most {counts[-1]} of 60" in run.state.headline
    stages = run.table("stages")
    last = stages.index[stages["broke"] > 0][-1]
    assert run.summary["passes"] == stages["passes"].sum() < 400 * counts[-1]
    assert run.summary["last_failure"] == {
        "attack": stages["attack"][last],
        "passes": stages["passes"][: last + 1].sum(),
    }


def test_a_search_cut_short_has_tried_every_image_says_so_and_fails_the_gate(monkeypatch):
    network, x, y = linear_problem(3)

    def run_out(done, stage):
        if "20 steps" in stage:
            monkeypatch.setattr(context, "time", type("Late", (), {"monotonic": lambda: time.monotonic() + 1000}))

    run = faultlens.evaluate(network, (x, y), eps=0.03, seconds=500, fail_under=0.1, on_progress=run_out)
    summary = run.summary
    assert summary["robust"]["count"] == exactly_robust(network, x, y, 0.03).sum() and summary["untested"] == 0
    assert summary["cut_short"] and warned(run, "partial") and "at most" in findings_of(run)[0].text
    assert not summary["gate"]["passed"] and "time ran out" in summary["gate"]["doubts"][0]
