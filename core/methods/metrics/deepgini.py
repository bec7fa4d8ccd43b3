"""DeepGini: how unsure the model is."""

from torch import Tensor


def deepgini(logits: Tensor) -> Tensor:
    """Return 1 - Σ p² for logits [N, K]."""
    p = logits.softmax(1)
    top, top_class = p.max(1, keepdim=True)
    others = p.scatter(1, top_class, 0.0)
    # Written without subtracting from 1, which would tie all confident cases at zero.
    return (others * (1 - others + top)).sum(1)
