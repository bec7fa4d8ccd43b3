"""What is stored with each case: DeepGini, RobOT's zero-order and first-order loss, and Lp distances."""

from torch import Tensor

from faultlens.core.engine import Context, Threat
from faultlens.core.engine.losses import Model, cross_entropy, input_gradient
from faultlens.core.engine.pixels import to_bytes


def deepgini(logits: Tensor) -> Tensor:
    """Return 1 - Σ p² for logits [N, K]."""
    p = logits.softmax(1)
    top, top_class = p.max(1, keepdim=True)
    others = p.scatter(1, top_class, 0.0)
    # Written without subtracting from 1, which would tie all confident cases at zero.
    return (others * (1 - others + top)).sum(1)


def loss_scores(model: Model, x: Tensor, seeds: Tensor, y: Tensor, threat: Threat, ctx: Context) -> dict[str, Tensor]:
    """Return three scores [N] of the cases `x`, with g the gradient of the loss there and δ = x - seeds.

    - `zol`: the loss itself.
    - `fol`: how much loss a linear model says is still to be gained within the ball. Under L∞ it is
      ε‖g‖₁ - ⟨δ, g⟩; otherwise ε‖g‖₂, as the paper prints it, with ε = 1 where there is no L2 radius.
    - `fol_exact`: the same under L∞; otherwise ε‖g‖₂ - ⟨δ, g⟩, with the term that the paper drops.
    """
    logits, gradient = input_gradient(model, x, y, ctx, cross_entropy)
    fol, exact = threat.first_order_gain(gradient.flatten(1), (x - seeds).flatten(1))
    return {"zol": cross_entropy(logits, y), "fol": fol, "fol_exact": exact}


def distances(x: Tensor, seeds: Tensor) -> dict[str, Tensor]:
    """Return `l0` (the share of values that differ in 8 bits), `l2` and `linf`, each [N]."""
    delta = (x - seeds).flatten(1)
    changed = (to_bytes(x) != to_bytes(seeds)).flatten(1)
    return {"l0": changed.float().mean(1), "l2": delta.square().sum(1).sqrt(), "linf": delta.abs().amax(1)}
