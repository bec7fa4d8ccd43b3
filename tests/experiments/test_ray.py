import os
from unittest import mock

import pytest

from faultlens.core.base.errors import UserError
from faultlens.core.base.request import Request
from faultlens.core.store.workspace import Workspace
from faultlens.core.studies.runner import ray_connection
from faultlens.core.studies.runner.loader import CallerInputs, Loader


@pytest.mark.parametrize(
    ("head", "device", "needs", "stage"),
    [
        ({}, "auto", (2, 0), "waiting for a Ray node with 2 CPUs"),
        ({}, "cuda", (2, 1), "waiting for a Ray node with 2 CPUs and a GPU"),
        ({"CPU": 8}, "cuda", (2, 1), "waiting for a Ray node with 2 CPUs and a GPU"),
        ({"CPU": 1}, "auto", (1, 0), "on Ray"),
        ({"CPU": 8, "GPU": 1}, "auto", (2, 1), "on Ray"),
        ({"CPU": 8, "GPU": 1}, "cpu", (2, 0), "on Ray"),
    ],
)
def test_a_cluster_is_asked_for_what_a_task_needs_though_it_has_no_such_node_yet(head, device, needs, stage):
    ray = mock.Mock(nodes=lambda: [{"Alive": True, "Resources": head}], cluster_resources=lambda: head)
    assert ray_connection.Needs.of(ray, device, threads=2) == needs
    assert ray_connection.Needs(*needs).stage(ray) == stage


def test_a_head_without_a_gpu_may_ask_for_its_workers(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
    request = Request(study="growth", device="cuda")
    assert Loader.of(request, Workspace(), CallerInputs(ray="auto")).device.type != "cuda"
    with pytest.raises(UserError, match="not available here"):
        Loader.of(request, Workspace(), CallerInputs(ray="local"))


@pytest.mark.slow
def test_a_local_ray_is_on_loopback_behind_a_token_and_leaves_nothing_in_the_callers_process():
    pytest.importorskip("ray")
    from ray._private import ray_constants
    from ray._private.authentication.authentication_utils import is_token_auth_enabled

    def process():
        return dict(os.environ), is_token_auth_enabled(), ray_constants.ENABLE_RAY_CLUSTER

    before = process()
    with ray_connection.connected("local") as ray:
        assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"] and is_token_auth_enabled()
    assert process() == before and not ray.is_initialized()
