import time

import pytest
import torch
from helpers import Around, linear_problem, small_problem, wrap
from scipy import ndimage

import faultlens
from faultlens.core.engine.backends import CpuBackend
from faultlens.core.engine.losses import cross_entropy
from faultlens.core.engine.runtime.context import Context
from faultlens.core.inputs.models import zoo
from faultlens.core.methods.fuzzers import mutations, quick_cyclegan
from faultlens.core.methods.fuzzers.adapt import fittest
from faultlens.core.methods.fuzzers.cyclegans import load_cyclegan
from faultlens.core.methods.fuzzers.fol_objective import FOLObjective
from faultlens.core.store.workspace import Workspace

FUZZERS = {
    "fol-fuzz": {"iterations": 3},
    "deepxplore": {"iterations": 4},
    "dlfuzz": {"iterations": 4},
    "adapt": {"iterations": 12},
    "deephunter": {"iterations": 2},
    "cagfuzz": {"features": "lenet4", "mutants": 6, "similarity": 0.8},
}


@pytest.mark.slow
@pytest.mark.parametrize("method", FUZZERS)
def test_each_fuzzer_finds_distinct_verified_failures_and_its_guidance_matters(method):
    run, control = (
        faultlens.generate(method=method, limit=40, options={**FUZZERS[method], "guided": on}) for on in (True, False)
    )
    cases = run.cases()
    summary = run.summary
    network = zoo.build("lenet5", (1, 28, 28), 10)
    network.load_state_dict(zoo.weights("lenet5@fashion-mnist"))
    images, seeds = (torch.tensor(read(range(len(cases)))) / 255 for read in (cases.images, cases.seeds))
    assert (network(images).argmax(1).numpy() != cases.table["label"]).all() and cases.table["chain"].all()
    assert (
        0
        < summary["cases"]
        == len(torch.cat([images, seeds], 1).unique(dim=0))
        == run.table("fuzzing")["findings"].iloc[-1]
    )
    assert summary["broken"]["count"] == cases.table["seed"].nunique()
    assert summary["confusion_pairs"] == len(cases.table[["label", "prediction"]].drop_duplicates())
    if summary["threat"]["norm"] == "relative-l2":
        assert ((images - seeds).flatten(1).norm(dim=1) <= 0.5 * seeds.flatten(1).norm(dim=1) + 1e-5).all()
    assert set(control.cases().table.get("case", ())) != set(cases.table["case"])


def test_the_fol_objective_is_second_order():
    network, x, y = linear_problem(3, (1, 2, 2), count=1)
    model = wrap(network, (1, 2, 2), 3)
    classes = network(x).argsort(1, descending=True)

    def value(at):
        at = at.double().requires_grad_()
        z = at.flatten(1) @ network[1].weight.double().T + network[1].bias.double()
        p = z.softmax(1)[0, classes[0]]
        return (p[1:].sum() - p[0] + torch.autograd.grad(cross_entropy(z, y).sum(), at)[0].norm()).item()

    steps = torch.eye(4).view(4, 1, 1, 2, 2).double() * 1e-5
    expected = [(value(x + step) - value(x - step)) / 2e-5 for step in steps]
    assert FOLObjective(model, 1.0)(x, classes, Context()).gradient.flatten().tolist() == pytest.approx(
        expected, abs=1e-4
    )
    assert FOLObjective(model, 0.0)(x, classes, Context()).gradient.flatten().tolist() != pytest.approx(
        expected, abs=1e-2
    )


def test_a_missing_second_derivative_is_looked_for_only_once():
    passes = []

    def hard_step(x):
        passes.append(len(x))
        return torch.nn.functional.hardsigmoid(x)

    network, x, _ = linear_problem(3, (1, 2, 2), count=1)
    objective = FOLObjective(wrap(Around(network, hard_step), (1, 2, 2), 3), 1.0)
    classes = network(x).argsort(1, descending=True)
    first = objective(x, classes, Context())
    passes_at_first = len(passes)
    passes.clear()
    second = objective(x, classes, Context())
    assert len(passes) == passes_at_first - 1
    assert torch.equal(first.gradient, second.gradient)


@pytest.mark.slow
def test_a_time_budget_is_used_and_obeyed():
    start = time.monotonic()
    run = faultlens.generate(method="dlfuzz", limit=4, seconds=1.5)
    assert 1.5 < run.state.seconds < time.monotonic() - start < 20
    assert 0 < run.table("fuzzing")["seconds"].max() < run.state.seconds  # its clock starts after the clean pass
    assert run.summary["fuzzing"]["mutants"] > 4 * 45


@pytest.mark.slow
def test_a_cancelled_fuzzer_keeps_its_findings():
    def cancel_once_found(*_):
        if (run := faultlens.runs()[0]).has_cases:
            Workspace().cancel(run)

    run = faultlens.generate(method="fol-fuzz", on_progress=cancel_once_found)
    assert run.status == "cancelled" and len(run.cases()) > 0


@pytest.mark.parametrize("method", ["deepxplore", "dlfuzz", "adapt"])
def test_neurons_that_never_fire_do_not_stall_a_fuzzer(method):
    network, x, _ = small_problem()
    network[5].bias.data[:8] = -1e4
    assert faultlens.generate(network, x, method=method, options={"iterations": 4}).summary["cases"] > 0


