"""No bound may be false: against closed forms, a mixed-integer program, and sampled and attacked points."""

from unittest.mock import patch

import pytest
import torch
from bounded_networks import BLOCKS, SHAPE, dense_network, exact_least_lead, network_of, rescaled
from helpers import exactly_robust, linear_problem, samples_of, wrap
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog, minimize
from torch import nn

from faultlens.core.engine.balls import budget_ball
from faultlens.core.engine.runtime.context import Context
from faultlens.core.methods.proofs import crown, windows
from faultlens.core.methods.proofs.agreement import checked_graph
from faultlens.core.methods.proofs.claims import Claims
from faultlens.core.methods.proofs.confirmation import confirmed_bound
from faultlens.core.methods.proofs.crown import Crown
from faultlens.core.methods.proofs.envelope import Envelope, Tilt
from faultlens.core.methods.proofs.intervals import Interval, interval_leads, intervals
from faultlens.core.methods.proofs.prover import STEPS, Prover, prove
from faultlens.core.methods.proofs.reduced import Affine, Reduced
from faultlens.core.methods.proofs.reduction import reduce
from faultlens.core.methods.proofs.regions import Region
from faultlens.core.methods.proofs.relaxation import Choices, Relaxation
from faultlens.core.methods.proofs.tracing import trace

SLACK = 1e-9


def leads_of(y, classes=3):
    return Claims.of_leads(y, classes)


def lead_rows(y, classes):
    each = torch.eye(classes).double()
    return torch.stack([each[label] - each[torch.arange(classes) != label] for label in y])


def points_in(ball, model, x, y):
    """Return random points [P, N, ...] of each image's ball, and every step of an attack on each rival."""
    points = [ball.random_start(x, Context(seed=seed)) for seed in range(6)]
    for rival in range(2):
        point = x
        for _ in range(4):
            point = point.detach().requires_grad_()
            lead = (lead_rows(y, 3)[:, rival] * model(point)).sum()
            point = ball.step(point, -torch.autograd.grad(lead, point)[0], ball.eps / 2, x)
            points.append(point)
    return torch.stack(points)


def assert_sound(blocks, seed, norm, eps):
    assert_bounds_hold(network_of(blocks, seed), seed, norm, eps)


def assert_bounds_hold(network, seed, norm, eps):
    """Every bound must hold for what the model itself gives in float32."""
    model = wrap(network, SHAPE, 3)
    rng = torch.Generator().manual_seed(seed)
    x = (1.4 * torch.rand(3, *SHAPE, generator=rng) - 0.2).clamp(0, 1)
    y = torch.arange(3)
    ball = budget_ball(norm, eps if norm == "linf" else 4 * eps)
    graph = checked_graph(model, x)
    points = points_in(ball, model, x, y)
    logits = graph.logits(points.flatten(0, 1))
    torch.testing.assert_close(logits.float(), model.logits(points.flatten(0, 1)), atol=1e-4, rtol=1e-4)
    exact_leads = torch.einsum("nrk,pnk->nrp", lead_rows(y, 3), logits.view(len(points), 3, 3))
    logits = model.logits(points.flatten(0, 1)).double().view(len(points), 3, 3)
    leads = torch.einsum("nrk,pnk->nrp", lead_rows(y, 3), logits)

    region = Region.around(x, ball)
    bounds = intervals(graph, region)
    assert (bounds.ranges[-1].low <= logits).all() and (logits <= bounds.ranges[-1].high).all()
    assert (interval_leads(graph, bounds, leads_of(y))[..., None] <= leads).all()
    assert (Crown(graph, lambda: None).leads(region, leads_of(y))[..., None] <= leads).all()

    for steps in (0, 2):
        network, goal = reduce(graph, region, leads_of(y), steps, lambda: None)
        changes = (points.flatten(2) - region.centre).permute(1, 2, 0)
        direct = network.inputs.pixels @ changes + network.inputs.offset[..., None]
        inputs = direct
        for _ in network.stages:
            inputs = direct + network.inputs.units @ inputs.relu()
        rebuilt = goal.pixels @ changes + goal.units @ inputs.relu() + goal.offset[..., None]
        torch.testing.assert_close(rebuilt, exact_leads)
        assert (network.ranges.low[..., None] <= inputs).all()
        assert (inputs <= network.ranges.high[..., None]).all()
        assert (Relaxation(network).bound(goal)[..., None] <= leads).all()

    # A branch that holds the last attacked point, with optimised choices and with senseless ones.
    sides = inputs[:, None, :, -1].sign() * torch.randint(2, goal.units.shape, generator=rng) * Relaxation(network).free
    branch = Relaxation(network, sides)
    guess, best = branch.optimised(goal, branch.usual_choices(), 5, lambda: None)
    torch.testing.assert_close(branch.bound(goal, best), guess, atol=1e-3, rtol=1e-4)
    for choices in (best, best.map(lambda part: 3 * torch.randn(part.shape, generator=rng))):
        assert (branch.bound(goal, choices) <= exact_leads[..., -1]).all()


