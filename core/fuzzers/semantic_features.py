"""CAGFuzz's test of whether a mutant still means what its seed does, by the features of a second model."""

import torch
import torch.nn.functional as F
from torch import Tensor

from faultlens.core.base.errors import UserError
from faultlens.core.engine.classifier import Classifier
from faultlens.core.engine.inspection.activations import Recorder
from faultlens.core.engine.runtime.context import Context
from faultlens.core.models import zoo

_USUAL_JUDGE = "timm:resnet18.a1_in1k"
_PAPERS_THRESHOLD = 0.9
_LEAST_SIDE = 64


class Meaning:
    def __init__(self, model: Classifier, name: str | None, layer: str, example: Tensor, ctx: Context) -> None:
        """`model` is the one under test, and `name` the judge that the user asked for, if any."""
        judge = _judge(model, name, ctx)
        self.name, self._asked, self._layer, self._at_once = judge.info.name, name, layer, min(32, ctx.batch_size)
        self._channels, *self._size = judge.info.shape
        if judge.info.source == _USUAL_JUDGE:  # it pools over any size, and small images gain little from 224
            self._size = [min(self._size[0], max(_LEAST_SIDE, side)) for side in example.shape[2:]]
        self._recorder = Recorder(judge, self._fitted(example))

    @torch.no_grad()
    def features(self, x: Tensor) -> Tensor:
        """Return a vector of length 1 for each image."""
        traces = (self._recorder(self._fitted(part)) for part in x.split(self._at_once))
        parts = [trace.logits if self._layer == "output" else trace.layers[trace.hidden] for trace in traces]
        return F.normalize(torch.cat(parts))

    def usual_threshold(self, ctx: Context) -> float:
        """Return the paper's 0.9, or less: what only one in twenty pairs of images of different classes exceeds.

        The 0.9 was chosen for VGG-19. Under other features it can reject every mutant.
        """
        if self._asked == "vgg19" or ctx.resources is None:
            return _PAPERS_THRESHOLD
        few = ctx.resources.data.test.split(min(60, max(12, ctx.batch_size)), ctx.rng("calibration"))[0]
        batch = few.load(torch.arange(len(few)), ctx.device)
        features = self.features(batch.x)
        kinds = batch.y if ctx.resources.data.labelled else batch.places.to(ctx.device)
        strangers = (features @ features.T)[kinds[:, None] != kinds]
        return min(_PAPERS_THRESHOLD, float(strangers.quantile(0.95))) if len(strangers) else _PAPERS_THRESHOLD

    def _fitted(self, x: Tensor) -> Tensor:
        x = x if x.shape[1] == self._channels else x.mean(1, keepdim=True).expand(-1, self._channels, -1, -1)
        return x if list(x.shape[2:]) == self._size else F.interpolate(x, self._size, mode="bilinear")


def _judge(model: Classifier, asked: str | None, ctx: Context) -> Classifier:
    """Return the model that judges meaning. The one under test would filter out its own failures."""
    if ctx.resources is None:
        raise UserError("CAGFuzz needs a second model, to judge meaning. Run it through `generate`.")
    if asked:
        name = "torchvision:vgg19" if asked == "vgg19" else asked
        return ctx.resources.other_model(name, any_size=True)
    home = "mnist" if family_of(ctx) == "mnist" else "fashion-mnist"
    stand_ins = ["resnet20@cifar10"] * (model.info.shape[0] == 3) + [f"lenet4@{home}", f"lenet5@{home}"]
    cause = "is the model under test"
    for name in (_USUAL_JUDGE, *stand_ins):
        try:
            judge = ctx.resources.other_model(name, any_size=True)
        except UserError:
            cause = "needs timm and, once, a network"
            continue
        if judge.weights_hash() != model.weights_hash():
            ctx.warn(f"CAGFuzz judged meaning with {name}: {_USUAL_JUDGE} {cause}.", name != _USUAL_JUDGE)
            return judge
    raise UserError("CAGFuzz found no model to judge meaning. Give one as --set features=NAME.")


def family_of(ctx: Context) -> str | None:
    """Return the named data set that the run's images are, or that a file of them is named after."""
    if ctx.resources is None:
        return None
    data = ctx.resources.data
    return data.family or next((name for name in zoo.generators() if data.name.lower().startswith(name)), None)
