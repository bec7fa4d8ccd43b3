"""Images that trained a model and could still be taken for test images, as in data without splits."""

from dataclasses import replace

import torch
from torch import Tensor

from faultlens.core.base.errors import UserError
from faultlens.core.engine.samples import Samples
from faultlens.core.evaluation.cases import as_samples
from faultlens.core.runner.inputs import Inputs


def training_digests(inputs: Inputs) -> set[bytes]:
    """Return those that a model trained on these inputs will have seen."""
    found = set(inputs.plan.trained_on).union(inputs.train.digests() if inputs.data.train is None else ())
    if inputs.cases is not None and inputs.cases.about.get("split") == "test":
        found.update(as_samples(inputs.cases, seeds=True).digests())
    return found


def leave_out_training_images(inputs: Inputs) -> None:
    """Take them out of the test split, before `--limit` draws from it."""
    unseen = inputs.data.test.take(~_seen(inputs, inputs.data.test))
    if len(unseen) == 0:
        raise UserError("The model was trained on every one of these images, so none is left to test it on.")
    inputs.data = replace(inputs.data, test=unseen)


def training_images_used(inputs: Inputs) -> int:
    """Return how many of them a study has reported on as test images."""
    used = inputs.images_used()
    return 0 if used is None or inputs.request.split != "test" else int(_seen(inputs, used).sum())


def training_notes(inputs: Inputs) -> list[str]:
    used, count = inputs.images_used(), training_images_used(inputs)
    if used is None or not count:
        return []
    return [
        f"{count:,} of these {len(used):,} images were used to train this model, so they flatter it. To leave them "
        "out, evaluate on held-out images only: --set held_out=true."
    ]


def _seen(inputs: Inputs, images: Samples) -> Tensor:
    known = inputs.plan.trained_on
    return torch.tensor([one in known for one in images.digests()] if known else [False] * len(images))
