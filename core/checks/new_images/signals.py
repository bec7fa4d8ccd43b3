"""One pass over some images, which keeps a few numbers of each that need no label."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from faultlens.core.checks.clean_pass import CleanPass, classify, projected_to
from faultlens.core.engine import Batch, Classifier, Context, Samples
from faultlens.core.engine.pixels import thumbnails_of
from faultlens.core.evaluation.feature_map import FEATURES
from faultlens.core.inputs.data.identity import stored_sides
from faultlens.core.methods.metrics.case_scores import deepgini

Spaces = dict[str, NDArray[np.float32]]  # ways of describing each image as a vector, by name

LAST_LAYER = "last"
PROPERTIES = "properties"
THUMBNAIL_SIDE = 64
_DEPTHS = (0.25, 0.5, 0.75)  # of the middle layers that are watched
_WIDTH = 32  # numbers kept of each
_LAYOUT_SIDE = 8
_FAINT = 0.01  # added to a divisor, so that a black or flat image has finite properties
_MAX_MARGIN = 1000


@dataclass(frozen=True)
class ImageSignals:
    table: pd.DataFrame  # the prediction, how sure it is, and the image's plain properties
    spaces: Spaces
    clean_pass: CleanPass
    thumbnails: NDArray[np.uint8]  # of the images that were asked for, in the data's order

    @classmethod
    def joined(cls, parts: "Sequence[ImageSignals]") -> "ImageSignals":
        return cls(
            pd.concat([part.table for part in parts], ignore_index=True),
            {name: np.concatenate([part.spaces[name] for part in parts]) for name in parts[0].spaces},
            CleanPass.joined([part.clean_pass for part in parts]),
            np.concatenate([part.thumbnails for part in parts if len(part.thumbnails)] or [parts[0].thumbnails]),
        )


def signals_of(
    model: Classifier, samples: Samples, ctx: Context, *, pictured: Tensor | None = None, keep_scores: bool = False
) -> ImageSignals:
    """`pictured` masks the images to keep a thumbnail of. The seed of `ctx` fixes the projections."""
    wanted = frozenset(() if pictured is None else samples.take(pictured).ids)
    work = partial(_signals, wanted, keep_scores)
    if workers := ctx.workers_for(model):
        found = ImageSignals.joined([part for _, part in workers.map(work, samples, ctx, step=ctx.batch_size)])
    else:
        found = work(model, samples, ctx)
    return replace(found, table=found.table.assign(size=stored_sides(samples).numpy()))


def _signals(
    pictured: frozenset[str], keep_scores: bool, model: Classifier, samples: Samples, ctx: Context
) -> ImageSignals:
    count = len(samples)
    # One tensor for all, since a small one for each batch would pin the freed batches in the heap.
    numbers = torch.zeros(count, 4, device=ctx.device)
    layout = torch.zeros(count, _LAYOUT_SIDE**2, device=ctx.device)
    middle = torch.zeros(count, len(_DEPTHS), _WIDTH, device=ctx.device)
    thumbnails: list[Tensor] = []

    def note(batch: Batch, logits: Tensor) -> None:
        rows = batch.places.to(ctx.device)
        numbers[rows] = torch.stack([_margin(logits), deepgini(model.rule.scores(logits)), *_colour(batch.x)], 1)
        coarse = F.adaptive_avg_pool2d(batch.x.mean(1), _LAYOUT_SIDE).flatten(1)
        layout[rows] = F.normalize(coarse - coarse.mean(1, keepdim=True), eps=_FAINT)
        for depth, calls in enumerate(taken):
            if calls and sum(map(len, calls)) == len(rows) and len({call.shape[1] for call in calls}) == 1:
                middle[rows, depth] = projected_to(torch.cat(calls), _WIDTH, ctx)
            calls.clear()
        if wanted := [row for row, image in enumerate(batch.ids) if image in pictured]:
            thumbnails.append(thumbnails_of(batch.x.cpu()[wanted], THUMBNAIL_SIDE))

    with _middle_layers_inputs(model) as taken:
        seen = classify(
            model, samples, ctx, watched=model.rule.positive, keep_scores=keep_scores, features=FEATURES, also=note
        )
    margin, gini, saturation, warmth = numbers.cpu().numpy().T
    mean, deviation, laplacian = seen.qualities.T
    # Each is relative to the one before it, so that a darker image is not also called flatter and blurrier.
    properties = {
        "brightness": mean,
        "contrast": deviation / (mean + _FAINT),
        "sharpness": laplacian / (deviation + _FAINT),
        "saturation": saturation,
        "warmth": warmth,
    }
    answers = {"prediction": seen.predictions, "confidence": seen.confidence, "margin": margin, "deepgini": gini}
    spaces = {
        LAST_LAYER: seen.features,
        "middle": middle.flatten(1).cpu().numpy(),
        "layout": layout.cpu().numpy(),
        PROPERTIES: np.log(seen.qualities + np.float32(_FAINT)),
    }
    table = pd.DataFrame(answers | properties)
    return ImageSignals(table, spaces, seen, torch.cat(thumbnails).numpy() if thumbnails else np.empty(0, np.uint8))


def _margin(logits: Tensor) -> Tensor:
    """Return by how much the prediction leads. Unlike the confidence, it follows a threshold and never saturates."""
    first, second = logits.topk(2).values.unbind(1)
    return (first - second).nan_to_num(0).clamp_max(_MAX_MARGIN)


def _colour(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the saturation, and how much more red than blue there is. Both are zero for a grey image."""
    level = x.mean((1, 2, 3)) + _FAINT
    return (x.amax(1) - x.amin(1)).mean((1, 2)) / level, (x[:, 0] - x[:, -1]).mean((1, 2)) / level


@contextmanager
def _middle_layers_inputs(model: Classifier) -> Iterator[list[list[Tensor]]]:
    """Yield a list for each depth, to which every call of that layer adds the mean of each channel that it took."""
    layers = [layer for layer in model.network.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    taken: list[list[Tensor]] = [[] for _ in _DEPTHS]

    def note(calls: list[Tensor], layer: nn.Module, inputs: tuple[Any, ...]) -> None:
        if inputs and inputs[0].dim() > 1 and inputs[0].is_floating_point():
            values = inputs[0].movedim(1, -1) if isinstance(layer, nn.Conv2d) else inputs[0]
            calls.append(values.float().mean(list(range(1, values.dim() - 1))) if values.dim() > 2 else values.float())

    with ExitStack() as hooks:
        for calls, depth in zip(taken, _DEPTHS if len(layers) > 1 else (), strict=False):
            layer = layers[max(1, int(depth * len(layers)))]
            hooks.enter_context(layer.register_forward_pre_hook(partial(note, calls)))
        yield taken
