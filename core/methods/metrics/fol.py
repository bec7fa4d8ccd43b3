"""RobOT's zero-order and first-order loss (section III-C, equations 4 to 7)."""

from torch import Tensor

from faultlens.core.engine.losses import Model, cross_entropy, input_gradient
from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.threat import Threat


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
