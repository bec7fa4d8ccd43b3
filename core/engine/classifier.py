"""Any image classifier behind one face: pixels in [0, 1] in, logits out."""

import hashlib
import math
import traceback
from collections import OrderedDict
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, TypeVar

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from faultlens.core.base import Caveat, UserError, brief
from faultlens.core.base.model_names import untrainable
from faultlens.core.engine.copying import independent_copy
from faultlens.core.engine.decision import DecisionRule, predicted
from faultlens.core.engine.outputs import deciding_logits, logits_of
from faultlens.core.engine.predictor import Capabilities
from faultlens.core.engine.preprocessing import Preprocessing
from faultlens.core.engine.randomness import SEEDS, drawing_from

ModuleT = TypeVar("ModuleT", bound=nn.Module)

SIXTEEN_BITS = (torch.float16, torch.bfloat16)


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    name: str  # as people see it
    source: str  # what `--model` takes to build the network again
    shape: tuple[int, ...]  # channels, height and width of an input
    classes: tuple[str, ...]
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    rule: DecisionRule = field(default_factory=DecisionRule)
    output: str = "logits"  # one of the kinds in `outputs`
    passes: int = 1  # above 1 for a model that stays random in eval mode, whose logits a search averages
    one_at_a_time: bool = False  # its answer for an image depends on the rest of the batch
    lone_image: Literal["as it is", "unsqueezed", "doubled"] = "as it is"  # how it is given a batch of one
    arguments: tuple[str, ...] = ()  # what `--model-arg` takes to build the network again
    flat: bool = False  # it takes each image as one row
    detached: bool = False  # it fails on images that carry a gradient, as a step in NumPy does
    output_place: int | None = None  # of the class scores, among several outputs
    # Of several sigmoid outputs, the one that is tested, and the names of all. The `classes` are then no and yes.
    output_column: int | None = None
    output_names: tuple[str, ...] = ()
    notes: tuple[Caveat, ...] = ()  # about how it was loaded


