"""The one pass over the untouched images. It keeps a few numbers of each, and no pixels."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from faultlens.core.checks.label_file import other_columns
from faultlens.core.engine import Batch, Classifier, Context, Data, Samples
from faultlens.core.engine.decision import predicted
from faultlens.core.inputs.data.identity import content_digests
from faultlens.core.results.per_image import POSITIVE_PROBABILITY, PROBABILITIES
from faultlens.core.store.writer import RunWriter

QUALITIES = ("brightness", "contrast", "sharpness")
_FEATURES = 32
_DIGITS = 6
_TINY = 1e-30
_LIKELIEST = 10  # classes whose probabilities are kept for each image


@dataclass(frozen=True)
class CleanPass:
    """Each array has a row for each image. Where the model gave NaN, its prediction is -1 and the rest is NaN."""

    predictions: NDArray[np.int64]
    confidence: NDArray[np.float64]
    label_probability: NDArray[np.float64]
    qualities: NDArray[np.float32]  # [N, 3], in the order of `QUALITIES`
    features: NDArray[np.float32]  # [N, 32], unless more were asked for: what the model's last layer takes, at length 1
    likeliest: pd.DataFrame  # the table `probabilities`, without its column `image`
    watched: NDArray[np.float64] | None  # the probability of one class, if asked for
    is_unsure: NDArray[np.bool_] | None  # if the model has such a band
    scores: NDArray[np.float32] | None  # the logits [N, K], if asked for: with many classes they are large

    @classmethod
    def joined(cls, parts: "Sequence[CleanPass]") -> "CleanPass":
        arrays: dict[str, Any] = {
            name: None if first is None else np.concatenate([getattr(part, name) for part in parts])
            for name, first in vars(parts[0]).items()
            if name != "likeliest"
        }
        return cls(**arrays, likeliest=pd.concat([part.likeliest for part in parts], ignore_index=True))


def classify(
    model: Classifier,
    samples: Samples,
    ctx: Context,
    *,
    watched: int | None = None,
    keep_scores: bool = False,
    features: int = _FEATURES,
    also: Callable[[Batch, Tensor], None] | None = None,
) -> CleanPass:
    """`also` is shown each batch with its logits, so that nothing else needs a pass of its own."""
    if also is None and (workers := ctx.workers_for(model)):
        work = partial(classify, watched=watched, keep_scores=keep_scores, features=features)
        return CleanPass.joined([part for _, part in workers.map(work, samples, ctx, step=ctx.batch_size)])
    # One tensor for all, as in the driver: a small one for each batch would pin the freed batches in the heap.
    count = len(samples)
    predictions = torch.empty(count, dtype=torch.long, device=ctx.device)
    log_probabilities = torch.empty(count, 2, device=ctx.device)
    qualities = torch.empty(count, len(QUALITIES), device=ctx.device)
    projected = torch.empty(count, features, device=ctx.device)
    kept = torch.empty(count if keep_scores else 0, len(model.info.classes))
    width = min(_LIKELIEST, len(model.info.classes))
    top = torch.empty(count, width, device=ctx.device)
    top_classes = torch.empty(count, width, dtype=torch.int32, device=ctx.device)
    of_watched = torch.empty(count, device=ctx.device)
    done = 0
    with _last_layers_input(model) as latest:
        for batch in samples.batches(ctx.batch_size, ctx.device):
            ctx.check()
            logits = model.logits(batch.x)
            rows = slice(done, done + len(logits))
            scores = model.rule.scores(logits)
            predictions[rows] = predicted(logits)
            predicted_and_label = torch.stack([predictions[rows].clamp_min(0), batch.y], 1)
            log_probabilities[rows] = scores.log_softmax(1).gather(1, predicted_and_label)
            qualities[rows] = _qualities(batch.x)
            projected[rows] = projected_to(_hidden(latest, scores), features, ctx)
            probabilities = scores.softmax(1)
            top[rows], top_classes[rows] = probabilities.topk(width)
            of_watched[rows] = probabilities[:, watched or 0]
            if keep_scores:
                kept[rows] = scores
            if also:
                also(batch, logits)
            done += len(logits)
            ctx.progress(done, count)
    confidence, label_probability = np.exp(log_probabilities.cpu().numpy().astype(np.float64)).T  # tiny ones stay apart
    if not model.rule.has_scores:
        confidence, label_probability = np.full((2, count), np.nan)
    likeliest = pd.DataFrame(top_classes.cpu().numpy()).add_prefix("class_")
    likeliest = likeliest.join(pd.DataFrame(top.cpu().numpy()).add_prefix("p_"))
    is_unsure = None
    if band := model.rule.unsure:
        deciding = _tidied(top[:, 0] if model.rule.positive is None else of_watched)
        is_unsure = (band[0] <= deciding) & (deciding <= band[1])
    return CleanPass(
        likeliest=likeliest,
        watched=None if watched is None else _tidied(of_watched),
        is_unsure=is_unsure,
        predictions=predictions.cpu().numpy(),
        confidence=confidence,
        label_probability=label_probability,
        qualities=qualities.cpu().numpy(),
        features=projected.cpu().numpy(),
        scores=kept.numpy() if keep_scores else None,
    )


def _tidied(probabilities: Tensor) -> NDArray[np.float64]:
    """Drop the last digit, which the way through logits and back may have changed: a model's own 0.2 is 0.2 again."""
    values = probabilities.cpu().numpy().astype(np.float64)
    scale = 10.0 ** (_DIGITS - np.ceil(np.log10(np.nan_to_num(values).clip(_TINY))))
    return np.asarray(np.round(values * scale) / scale)


