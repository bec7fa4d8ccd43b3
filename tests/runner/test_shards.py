"""`--ray` for the commands that shard their images."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import save_folder, small_problem

import faultlens
from faultlens.core.studies.runner import ray_connection

NETWORK, X, Y = small_problem(count=90)


@pytest.fixture(scope="module")
def cluster():
    pytest.importorskip("ray")
    from ray.cluster_utils import Cluster

    with ray_connection.local_settings():
        node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 100 << 20}
        nodes = Cluster(initialize_head=True, connect=True, head_node_args={**node, "include_dashboard": False})
        nodes.add_one = lambda: nodes.add_node(**node)
        try:
            yield nodes
        finally:
            import ray

            ray.shutdown()
            nodes.shutdown()


def assert_same(spread, serial):
    assert spread.table_names() == serial.table_names()
    for name in serial.table_names():
        pd.testing.assert_frame_equal(spread.table(name), serial.table(name), check_exact=True)
    pd.testing.assert_frame_equal(spread.cases().table, serial.cases().table, check_exact=True)
    rows = np.arange(len(serial.cases()))
    assert len(rows) and np.array_equal(spread.cases().images(rows), serial.cases().images(rows))


@pytest.mark.slow
def test_on_ray_the_results_are_a_serial_runs_also_when_a_node_is_lost(cluster, tmp_path, short_searches):
    """One test for all, since each process that runs one would start a cluster."""
    doomed = [cluster.add_one()]
    folder = save_folder(tmp_path / "images", X, Y)
    on_ray = {"ray": cluster.address}

    def kill_half_way(done, stage):
        if done > 0.4 and doomed:
            cluster.remove_node(doomed.pop(), allow_graceful=False)

    spread = faultlens.corrupt(NETWORK, folder, batch_size=12, on_progress=kill_half_way, **on_ray)
    assert not doomed
    assert_same(spread, faultlens.corrupt(NETWORK, folder, batch_size=12))

    flags = {"eps": 0.01, "batch_size": 16, "options": {"compare": 0, "clever": 0}}
    spread, serial = (faultlens.evaluate(NETWORK, folder, **flags, **more) for more in (on_ray, {}))
    assert 0 < spread.summary["robust"]["count"] <= serial.summary["robust"]["count"] < 90
    assert spread.summary["cases"] == serial.summary["cases"]
    assert spread.summary["median_change"] == pytest.approx(serial.summary["median_change"], rel=0.01)

    flags = {"eps": 0.01, "batch_size": 16, "options": {"corruptions": "fog"}}
    spread, serial = (faultlens.audit(NETWORK, folder, **flags, **more) for more in (on_ray, {}))
    assert spread.summary["scores"] == serial.summary["scores"] and "robust" in serial.summary["scores"]
    assert spread.summary["findings"] == serial.summary["findings"]

    flags = {"reference": folder, "batch_size": 16}
    assert_same(*(faultlens.monitor(NETWORK, X / 2, **flags, **more) for more in (on_ray, {})))

    class Picky(torch.nn.Module):
        def forward(self, x):
            if len(x) == 3 and "default_worker" in __import__("sys").argv[0]:
                raise ValueError("not here")
            return x.flatten(1)[:, :3]

    with pytest.raises(faultlens.UserError, match=r"The model failed in .*not here"):
        faultlens.corrupt(Picky(), (X[:3], Y[:3]), **on_ray)


@pytest.mark.parametrize(
    ("model", "flags", "cause"),
    [
        (NETWORK, {"seconds": 5}, "--seconds cannot be kept"),
        (lambda images: np.zeros(len(images), int), {}, "function"),
    ],
)
def test_what_cannot_be_sharded_is_refused_before_ray_starts(model, flags, cause):
    with pytest.raises(faultlens.UserError, match=cause):
        faultlens.corrupt(model, (X, Y), ray="local", **flags)
    assert faultlens.runs() == []
