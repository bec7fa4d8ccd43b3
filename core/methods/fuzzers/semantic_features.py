"""CAGFuzz's test of whether a mutant still means what its seed does, by the features of a second model."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from faultlens.core.base import Caveat, Code, UserError
from faultlens.core.engine import Classifier, Context
from faultlens.core.engine.inspection.activations import Recorder
from faultlens.core.engine.losses import Model
from faultlens.core.engine.speed.mixed import in_mixed_precision
from faultlens.core.engine.speed.tuning import tuned_copy
from faultlens.core.methods.fuzzers.cyclegans import family_of

_USUAL_MODEL = "timm:resnet18.a1_in1k"
_PAPERS_MODEL = "vgg19"
_PAPERS_THRESHOLD = 0.9
_MIN_SIDE = 64
_MAX_AT_ONCE = 32
# A threshold is calibrated on so many images, to let through this quantile's share of unrelated pairs at most.
_MIN_TO_CALIBRATE = 12
_MAX_TO_CALIBRATE = 60
_UNRELATED_QUANTILE = 0.95


class SemanticFeatures:
    """Turns images into vectors of length 1, whose dot product says how alike in meaning they are."""

    def __init__(self, tested: Classifier, asked: str | None, layer: str, example: Tensor, ctx: Context) -> None:
        """`asked` names the model that the user wants the features of, if any. `layer` is hidden or output."""
        model = _feature_model(tested, asked, ctx)
        self.name = model.info.name
        self._asked = asked
        self._at_once = min(_MAX_AT_ONCE, ctx.batch_size)
        self._channels, *self._size = model.info.shape
        if model.info.source == _USUAL_MODEL:  # it pools over any size, and small images gain little from 224
            self._size = [min(self._size[0], max(_MIN_SIDE, side)) for side in example.shape[2:]]
            self._read = _quick_reader(model, layer, self._fitted(example))
        else:
            self._read = _recording_reader(model, layer, self._fitted(example))

    @torch.no_grad()
    def __call__(self, x: Tensor) -> Tensor:
        return F.normalize(torch.cat([self._read(self._fitted(part)) for part in x.split(self._at_once)]))

    def usual_threshold(self, ctx: Context) -> float:
        """Return the paper's 0.9, or less: what only one in twenty pairs of images of different classes exceeds.

        The 0.9 was chosen for VGG-19. Under other features it can reject every mutant.
        """
        if self._asked == _PAPERS_MODEL or ctx.resources is None:
            return _PAPERS_THRESHOLD
        data = ctx.resources.data
        count = min(_MAX_TO_CALIBRATE, max(_MIN_TO_CALIBRATE, ctx.batch_size))
        few, _ = data.test.split(count, ctx.rng("calibration"))
        batch = few.load(torch.arange(len(few)), ctx.device)
        features = self(batch.x)
        groups = batch.y if data.labelled else batch.places.to(ctx.device)
        unrelated = (features @ features.T)[groups[:, None] != groups]
        if len(unrelated) == 0:
            return _PAPERS_THRESHOLD
        return min(_PAPERS_THRESHOLD, float(unrelated.quantile(_UNRELATED_QUANTILE)))

    def _fitted(self, x: Tensor) -> Tensor:
        if x.shape[1] != self._channels:
            x = x.mean(1, keepdim=True).expand(-1, self._channels, -1, -1)
        if list(x.shape[2:]) != self._size:
            x = F.interpolate(x, self._size, mode="bilinear")
        return x


def _recording_reader(model: Classifier, layer: str, example: Tensor) -> Model:
    recorder = Recorder(model, example)

    def read(x: Tensor) -> Tensor:
        trace = recorder(x)
        return trace.logits if layer == "output" else trace.layers[trace.hidden]

    return read


def _quick_reader(usual: Classifier, layer: str, example: Tensor) -> Model:
    """Without its head the usual model gives its last hidden layer, so it can be tuned as for a search."""
    if layer == "hidden":
        usual.network.fc = nn.Identity()
    tuned = tuned_copy(usual, example)
    mixed = in_mixed_precision(tuned, example)
    return mixed.roughly if mixed else tuned


def _feature_model(tested: Classifier, asked: str | None, ctx: Context) -> Classifier:
    """Return the model that judges meaning. The one under test would filter out its own failures."""
    if ctx.resources is None:
        raise UserError("CAGFuzz needs a second model, to judge meaning. Run it through `generate`.")
    if asked:
        name = f"torchvision:{asked}" if asked == _PAPERS_MODEL else asked
        return ctx.resources.other_model(name, any_size=True)
    cause = "is the model under test"
    for name in (_USUAL_MODEL, *_stand_ins(tested, ctx)):
        try:
            model = ctx.resources.other_model(name, any_size=True)
        except UserError:
            cause = "needs timm and, once, a network"
            continue
        if model.fingerprint() != tested.fingerprint():
            text = f"CAGFuzz judged meaning with {name}: {_USUAL_MODEL} {cause}."
            ctx.warn(Caveat(Code.SEARCH_NOTE, text), when=name != _USUAL_MODEL)
            return model
    raise UserError("CAGFuzz found no model to judge meaning. Give one as --set features=NAME.")


def _stand_ins(tested: Classifier, ctx: Context) -> list[str]:
    """Return built-in models that may serve in place of the usual one, best first."""
    family = "mnist" if family_of(ctx) == "mnist" else "fashion-mnist"
    grey = [f"lenet4@{family}", f"lenet5@{family}"]
    if tested.info.shape[0] == 3:
        return ["resnet20@cifar10", *grey]
    return grey