@pytest.mark.filterwarnings("ignore:Using padding")
@pytest.mark.parametrize("block", BLOCKS)
def test_no_point_lies_outside_a_bound(block):
    assert_sound([block, "convolution"], 0, "l2", 0.1)
    assert_sound(["convolution", block], 1, "linf", 0.1)


@pytest.mark.filterwarnings("ignore:Using padding")
@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from(list(BLOCKS)), max_size=4),
    st.integers(0, 1000),
    st.sampled_from(["linf", "l2"]),
    st.sampled_from([0, 0.003, 0.05, 0.4]),
)
def test_nor_in_random_networks(blocks, seed, norm, eps):
    assert_sound(blocks, seed, norm, eps)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.integers(-15, 15), min_size=2, max_size=2), st.integers(-17, 12), st.sampled_from(["linf", "l2"]))
def test_nor_at_any_scale_of_each_layer(exponents, common, norm):
    network = rescaled(dense_network((60, 8, 8, 3), abs(common)), [exponent + common for exponent in exponents])
    assert_bounds_hold(network, abs(common), norm, 0.1)


def test_nor_when_memory_allows_few_rows_at_once(monkeypatch):
    monkeypatch.setattr("faultlens.core.engine.backends.CpuBackend.values_at_once", 2000)
    assert_sound(["residual", "relu", "max pool"], 0, "linf", 0.05)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.data(), st.sampled_from(["linf", "l2"]))
def test_windows_give_the_bounds_that_whole_rows_give(data, norm):
    def convolution():
        pair = lambda low, high: data.draw(st.tuples(st.integers(low, high), st.integers(low, high)))  # noqa: E731
        return nn.Conv2d(2, 2, pair(1, 3), pair(1, 2), pair(0, 2), pair(1, 2), groups=data.draw(st.integers(1, 2)))

    torch.manual_seed(data.draw(st.integers(0, 99)))
    between = data.draw(st.sampled_from([nn.ReLU(), nn.Identity(), nn.BatchNorm2d(2).eval()]))
    features = nn.Sequential(convolution(), between, convolution(), nn.ReLU(), nn.Conv2d(2, 2, 2, padding=1), nn.ReLU())
    x = torch.rand(2, 2, 13, 14)
    network = nn.Sequential(features, nn.Flatten(), nn.Linear(features(x)[0].numel(), 3))
    graph = checked_graph(wrap(network, x.shape[1:], 3), x)
    region = Region.around(x, budget_ball(norm, 0.1 if norm == "linf" else 1))
    y = torch.arange(2)
    with patch.object(windows, "_MATRIX_ADVANTAGE", 10_000):  # also where whole rows would be faster
        windowed = Crown(graph, lambda: None)
    whole = Crown(graph, lambda: None)
    whole.windows = dict.fromkeys(whole.windows)
    assert all(windowed.windows.values())
    torch.testing.assert_close(windowed.leads(region, leads_of(y)), whole.leads(region, leads_of(y)))


