"""The limits that a container, systemd or Slurm may set on this process's memory, in bytes."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_OWN_GROUPS = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")
_MEBIBYTE = 1 << 20
# What Slurm grants for each of something, and how many of those the job has on this node.
_SLURM_GRANTS = {"SLURM_MEM_PER_CPU": "SLURM_CPUS_ON_NODE", "SLURM_MEM_PER_GPU": "SLURM_GPUS_ON_NODE"}


def cgroup_limits() -> Iterator[int]:
    """Yield the limit of this process's control group and of each group above it, since they all hold."""
    # Version 2 has one tree, with no controller's name. Version 1 has a tree for memory.
    for controller, limit_file in (("", "memory.max"), ("memory", "memory.limit_in_bytes")):
        tree = _GROUPS / controller
        steps = _own_group(controller).parts[1:]
        while steps and not os.path.isdir(tree.joinpath(*steps)):  # a container sees the tree from its own group down
            steps = steps[1:]
        for depth in range(len(steps) + 1):
            with suppress(OSError, ValueError):  # no such file, or a limit of "max"
                yield int(tree.joinpath(*steps[:depth], limit_file).read_text())


def slurm_limits() -> Iterator[int]:
    """Yield what the job was granted. Slurm may enforce it without a control group, by killing the job."""
    grants = [_count(each) * _count(many) for each, many in _SLURM_GRANTS.items()]
    for mebibytes in (_count("SLURM_MEM_PER_NODE"), *grants):
        if mebibytes:  # `--mem=0` is all that the node has
            yield mebibytes * _MEBIBYTE


def _own_group(controller: str) -> PurePosixPath:
    with suppress(OSError, ValueError):
        for line in _OWN_GROUPS.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controller in controllers.split(","):
                return PurePosixPath(group)
    return PurePosixPath("/")


def _count(variable: str) -> int:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else 0