def _qualities(x: Tensor) -> Tensor:
    """Return the mean grey level, its standard deviation, and the root mean square of its Laplacian [N, 3]."""
    grey = x.mean(1)
    padded = nn.functional.pad(grey[:, None], (1, 1, 1, 1), mode="replicate")[:, 0]
    laplacian = padded[:, :-2, 1:-1] + padded[:, 2:, 1:-1] + padded[:, 1:-1, :-2] + padded[:, 1:-1, 2:] - 4 * grey
    sharpness = laplacian.square().mean((1, 2)).sqrt()
    return torch.stack([grey.mean((1, 2)), grey.std((1, 2), correction=0), sharpness], 1)


@contextmanager
def _last_layers_input(model: Classifier) -> Iterator[list[Tensor]]:
    """Yield a list that holds what the latest dense or convolutional layer took, if the model has such modules."""
    latest: list[Tensor] = []

    def note(layer: nn.Module, inputs: tuple[Any, ...]) -> None:
        latest[:] = inputs[:1]

    with ExitStack() as hooks:
        for layer in model.network.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                hooks.enter_context(layer.register_forward_pre_hook(note))
        yield latest


def _hidden(latest: list[Tensor], logits: Tensor) -> Tensor:
    """The logits stand in where no layer can be seen, as in an ONNX file."""
    hidden = latest.pop() if latest else logits
    if hidden.dim() < 2 or len(hidden) != len(logits) or not hidden.is_floating_point():
        return logits
    if hidden.dim() == 4:
        return hidden.mean((2, 3)).float()
    return hidden.flatten(1).float()


def projected_to(hidden: Tensor, width: int, ctx: Context) -> Tensor:
    """A random projection keeps distances, and the memory small."""
    projection = torch.randn(hidden.shape[1], width, generator=ctx.rng("projection")).to(hidden.device)
    return nn.functional.normalize(hidden.nan_to_num(0, 0, 0) @ projection)


def image_table(seen: CleanPass, samples: Samples, data: Data) -> pd.DataFrame:
    labels = samples.labels.numpy()
    own: dict[str, Any] = {
        "image": samples.ids,
        "digest": content_digests(samples),
        "label": labels,
        "prediction": seen.predictions,
        "confidence": seen.confidence,
        "label_probability": seen.label_probability,
        "clean": seen.predictions == labels,
    }
    optional = {POSITIVE_PROBABILITY: seen.watched, "unsure": seen.is_unsure}
    own |= {name: values for name, values in optional.items() if values is not None}
    return pd.DataFrame(own).join(other_columns(data, samples))


def store_probabilities(seen: CleanPass, samples: Samples, model: Classifier, out: RunWriter) -> None:
    """Store what `compare` needs for the largest gap between two models."""
    if model.rule.has_scores:
        out.table(PROBABILITIES, seen.likeliest.assign(image=samples.ids))


def confusion_table(images: pd.DataFrame) -> pd.DataFrame:
    return images[["label", "prediction"]].value_counts().sort_index().reset_index()


def class_table(images: pd.DataFrame, names: Sequence[str], written: Mapping[str, int]) -> pd.DataFrame:
    as_written = {index: label for label, index in written.items()}
    right = images.groupby("label")["clean"].agg(["sum", "size"])
    table = pd.DataFrame({"index": range(len(names)), "name": names})
    return table.assign(
        label_in_data=[as_written.get(index, "" if written else str(index)) for index in range(len(names))],
        images=right["size"].reindex(table.index, fill_value=0),
        right=right["sum"].reindex(table.index, fill_value=0),
    )