def test_crown_on_the_whole_graph_is_crown_on_the_reduced_one(monkeypatch):
    monkeypatch.setattr(crown, "_FLOOR_STEPS", ())
    x = torch.rand(3, *SHAPE, generator=torch.Generator().manual_seed(0))
    graph = checked_graph(wrap(network_of(["convolution", "relu", "residual", "relu"], 0), SHAPE, 3), x)
    region = Region.around(x, budget_ball("linf", 0.05))
    network, goal = reduce(graph, region, leads_of(torch.arange(3)), 0, lambda: None)
    found = Crown(graph, lambda: None).leads(region, leads_of(torch.arange(3)))
    assert len(network.stages) > 1
    torch.testing.assert_close(found, Relaxation(network).bound(goal), atol=1e-3, rtol=0)


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.floats(-4, 4))
def test_the_envelope_is_above_the_relu_at_every_corner_of_the_box(seed, offset):
    """A ReLU is convex, so a plane that is above it there is above it throughout."""
    torch.manual_seed(seed)
    weights, radii = torch.randn(1, 1, 5).double(), torch.rand(1, 5).double() * (torch.rand(1, 5) > 0.2)
    corners = torch.cartesian_prod(*[torch.tensor([-1.0, 1.0]).double()] * 5)[None]
    moved = (corners * radii) @ weights.mT
    reach = moved.max()
    envelope = Envelope(weights, Interval(offset - reach, offset + reach).chord().view(1, 1), radii)
    chord = (offset + reach).relu() / 2 + (offset - reach).relu() / 2 + envelope.chord * moved
    for towards in (corners[:, seed % 32], 2 * torch.randn(1, 5).double()):
        tilt = envelope.tilt(towards.expand(1, 32, 5), torch.ones(1))
        assert (chord + envelope.above_chord(corners * radii, moved, tilt) >= (offset + moved).relu() - SLACK).all()


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.integers(-32, 20))
def test_no_mistake_of_the_search_gets_a_false_bound_confirmed(seed, exponent):
    """One unit's least is at a corner of the box if its coefficient is negative, and all 32 corners are tried."""
    torch.manual_seed(seed)
    scale = 10.0**exponent
    weights, offset = scale * torch.randn(1, 1, 5).double(), scale * torch.randn(1, 1).double() / 4
    region = Region.around(torch.full((1, 5), 0.5), budget_ball("linf", 0.3))
    corners = torch.cartesian_prod(*[torch.tensor([-1.0, 1.0]).double()] * 5) * region.up
    inputs = corners @ weights[0, 0] + offset[0]
    none = torch.zeros(1, 1).double()
    ranges = Interval(inputs.min().view(1, 1), inputs.max().view(1, 1))
    network = Reduced(region, Affine(weights, none[None], offset, none), ranges, (0, 1))
    goal = Affine(torch.randn(1, 1, 5).double(), none[None] - 1 / scale, none, none)
    least = (corners @ goal.pixels[0, 0] - inputs.relu() / scale).min()

    many = goal.map(lambda part: part.repeat_interleave(500, 1))
    passed, mean, spread = torch.randn(3, 1, 500, 1).double()
    tilt = Tilt(2 * torch.rand(1, 500, 5).double() - 1, mean, spread)
    assert (confirmed_bound(network, many, None, passed / scale, tilt) <= least + SLACK).all()


def test_the_envelope_reaches_what_no_slope_can():
    """x₁ − relu(x₁ + x₂) on the square ±1 is least, −1, at a corner. With the chord, a linear program gives −2."""
    network = nn.Sequential(nn.Flatten(), nn.Linear(2, 2), nn.ReLU(), nn.Linear(2, 2))
    values = ([[2, 2], [2, 0]], [-2, 1], [[-1, 1], [0, 0]], [-2, 0])
    for parameter, value in zip(network.parameters(), values, strict=True):
        parameter.data = torch.tensor(value).float()
    x = torch.full((1, 1, 1, 2), 0.5)
    region = Region.around(x, budget_ball("linf", 0.5))
    graph = checked_graph(wrap(network, (1, 1, 2), 2), x)
    reduced, goal = reduce(graph, region, leads_of(torch.tensor([0]), 2), 0, lambda: None)
    bounds = Relaxation(reduced)
    with_chord = linprog([1, 0, -1], A_ub=[[-0.5, -0.5, 1]], b_ub=[1], bounds=[(-1, 1), (-1, 1), (0, None)]).fun
    assert float(bounds.bound(goal)) == pytest.approx(with_chord, abs=1e-4) == -2
    slopes = bounds.usual_choices().units
    assert float(bounds.bound(goal, Choices(slopes, torch.tensor([[[-1.0, 1.0]]])))) == pytest.approx(-1, abs=1e-4)
    assert float(bounds.optimised(goal, bounds.usual_choices(), 40, lambda: None)[0]) == pytest.approx(-1, abs=0.05)