class ExternalRuntime(nn.Module):
    """A network that another runtime runs. Its answers come from there, and it cannot be trained."""

    surrogate: nn.Module | None  # a torch network that was seen to agree with it, for gradients and neurons
    is_rough = False  # it computes in 16 bits or fewer, so that its surrogate agrees only roughly
    is_random = False  # it is known to draw random numbers
    queries_left: float = math.inf  # images that it may still be sent
    mixes_images = False  # its answer for an image is known to depend on the rest of the batch

    @property
    def capabilities(self) -> Capabilities:
        has_surrogate = self.surrogate is not None
        return Capabilities(gradients=has_surrogate, layers=has_surrogate, trainable=False)

    @property
    def takes_rows(self) -> bool:
        """Whether it lays each image out as one row."""
        return False

    def find_surrogate(self, x: Tensor) -> str | None:
        """Set `surrogate` if one agrees on these inputs. Otherwise say why there is none."""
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
        first = next((weight for weight in network.parameters() if weight.is_floating_point()), self.mean)
        self.input_type = first.dtype if first.dtype in SIXTEEN_BITS else None
        self.is_for_searching = False  # so that none of its answers counts
        self.eval()
        for weight in self.parameters():
            weight.requires_grad = False

    @property
    def device(self) -> torch.device:
        return self.mean.device

    @property
    def rule(self) -> DecisionRule:
        return self.info.rule

    @property
    def capabilities(self) -> Capabilities:
        if isinstance(self.network, ExternalRuntime):
            own = replace(self.network.capabilities, takes_batches=False)
        else:
            own = Capabilities(takes_batches=self.info.passes == 1 and not self.info.one_at_a_time)
        return replace(own, gradients=own.gradients and not self.info.detached)

    @property
    def queries_left(self) -> float:
        return self.network.queries_left if isinstance(self.network, ExternalRuntime) else math.inf

    def prepared(self, x: Tensor) -> Tensor:
        """Return what the network takes for images [N, C, H, W]."""
        steps = self.info.preprocessing
        if self.info.detached:
            x = x.detach()
        if steps.bgr:
            x = x.flip(1)
        # A copy in any case: some networks normalise their input in place.
        x = (x - self.mean) / self.std if steps.mean or steps.std else x.clone()
        if self.input_type:
            x = x.to(self.input_type)
        return x.flatten(1) if self.info.flat else x

    def raw(self, x: Tensor) -> Any:
        """Return the network's own output for images [N, C, H, W]."""
        with _KeepingTheBatchAxis() if self.info.lone_image == "unsqueezed" and len(x) == 1 else nullcontext():
            output = self.network(self.prepared(x))
        place = self.info.output_place
        if place is not None and isinstance(output, tuple | list):
            return output[place]
        return output

    def in_torch(self) -> "Classifier":
        """Return the model to search on and to look inside: this one, or an external runtime's surrogate."""
        if isinstance(self.network, ExternalRuntime) and self.network.surrogate is not None:
            return Classifier(self.network.surrogate, replace(self.info, one_at_a_time=False)).to(self.device)
        return self

    def require_trainable(self) -> None:
        if not self.capabilities.trainable:
            raise untrainable(self.info.name, "an ONNX file" if self.capabilities.float_input else "a function")

    def scores(self, x: Tensor) -> Tensor:
        """Return the logits [N, K] before a last softmax or sigmoid. Where that rounds to a tie, they do not."""
        return logits_of(self.raw, x, self.info.output, self.info.output_column)

    def in_one_call(self, x: Tensor) -> Tensor:
        """Return logits [N, K] for the batch `x`: the network's output, with the rule applied."""
        if self.info.lone_image == "doubled" and len(x) == 1:
            return self.in_one_call(torch.cat([x, x]))[:1]
        return deciding_logits(self.raw, x, self.info.output, self.info.output_column, self.rule)

    def forward(self, x: Tensor) -> Tensor:
        """Return logits [N, K] for images [N, C, H, W]. A random model's are a mean, which is for searching only."""
        if self.training:
            return self.scores(x)
        if self.info.passes == 1:
            return self._one_pass(x)
        with drawing_from(int(torch.randint(SEEDS, ())), self.network, x.device):
            return torch.stack([self._one_pass(x) for _ in range(self.info.passes)]).mean(0)

    @torch.no_grad()
    def logits(self, x: Tensor) -> Tensor:
        """Return the logits [N, K] that count, with no gradient. Their argmax is the model's own answer."""
        if self.info.passes == 1 or self.training or self.is_for_searching:
            return self.forward(x)
        # Each image has a draw of its own, whatever its batch, and gets the same one whenever it is shown again.
        run_seed = str(torch.initial_seed()).encode()
        found = []
        for image, pixels in zip(x.split(1), x.cpu().split(1), strict=True):
            digest = hashlib.sha256(run_seed + pixels.numpy().tobytes()).digest()
            with drawing_from(int.from_bytes(digest) % SEEDS, self.network, x.device):
                found.append(self.in_one_call(image))
        return torch.cat(found)

    def predict(self, x: Tensor) -> Tensor:
        """Return the classes [N] of images [N, C, H, W] with pixels in [0, 1]; -1 where the model gives NaN."""
        return predicted(self.logits(x))

    def _one_pass(self, x: Tensor) -> Tensor:
        if self.info.one_at_a_time:
            return torch.cat([self.in_one_call(image) for image in x.split(1)])
        return self.in_one_call(x)

    def weights(self) -> dict[str, Tensor]:
        """Return a plain copy of the network's state, under the network's own keys."""
        return {
            key: value.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
            for key, value in self.network.state_dict().items()
            if isinstance(value, Tensor) and not value.is_quantized
        }

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        weights = self.weights()
        if isinstance(self.network, ExternalRuntime):  # stored runs know such a model by a hash of these keys
            weights = {key.replace("surrogate.", "stand_in.", 1): value for key, value in weights.items()}
        for key, value in sorted(weights.items()):
            digest.update(key.encode() + value.flatten().view(torch.uint8).numpy().tobytes())
        return digest.hexdigest()


class _KeepingTheBatchAxis(TorchFunctionMode):
    """Has a bare `squeeze()` treat a batch of one image as it treats any other."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.squeeze, Tensor.squeeze) and len(args) == 1 and not kwargs and args[0].shape[:1] == (1,):
            return args[0].squeeze().unsqueeze(0)
        return func(*args, **(kwargs or {}))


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
    try:
        return independent_copy(module)
    except Exception as error:
        raise UserError(f"faultlens works on a copy of the model, and copying it failed. {brief(error)}") from error
