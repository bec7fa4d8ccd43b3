"""What the judge needs of a model, and what a model declares that it can do beyond that."""

from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from faultlens.core.engine.decision import DecisionRule


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """Code asks for these, and never which runtime or file a model came from."""

    gradients: bool = True  # asking for them can succeed; they may still be zero
    layers: bool = True  # its layers can be read, for coverage and proofs
    trainable: bool = True
    float_input: bool = True  # or else it is a black box that gets 8-bit images, and each one costs a query
    takes_batches: bool = True  # on its device and in one call, so that more images in a batch cost little


class Predictor(Protocol):
    """Any model that can be measured. Searches, proofs and training need a `Classifier`, which is one too."""

    @property
    def rule(self) -> DecisionRule: ...

    @property
    def capabilities(self) -> Capabilities: ...

    @property
    def queries_left(self) -> float:
        """How many more images it may be sent; infinite for most models."""

    def logits(self, x: Tensor) -> Tensor:
        """Return the logits [N, K] of images [N, C, H, W], with the rule applied."""

    def predict(self, x: Tensor) -> Tensor:
        """Return the classes [N] of images [N, C, H, W]."""

    def fingerprint(self) -> str:
        """Return a hash that changes with its weights."""
