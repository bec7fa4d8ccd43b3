"""Images that trained a model and could still be taken for test images, as in data without splits."""

from dataclasses import replace

import torch
from torch import Tensor

from faultlens.core.base.errors import UserError
from faultlens.core.engine.samples import Samples
from faultlens.core.evaluation.cases import as_samples
from faultlens.core.models.blueprint import Blueprint
from faultlens.core.runner.subject import DataSubject, ModelSubject, TrainingSubject


def training_digests(subject: TrainingSubject) -> set[bytes]:
    """Return those that a model trained on this subject will have seen."""
    found = set(subject.blueprint.trained_on)
    if subject.data.train is None:
        found.update(subject.train.digests())
    if subject.cases is not None and subject.cases.about.get("split") == "test":
        found.update(as_samples(subject.cases, seeds=True).digests())
    return found


def without_training_images(subject: DataSubject) -> DataSubject:
    """Take them out of the test split, before `--limit` draws from it."""
    test = subject.data.test
    unseen = test.take(~_seen(subject.blueprint, test))
    if len(unseen) == 0:
        raise UserError("The model was trained on every one of these images, so none is left to test it on.")
    return subject.with_data(replace(subject.data, test=unseen))


def training_images_used(subject: ModelSubject) -> int:
    """Return how many of them a study reports on as test images."""
    if subject.reported is None or subject.request.split != "test":
        return 0
    return int(_seen(subject.blueprint, subject.reported).sum())


def training_notes(subject: ModelSubject) -> list[str]:
    count = training_images_used(subject)
    if subject.reported is None or not count:
        return []
    return [
        f"{count:,} of these {len(subject.reported):,} images were used to train this model, so they flatter it. To "
        "leave them out, evaluate on held-out images only: --set held_out=true."
    ]


def _seen(blueprint: Blueprint, images: Samples) -> Tensor:
    if not blueprint.trained_on:
        return torch.zeros(len(images), dtype=torch.bool)
    return torch.tensor([digest in blueprint.trained_on for digest in images.digests()])