@pytest.mark.slow
@pytest.mark.parametrize("constraint", ["light", "occlusion", "blackout"])
def test_differential_findings_are_ones_that_another_model_gets_right(constraint):
    options = {"others": "lenet1", "constraint": constraint, "iterations": 1}
    cases = faultlens.generate(method="deepxplore", limit=250, options=options).cases()
    found = (cases.images(range(len(cases))), cases.table["label"])
    assert faultlens.check("lenet1@fashion-mnist", found).summary["clean"]["count"] >= 0.7 * len(cases) > 0


@pytest.mark.parametrize("criterion", ["kmnc", "nbc", "snac", "tknc"])
def test_deephunter_follows_any_criterion_and_warps_a_lineage_once(criterion):
    network, x, y = small_problem(count=20)
    run = faultlens.generate(
        network, (x[:8], y[:8]), method="deephunter", reference=x[8:], options={"criterion": criterion}
    )
    chains = [chain.split(" → ") for chain in run.cases().table["chain"]]
    assert run.summary["fuzzing"]["criterion"] == criterion and max(map(len, chains)) > 1
    assert max(sum(step.startswith(mutations.AFFINE) for step in chain) for chain in chains) == 1


def test_mutations_agree_with_scipy():
    x = torch.rand(1, 1, 9, 13)
    draws = mutations.MutationDraws(torch.Generator().manual_seed(1), torch.device("cpu"), False)
    warp, degrees = mutations.affine("rotation", x, draws)
    turned = ndimage.rotate(x[0, 0].numpy(), degrees.item(), reshape=False, order=1, mode="grid-constant")
    assert warp(x)[0, 0].numpy() == pytest.approx(turned, abs=1e-4)
    medians = [ndimage.median_filter(x[0, 0].numpy(), size, mode="nearest") for size in (3, 5, 7)]
    found = mutations.PIXEL["median blur"](x, draws)[0, 0].numpy()
    assert any((found == median).all() for median in medians)


def test_a_pixel_mutant_is_valid_if_few_values_change_or_none_by_much():
    flat = torch.zeros(3, 1, 10, 10)
    x = flat.clone()
    x[0, 0, 0, 0] = 1
    x[1] = 0.19
    x[2, 0, 0, :2] = 0.2
    assert mutations.is_valid(x, flat).tolist() == [True, True, False]


def test_adapts_parents_are_chosen_for_joint_coverage_first():
    assert fittest(torch.tensor([[1, 1, 1, 0], [1, 1, 0, 0], [0, 0, 0, 1]]).bool(), 3) == [0, 2, 1]


@pytest.mark.slow
def test_a_cyclegan_learns_and_cagfuzz_uses_it():
    x = torch.linspace(0, 1, 32).view(32, 1, 1, 1).expand(32, 1, 8, 8)
    run = faultlens.train("cyclegan", x, options={"epochs": 12, "batch": 4})
    cycle = run.table("gan").query("loss == 'cycle'")["value"]
    assert cycle.iloc[-1] < 0.7 * cycle.iloc[0] and len(run.pictures("round trips")) == 20
    options = {"generator": run.id, "features": "lenet4", "similarity": -1, "mutants": 2}
    assert faultlens.generate(method="cagfuzz", limit=10, options=options).summary["cases"] > 0


@pytest.mark.slow
def test_cagfuzzs_filter_drops_what_is_not_similar_enough():
    run = faultlens.generate(method="cagfuzz", limit=20, options={**FUZZERS["cagfuzz"], "similarity": 1})
    assert run.summary["cases"] == 0 < run.table("similarity")["mutants"].sum()


@pytest.mark.slow
def test_findings_flow_into_select_harden_and_robots_loop():
    network, x, y = small_problem(count=100)
    found = faultlens.generate(network, (x, y), method="deephunter", split="train", options={"iterations": 1})
    picks = faultlens.select(found, count=7)
    assert faultlens.harden(network, (x, y), cases=picks, method="retrain").summary["trained_on_cases"] == 7
    options = {"generator": "fol-fuzz", "iterations": 1, "rounds": 1}
    assert faultlens.harden(network, (x, y), method="robot", target=1, options=options).summary["trained_on_cases"] > 0


@pytest.mark.parametrize(("rough", "levels"), [(False, 0.01), (True, 1)])
def test_the_quick_cyclegan_makes_the_same_mutants(rough, levels, monkeypatch):
    monkeypatch.setattr(CpuBackend, "has_bfloat16", lambda backend: rough)
    gan = load_cyclegan("cifar10", 3, Context())
    x = torch.rand(2, 3, 12, 20)
    plain, quick = (
        one.round_trips(x, 2, 0.05, Context().rng()) for one in (gan, quick_cyclegan.quick_copy(gan, x.device))
    )
    assert 255 * (plain - quick).abs().mean() < levels


@pytest.mark.slow
def test_screening_judges_fewer_mutants_and_loses_no_seed():
    options = FUZZERS["cagfuzz"] | {"iterations": 1, "keep": 3}
    screened, papers = (
        faultlens.generate(method="cagfuzz", limit=30, options=options | {"screen": on}) for on in (True, False)
    )
    assert set(screened.cases().table["seed"]) >= set(papers.cases().table["seed"]) != set()
    assert 2 * screened.table("similarity")["mutants"].sum() < papers.table("similarity")["mutants"].sum()
    assert screened.cases().table["seed"].value_counts().max() <= options["keep"]
