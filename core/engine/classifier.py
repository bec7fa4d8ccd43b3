"""Any image classifier behind one face: pixels in [0, 1] in, logits out."""

import copy
import hashlib
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor, nn

from faultlens.core.base.errors import UserError, brief

ModuleT = TypeVar("ModuleT", bound=nn.Module)


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    name: str  # as people see it
    source: str  # what `--model` takes to build the network again
    shape: tuple[int, ...]  # channels, height and width of an input
    classes: tuple[str, ...]


class Classifier(nn.Module):
    """Owns its network, which is frozen and in eval mode. A user's module is copied before it gets here."""

    def __init__(self, network: nn.Module, info: ModelInfo) -> None:
        super().__init__()
        self.network = network
        self.info = info
        self.eval().requires_grad_(False)

    def forward(self, x: Tensor) -> Tensor:
        """Return logits [N, K] for images [N, C, H, W]."""
        logits: Tensor = self.network(x)
        return logits

    @torch.no_grad()
    def verdict(self, x: Tensor) -> Tensor:
        """Return the logits by which images are judged."""
        return self.forward(x)

    def weights(self) -> dict[str, Tensor]:
        """Return a plain copy of the network's state, under the network's own keys."""
        return {
            key: value.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
            for key, value in self.network.state_dict().items()
        }

    def weights_hash(self) -> str:
        digest = hashlib.sha256()
        for key, value in sorted(self.weights().items()):
            digest.update(key.encode() + value.flatten().view(torch.uint8).numpy().tobytes())
        return digest.hexdigest()


def answers(logits: Tensor) -> Tensor:
    """Return the predicted classes [N], with -1 where the model gave NaN: that is never a right answer."""
    return logits.argmax(1).masked_fill(logits.isnan().any(1), -1)


def clone(module: ModuleT) -> ModuleT:
    """Return a copy that shares nothing with `module`."""
    # deepcopy refuses tensors that were computed from weights, such as those that weight_norm leaves behind.
    computed = {
        id(value): value.detach().clone()
        for layer in module.modules()
        for value in vars(layer).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    try:
        return copy.deepcopy(module, computed)
    except Exception as error:
        raise UserError(f"faultlens works on a copy of the model, and copying it failed. {brief(error)}") from error
