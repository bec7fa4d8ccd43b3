"""Finds and loads the CycleGAN that CAGFuzz mutates with: a shipped one, or one that a run has trained."""

from importlib.resources import files

import torch
from safetensors.torch import load
from torch import Tensor

from faultlens.core.base import Caveat, Code, UserError
from faultlens.core.base.model_names import CYCLEGAN
from faultlens.core.engine import Context
from faultlens.core.inputs.models import zoo
from faultlens.core.inputs.models.cyclegan import CycleGAN
from faultlens.core.store.run import WEIGHTS_FILE
from faultlens.core.store.workspace import is_run_id


def load_cyclegan(asked: str | None, channels: int, ctx: Context) -> CycleGAN:
    """Return the frozen CycleGAN of this name or run, on the CPU. Without one, take that which suits the data."""
    family = family_of(ctx)
    name = asked or _suitable(family, channels)
    weights = _weights(name, ctx)
    if weights["there.down.0.0.weight"].shape[1] != channels:
        raise UserError(f"The generator {name} is not for images with {channels} channels. Train one for this data.")
    text = f"CAGFuzz used the generator trained on {name}. For this data's own: `faultlens train --model cyclegan`."
    ctx.warn(Caveat(Code.SEARCH_NOTE, text), when=asked is None and name != family)
    with torch.device("meta"):  # no random weights, which would draw on the caller's random state
        gan = CycleGAN(channels)
    gan.load_state_dict(weights, assign=True)
    return gan.requires_grad_(False)


def family_of(ctx: Context) -> str | None:
    """Return the named data set that the run's images are, or that a file of them is named after."""
    if ctx.resources is None:
        return None
    data = ctx.resources.data
    return data.family or next((name for name in zoo.generators() if data.name.lower().startswith(name)), None)


def _suitable(family: str | None, channels: int) -> str:
    if family is not None and family in zoo.generators():
        return family
    return "cifar10" if channels == 3 else "fashion-mnist"


def _weights(name: str, ctx: Context) -> dict[str, Tensor]:
    if ctx.resources and is_run_id(name):
        run = ctx.resources.workspace.find(name)
        if run.request.model != CYCLEGAN or not run.is_done:
            raise UserError(f"Run {name} is not a finished run of `faultlens train --model cyclegan`.")
        return load((run.folder / WEIGHTS_FILE).read_bytes())
    shipped = zoo.generators()
    if name not in shipped:
        raise UserError(f"generator must be a run's id, or one of {', '.join(shipped)}, not {name!r}.")
    return load((files("faultlens.assets") / "weights" / shipped[name]["file"]).read_bytes())
