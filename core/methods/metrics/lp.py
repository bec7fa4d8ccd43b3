"""How far a case is from its seed."""

from torch import Tensor

from faultlens.core.engine.pixels import to_bytes


def distances(x: Tensor, seeds: Tensor) -> dict[str, Tensor]:
    """Return `l0` (the share of values that differ in 8 bits), `l2` and `linf`, each [N]."""
    delta = (x - seeds).flatten(1)
    changed = (to_bytes(x) != to_bytes(seeds)).flatten(1)
    return {"l0": changed.float().mean(1), "l2": delta.square().sum(1).sqrt(), "linf": delta.abs().amax(1)}
