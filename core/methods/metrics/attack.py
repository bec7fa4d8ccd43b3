"""DEEPSEC's measures of an attack's successes, as CovTesting and DRTest use them."""

import torch
import torch.nn.functional as F
from PIL import Image, ImageFilter
from torch import Tensor

from faultlens.core.engine import Classifier
from faultlens.core.engine.decision import predicted
from faultlens.core.engine.pillow import after_jpeg, through_pillow
from faultlens.core.engine.pixels import LEVELS
from faultlens.core.methods.metrics.case_scores import distances
from faultlens.core.methods.metrics.ssim import ssim

_BLUR_RADIUS = 0.5
_JPEG_QUALITY = 90


def attack_metrics(model: Classifier, x: Tensor, seeds: Tensor, y: Tensor, at_once: int = 1) -> dict[str, Tensor]:
    """Return each measure [N] of the failures `x`. A call of the model has room for `at_once` such batches."""
    shown = torch.cat([x, through_pillow(_blurred, x), after_jpeg(x, _JPEG_QUALITY)])
    logits, blurred, compressed = torch.cat([model.logits(some) for some in shown.split(at_once * len(x))]).chunk(3)
    p = model.rule.probabilities(logits)
    top = p.gather(1, logits.topk(2).indices)  # of the predicted class, and of the next
    sizes = distances(x, seeds)
    return {
        "acac": top[:, 0],
        "actc": p.gather(1, y[:, None])[:, 0],
        **{f"ald_{norm}": size for norm, size in sizes.items()},
        "ald_l2_relative": sizes["l2"] / seeds.flatten(1).norm(dim=1),
        "ald_linf_relative": sizes["linf"] / seeds.flatten(1).amax(1),
        "ass": ssim(x, seeds),
        "psd": psd(x, seeds),
        "psd_inverse": psd(x, seeds, inverse=True),
        "nte": top[:, 0] - top[:, 1],
        "rgb": (predicted(blurred) != y).float(),
        "ric": (predicted(compressed) != y).float(),
    }


def psd(x: Tensor, seeds: Tensor, *, inverse: bool = False) -> Tensor:
    """Return the change, weighted by how flat the seed is around each value: by 1 - s, or by the paper's 1 / s."""
    padded = F.pad(seeds, (1, 1, 1, 1), mode="reflect" if min(seeds.shape[2:]) > 1 else "replicate")
    height, width = seeds.shape[2:]
    gaps = [padded[:, :, i : i + height, j : j + width] - seeds for i in range(3) for j in range(3)]
    mean = sum(gaps) / len(gaps)
    square = sum(gap.square() for gap in gaps) / len(gaps)
    spread = torch.as_tensor(square - mean * mean).clamp_min(0).sqrt()
    weight = 1 / spread.clamp_min(1 / LEVELS) if inverse else 1 - spread
    return ((x - seeds).abs() * weight).flatten(1).sum(1)


def _blurred(image: Image.Image) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(_BLUR_RADIUS))
