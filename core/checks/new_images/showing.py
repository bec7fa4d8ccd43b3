"""Stores what the charts, the map and the pictures of a monitor's run are drawn from."""

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from faultlens.core.checks.new_images.reference import Reference
from faultlens.core.checks.new_images.signals import LAST_LAYER, THUMBNAIL_SIDE, ImageSignals
from faultlens.core.checks.new_images.two_samples import LOOKS
from faultlens.core.engine import Context, Samples
from faultlens.core.engine.pixels import thumbnails_of
from faultlens.core.results import monitoring
from faultlens.core.results.audit import EXAMPLES
from faultlens.core.store.writer import RunWriter

_STRANGEST_MAPPED = 24
_EXAMPLE_SIDE = 128


def store_examples(name: str, images: Samples, ctx: Context, out: RunWriter) -> None:
    """They are drawn at random, and not chosen for showing a change."""
    places = torch.randperm(len(images), generator=ctx.rng("examples"))[:EXAMPLES]
    out.pictures(name, _thumbnails(images, places, _EXAMPLE_SIDE))


def store_sample(
    images: Samples, signals: ImageSignals, new: pd.DataFrame, pictured: Tensor, reference: Reference, out: RunWriter
) -> None:
    """`pictured` masks a random sample of the new images. The strangest others join it on the map."""
    sampled = pictured.nonzero()[:, 0]
    strangest = torch.tensor(new["outlier_score"].nlargest(_STRANGEST_MAPPED).index.to_numpy())
    added = strangest[~pictured[strangest]]
    more = [_thumbnails(images, added, THUMBNAIL_SIDE)] if len(added) else []
    out.pictures(monitoring.MAP_PICTURES, np.concatenate([signals.thumbnails, *more]))
    places = torch.cat([sampled, added])
    features = np.concatenate([signals.spaces[LAST_LAYER][places.numpy()], reference.mapped])
    ids = [*images.take(places).ids, *[""] * len(reference.mapped)]
    out.table(monitoring.MAP_FEATURES, pd.DataFrame(features).rename(columns=str).assign(image=ids))

    shown = ["confidence", "outlier_score", *LOOKS]
    sides = [reference.table[shown].assign(set="Reference"), new[shown].iloc[sampled.numpy()].assign(set="New")]
    out.table(monitoring.DISTRIBUTIONS, pd.concat(sides, ignore_index=True))


def _thumbnails(images: Samples, places: Tensor, side: int) -> NDArray[np.uint8]:
    return thumbnails_of(images.load(places, torch.device("cpu")).x, side).numpy()
