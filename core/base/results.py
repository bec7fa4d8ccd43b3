"""The records that several studies' results share. A study's own result is typed in its view."""

from typing import TypedDict

from faultlens.core.base.rates import Rate

UNCHANGED = "clean"  # the `method` of a case that is a mistake on an untouched image

Accuracies = dict[str, Rate]  # clean, replayed and fresh; after training on corruptions also corrupted, seen, unseen
Metrics = dict[str, float | Rate | None]


class Blend(TypedDict):
    """What `max_clean_drop` chose."""

    share: float  # of the trained weights; at 0 the model is the original
    drop: float  # of clean accuracy, on the images that it was chosen by
    limit: float
    images: int


class Gain(TypedDict):
    """Accuracy after minus before, on the same images, with its 95% interval."""

    mean: float
    low: float | None
    high: float | None


class CorruptionChange(TypedDict):
    name: str
    seen: bool  # in training
    before: Rate
    after: Rate
    gain: Gain