@pytest.mark.parametrize("step", STEPS[:2])
def test_a_linear_model_is_proved_exactly_where_the_closed_form_says(step):
    network, x, y = linear_problem()
    expected = exactly_robust(network, x, y, 0.03)
    proved = prove(wrap(network, x.shape[1:], 3), samples_of(x, y), budget_ball("linf", 0.03), Context(), step)
    assert torch.equal(proved, expected) and 10 < expected.sum() < 50


def test_and_in_l2():
    network, x, _ = linear_problem()
    x = 0.3 + 0.4 * x  # so that the pixel range does not cut the ball
    logits = network(x).detach()
    y = logits.argmax(1)
    rows = lead_rows(y, 3).float()
    distances = (rows @ logits[..., None])[..., 0] / (rows @ network[1].weight).norm(dim=2)
    expected = distances.amin(1) > 0.1
    proved = prove(wrap(network, x.shape[1:], 3), samples_of(x, y), budget_ball("l2", 0.1), Context())
    assert torch.equal(proved, expected) and 10 < expected.sum() < 50


@pytest.mark.parametrize("eps", [0.2, 0.9, 5])
def test_the_lowest_point_of_a_cut_l2_ball_is_that_of_a_general_solver(eps):
    x = torch.tensor([[0, 0, 1, 0.1, 0.5, 0.95]])
    row = torch.tensor([3, -1, -2, 1, 0.3, -0.7]).double()
    inside = {"type": "ineq", "fun": lambda change: eps**2 - change @ change}
    box = [(-value, 1 - value) for value in x[0].tolist()]
    expected = minimize(lambda change: row.numpy() @ change, [0] * 6, bounds=box, constraints=inside, tol=1e-10).fun
    found = float(Region.around(x, budget_ball("l2", eps)).lowest(row[None, None]))
    assert expected - 1e-4 < found <= expected + 1e-7


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "exponents"), [(0, (0, 0)), (1, (0, 0)), (0, (-31, -12)), (1, (20, -10))])
def test_branching_to_the_end_agrees_with_a_mixed_integer_program(seed, exponents):
    network = dense_network((4, 7, 7, 3), seed)
    x = torch.rand(12, 1, 2, 2, generator=torch.Generator().manual_seed(seed))
    y = network(x).argmax(1)
    model = wrap(rescaled(dense_network((4, 7, 7, 3), seed), exponents), (1, 2, 2), 3)
    prover = Prover(model, checked_graph(model, x), samples_of(x, y), budget_ball("linf", 0.25))
    for step in STEPS:
        prover.run(step, torch.ones(len(x), dtype=torch.bool), Context())
    robust = [exact_least_lead(network, image, label, 0.25) > 0 for image, label in zip(x, y.tolist(), strict=True)]
    assert prover.proved.tolist() == robust and prover.branches
    assert not any(robust[place] for place in prover.counterexamples)


def test_optimised_bounds_stay_below_that_programs_optimum():
    network = dense_network((16, 6, 6, 3), 0)
    x = torch.rand(4, 1, 4, 4, generator=torch.Generator().manual_seed(0))
    y = network(x).argmax(1)
    region = Region.around(x, budget_ball("linf", 0.2))
    reduced, goal = reduce(checked_graph(wrap(network, (1, 4, 4), 3), x), region, leads_of(y), 20, lambda: None)
    bounds = Relaxation(reduced)
    _, choices = bounds.optimised(goal, bounds.usual_choices(), 40, lambda: None)
    exact = torch.tensor([exact_least_lead(network, *one, 0.2) for one in zip(x, y.tolist(), strict=True)])
    assert (bounds.bound(goal, choices).amin(1) <= exact + 1e-5).all() and choices.corner.any()


def test_intervals_give_the_models_weights_their_gradients():
    model = wrap(network_of(["convolution", "batch norm", "max pool"], 0), SHAPE, 3).requires_grad_(True)
    x = torch.rand(4, *SHAPE, generator=torch.Generator().manual_seed(0))
    y = torch.tensor([0, 1, 2, 0])
    graph = trace(model)
    bound = interval_leads(graph, intervals(graph, Region.around(x, budget_ball("linf", 0))), leads_of(y)).sum()
    leads = (lead_rows(y, 3).float() @ model(x)[..., None]).sum()  # which a budget of zero must give
    weights = list(model.parameters())
    torch.testing.assert_close(
        torch.autograd.grad(bound, weights), torch.autograd.grad(leads, weights), atol=1e-4, rtol=0
    )
