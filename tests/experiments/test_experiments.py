from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from helpers import small_problem, warned
from tiny_studies import TINY

import faultlens
from faultlens.core.base import titles
from faultlens.core.base.request import Request
from faultlens.core.engine.kinds import registry
from faultlens.core.reports.charts import correlations
from faultlens.core.reports.charts.figure_charts import pooled
from faultlens.core.reports.views import comparisons
from faultlens.core.reports.views.lookup import experiment_views
from faultlens.core.reports.views.papers import AGAINST_ROBUSTNESS
from faultlens.core.reports.views.recorded import recorded
from faultlens.core.results.experiments import BY_SHARE
from faultlens.core.store.workspace import Workspace
from faultlens.core.studies.experiments import selection
from faultlens.core.studies.experiments.framework import fanout
from faultlens.core.studies.runner import ray_connection

NETWORK, X, Y = small_problem(count=150)
SMALL = {"eps": 0.1, "options": {"shares": "0.1,0.3", "repeats": 1, "threads": 1}}


@pytest.mark.slow
@pytest.mark.parametrize("name", TINY)
def test_a_tiny_version_of_each_study_on_a_users_model(name, tmp_path):
    options, figures = TINY[name]
    run = faultlens.study(name, NETWORK, (X, Y), eps=0.1, options=options)
    assert set(run.table("results")["figure"]) == figures
    assert all("made no case" in cause for cause in run.summary["failed_parts"].values()), run.summary["failed_parts"]
    assert experiment_views()[name].claim[:20] in faultlens.report(run, tmp_path / "r.html").read_text()


@pytest.mark.slow
def test_the_correlation_study_has_a_row_for_every_model_and_its_retrained_form(tmp_path):
    options = {"train_images": 100, "seeds": 4, "clever": 1, "models": "lenet1,lenet1-pgd", "train": "sadl2-x0.05"}
    run = faultlens.study("correlation", limit=20, options=options)
    models = run.table("models").set_index("model")
    gains = run.table("gains").set_index("model")
    assert (len(models), len(gains), len(run.table("adversarial"))) == (8, 4, 8)
    assert set(models["family"]) == {"lenet", "sadl"} and (gains.filter(like="coverage:") >= 0).all(axis=None)
    column = "robustness:lipschitz_log10"
    assert gains.at["lenet5 + fgsm", column] == pytest.approx(
        models.at["lenet5 + fgsm", column] - models.at["lenet5", column], abs=1e-5
    )
    assert "Gain against gain" in faultlens.report(run, tmp_path / "r.html").read_text()
    assert run.charts()["gains"].data[0].type == "heatmap"


@pytest.mark.parametrize(("coefficient", "value"), [("kendall", 0.6), ("spearman", 0.8), ("pearson", 0.8)])
def test_heatmap_worked_example(coefficient, value):
    table = pd.DataFrame(
        {"model": list("abcde"), "coverage:nc": [1, 2, 3, 4, 5], "coverage:nbc": 0, "robustness:fresh": [1, 3, 2, 5, 4]}
    )
    view = AGAINST_ROBUSTNESS
    found = correlations.cells(table, view, coefficient)
    assert found["value"][0] == pytest.approx(value) and found["mark"].tolist() == ["X", "?"]
    assert coefficient != "kendall" or found["p"][0] == pytest.approx(0.2333, abs=1e-4)
    assert set(correlations.cells(table[:4], view, coefficient)["mark"]) == {"?"}
    assert (
        "bootstrap interval" in correlations.scatter(table, view, "robustness:fresh", "coverage:nc", coefficient).note
    )


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ((0.8, 0.82), "Clearly higher"),
        ((0.51, 0.53), "Not distinguishable from Random"),
        ((0.4, 0.99), "Not distinguishable from Random"),
    ],
)
def test_our_finding_is_worded_from_the_numbers(values, said):
    faultlens.methods()  # so that their titles are known, whichever tests ran before
    rows = pd.DataFrame(
        {
            "group": ["random", "be-st"] * 2,
            "x": 0.1,
            "measure": "fresh",
            "total": 1000,
            "value": np.ravel([(0.5, one) for one in values]),
        }
    )
    assert f". {said}: BE-ST" in next(comparisons.compared(BY_SHARE, pooled(rows))).text


