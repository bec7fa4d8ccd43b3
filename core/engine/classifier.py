"""Any image classifier behind one face: pixels in [0, 1] in, logits out."""

import copy
import hashlib
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from faultlens.core.base.errors import UserError, brief
from faultlens.core.engine.outputs import logits_of
from faultlens.core.engine.preprocessing import Preprocessing

ModuleT = TypeVar("ModuleT", bound=nn.Module)


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    name: str  # as people see it
    source: str  # what `--model` takes to build the network again
    shape: tuple[int, ...]  # channels, height and width of an input
    classes: tuple[str, ...]
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    output: str = "logits"  # one of the kinds in `outputs`
    passes: int = 1  # above 1 for a model that stays random in eval mode, whose logits are averaged


class Classifier(nn.Module):
    """Owns its network, which is frozen and in eval mode. A user's module is copied before it gets here."""

    def __init__(self, network: nn.Module, info: ModelInfo) -> None:
        super().__init__()
        self.network = network
        self.info = info
        self.mean: Tensor
        self.std: Tensor
        self.register_buffer("mean", torch.tensor(info.preprocessing.mean or (0.0,)).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(info.preprocessing.std or (1.0,)).view(-1, 1, 1))
        self.eval()
        for weight in self.parameters():
            weight.requires_grad = False

    @property
    def device(self) -> torch.device:
        return self.mean.device

    def raw(self, x: Tensor) -> Any:
        """Return the network's own output for images [N, C, H, W]."""
        steps = self.info.preprocessing
        x = x.flip(1) if steps.bgr else x
        # A copy in any case: some networks normalise their input in place.
        return self.network((x - self.mean) / self.std if steps.mean or steps.std else x.clone())

    def forward(self, x: Tensor) -> Tensor:
        """Return logits [N, K] for images [N, C, H, W]."""
        if self.info.passes == 1 or self.training:
            return logits_of(self.raw, x, self.info.output)
        return torch.stack([logits_of(self.raw, x, self.info.output) for _ in range(self.info.passes)]).mean(0)

    @torch.no_grad()
    def verdict(self, x: Tensor) -> Tensor:
        """Return the logits by which images are judged."""
        return self.forward(x)

    def weights(self) -> dict[str, Tensor]:
        """Return a plain copy of the network's state, under the network's own keys."""
        return {
            key: value.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
            for key, value in self.network.state_dict().items()
            if isinstance(value, Tensor) and not value.is_quantized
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
