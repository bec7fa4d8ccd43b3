import os

import psutil
import pytest

from faultlens.core.base import memory_limits
from faultlens.core.base.memory import total_memory

MB = 1 << 20
NO_LIMIT_IN_V1 = 9223372036854771712


@pytest.fixture
def computer(tmp_path, monkeypatch):
    """Lay out the control groups of a computer, outside any Slurm job."""
    monkeypatch.setattr(memory_limits, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory_limits, "_GROUPS", tmp_path / "tree")
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)

    def lay_out(own, limits):
        (tmp_path / "own").write_text(own)
        for name, limit in limits.items():
            (tmp_path / "tree" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "tree" / name).write_text(f"{limit}\n")

    return lay_out


@pytest.mark.parametrize(
    ("own", "limits"),
    [
        ("0::/\n", {"memory.max": 70 * MB}),
        ("0::/job/step\n", {"job/memory.max": 70 * MB, "job/step/memory.max": "max", "other/memory.max": MB}),
        ("0::/job/step\n", {"job/memory.max": 90 * MB, "job/step/memory.max": 70 * MB}),
        ("5:cpu:/other\n4:memory:/docker/ab12\n0::/\n", {"memory/memory.limit_in_bytes": 70 * MB}),
        ("4:memory:/docker/ab12/inner\n", {"memory/inner/memory.limit_in_bytes": 70 * MB}),
        (
            "4:memory:/slurm/job_7/step_0\n",
            {
                "memory/slurm/job_7/memory.limit_in_bytes": 70 * MB,
                "memory/slurm/job_7/step_0/memory.limit_in_bytes": NO_LIMIT_IN_V1,
            },
        ),
    ],
)
def test_the_least_limit_of_the_own_group_and_those_above_it_holds(computer, own, limits):
    computer(own, limits)
    assert total_memory() == 70 * MB


@pytest.mark.parametrize(
    "job", [{"MEM_PER_NODE": 60}, {"MEM_PER_CPU": 20, "CPUS_ON_NODE": 3}, {"MEM_PER_GPU": 30, "GPUS_ON_NODE": 2}]
)
def test_a_slurm_job_has_what_it_was_granted(computer, monkeypatch, job):
    for name, value in job.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert total_memory() == 60 * MB


def test_without_a_limit_it_is_the_computers_memory(computer, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "0")
    computer("4:memory:/\n0::/\n", {"memory/memory.limit_in_bytes": NO_LIMIT_IN_V1, "memory.max": "max"})
    assert total_memory() == psutil.virtual_memory().total