def test_the_answer_to_the_correlation_study_follows_each_criterions_sign():
    rising = np.arange(8)
    columns = {"coverage:nc": rising, "coverage:kmnc": -rising, "coverage:nbc": rising % 2, "robustness:fresh": rising}
    said = correlations.answer(pd.DataFrame(columns), AGAINST_ROBUSTNESS)
    assert "more robustness goes with more NC; less robustness goes with more KMNC; " in said and said.endswith("NBC.")


def test_recorded_results_can_be_worded_and_drawn():
    for one in recorded():
        assert list(experiment_views()[one.study].findings_from(one.tables))
        assert one.command.startswith("faultlens study")


def test_a_log_axis_of_less_than_a_decade_still_has_several_ticks():
    scores = pd.DataFrame({"model": "Original", "attack": "pgd", "fol": np.linspace(20, 80, 50)})
    for chart in experiment_views()["fol-distribution"].charts_from({"fol": scores}):
        assert len({tick for tick in chart.figure.layout.xaxis.tickvals if 20 < tick < 80}) > 2


@pytest.mark.slow
def test_a_failed_task_sinks_no_other_and_resuming_does_only_what_is_missing(monkeypatch, cli):
    whole = faultlens.study("selection", limit=20, eps=0.1, options={**SMALL["options"], "train_images": 100})
    arm = selection._arm
    done = []

    def flaky(figure, selector, *rest):
        done.append(selector.name)
        if len(done) == 2:
            raise RuntimeError("out of luck")
        if len(done) == 5:
            Workspace().cancel(faultlens.runs()[0])
        return arm(figure, selector, *rest)

    monkeypatch.setattr(selection, "_arm", flaky)
    run = faultlens.study("selection", limit=20, eps=0.1, options={**SMALL["options"], "train_images": 100})
    assert run.status == "cancelled" and "out of luck" in (run.folder / "log.txt").read_text()
    assert cli("runs", "resume", run.id).status == 0 and len(done) == 8 + 2
    assert run.table("results").equals(whole.table("results"))


@pytest.mark.slow
def test_a_failed_task_is_reported(monkeypatch):
    monkeypatch.setattr(selection, "_maps", lambda *_: 1 / 0)
    run = faultlens.study("selection", NETWORK, (X, Y), **SMALL)
    assert (
        list(run.summary["failed_parts"]) == ["maps"] and warned(run, "ZeroDivisionError") and len(run.table("results"))
    )


@pytest.fixture
def ray():
    ray = pytest.importorskip("ray")
    with ray_connection.local_settings():
        yield ray


@pytest.mark.slow
def test_on_a_two_node_ray_cluster_the_tables_equal_a_serial_runs_even_if_a_node_is_killed(ray):
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 100 << 20}
    cluster = Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False})
    doomed = [cluster.add_node(**node)]

    def kill_half_way(done, stage):
        if done > 0.4 and doomed:
            assert len([one for one in ray.nodes() if one["Alive"]]) == 2
            cluster.remove_node(doomed.pop(), allow_graceful=False)

    try:
        spread = faultlens.study("selection", NETWORK, (X, Y), ray=cluster.address, on_progress=kill_half_way, **SMALL)
    finally:
        cluster.shutdown()
    serial = faultlens.study("selection", NETWORK, (X, Y), **SMALL)
    assert not doomed and spread.summary["failed_parts"] == {}
    assert all(spread.table(name).equals(serial.table(name)) for name in ("results", "pool"))


def test_a_ray_worker_learns_the_titles_that_its_rows_carry(monkeypatch):
    monkeypatch.setattr(titles, "_TITLES", {})
    registry.schemas.cache_clear()  # as in a new process
    monkeypatch.setattr(fanout, "_do", lambda *_: fanout.TaskResult(caveats=[titles.method_title("pgd")]))
    conditions = fanout.Conditions(Request(study="selection", device="cpu"), threads=1)
    assert fanout._remote(None, SimpleNamespace(on=lambda device: None), [], conditions, 1).caveats == ["PGD"]
