"""Any image classifier behind one face: pixels in [0, 1] in, logits out."""

import copy
import hashlib
import traceback
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from faultlens.core.base.caveats import Caveat
from faultlens.core.base.errors import UserError, brief
from faultlens.core.base.model_names import untrainable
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
    arguments: tuple[str, ...] = ()  # what `--model-arg` takes to build the network again
    flat: bool = False  # it takes each image as one row
    detached: bool = False  # it fails on images that carry a gradient, as a step in NumPy does
    output_place: int | None = None  # of the class scores, among several outputs
    notes: tuple[Caveat, ...] = ()  # about how it was loaded


class ForeignNetwork(nn.Module):
    """A network that another runtime runs. Its answers come from there, and it cannot be trained."""

    stand_in: nn.Module | None  # a torch network that was seen to agree with it, for gradients and neurons

    @property
    def takes_rows(self) -> bool:
        """Whether it lays each image out as one row."""
        return False

    def find_stand_in(self, x: Tensor) -> str | None:
        """Set `stand_in` if one agrees on these inputs. Otherwise say why there is none."""
        raise NotImplementedError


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

    def prepared(self, x: Tensor) -> Tensor:
        """Return what the network takes for images [N, C, H, W]."""
        steps = self.info.preprocessing
        if self.info.detached:
            x = x.detach()
        if steps.bgr:
            x = x.flip(1)
        # A copy in any case: some networks normalise their input in place.
        x = (x - self.mean) / self.std if steps.mean or steps.std else x.clone()
        return x.flatten(1) if self.info.flat else x

    def raw(self, x: Tensor) -> Any:
        """Return the network's own output for images [N, C, H, W]."""
        output = self.network(self.prepared(x))
        place = self.info.output_place
        if place is not None and isinstance(output, tuple | list):
            return output[place]
        return output

    def in_torch(self) -> "Classifier":
        """Return the model to search on and to look inside: this one, or a foreign network's stand-in."""
        if isinstance(self.network, ForeignNetwork) and self.network.stand_in is not None:
            return Classifier(self.network.stand_in, self.info).to(self.device)
        return self

    def require_trainable(self) -> None:
        if isinstance(self.network, ForeignNetwork):
            raise untrainable(self.info.name)

    def forward(self, x: Tensor) -> Tensor:
        """Return logits [N, K] for images [N, C, H, W]."""
        if self.info.passes == 1 or self.training:
            return logits_of(self.raw, x, self.info.output)
        draws = [logits_of(self.raw, x, self.info.output) for _ in range(self.info.passes)]
        return torch.stack(draws).mean(0)

    @torch.no_grad()
    def logits(self, x: Tensor) -> Tensor:
        """Return the logits [N, K] for images [N, C, H, W], with no gradient."""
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


def blame_network(error: BaseException) -> str | None:
    """Say where in a user's network an error arose; None if it arose elsewhere, or in one of our own layers."""
    frames = traceback.extract_tb(error.__traceback__)
    entered = [place for place, frame in enumerate(frames) if (frame.filename, frame.name) == (__file__, "raw")]
    if not entered:
        return None
    inside = [frame for frame in frames[entered[-1] + 1 :] if frame.name != "__torch_function__"]
    torch_folder = Path(torch.__file__).parent
    our_folder = Path(__file__).parents[1]
    own = [frame for frame in inside if not Path(frame.filename).is_relative_to(torch_folder)]
    if not inside or any(Path(frame.filename).is_relative_to(our_folder) for frame in own):
        return None
    where = f" in {own[-1].filename}, line {own[-1].lineno}" if own else ""
    return f"The model failed{where}. {brief(error)}"


def load_state(network: nn.Module, state: Mapping[str, Tensor], *, strict: bool = True) -> Any:
    """Load plain weights as being of the network's own version. MNASNet refuses them without one."""
    versioned = OrderedDict(state)
    versioned._metadata = getattr(network.state_dict(), "_metadata", None)  # type: ignore[attr-defined]
    return network.load_state_dict(versioned, strict=strict)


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
        with torch.no_grad():  # or a TorchScript module's weights come out as computed, and cannot be frozen
            return copy.deepcopy(module, computed)
    except Exception as error:
        raise UserError(f"faultlens works on a copy of the model, and copying it failed. {brief(error)}") from error
