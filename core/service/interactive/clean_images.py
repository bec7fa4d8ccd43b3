"""Clean images that a run names but did not store."""

import numpy as np
import torch
from numpy.typing import NDArray

from faultlens.core.base import UserError
from faultlens.core.engine import Context
from faultlens.core.engine.pixels import to_bytes
from faultlens.core.studies.runner.subject import ModelSubject


class DataChanged(UserError):
    """The same names may now stand for other images."""


def clean_images(subject: ModelSubject, ctx: Context, run: str, images: list[str]) -> NDArray[np.uint8]:
    """Return the images with these ids as the model sees them, if the data is still what the run had."""
    data = subject.data
    stored = subject.loader.workspace.find(run)
    samples = data.test
    if stored.request.split == "train" and data.train is not None:
        samples = data.train
    places = {image: place for place, image in enumerate(samples.ids)}
    if stored.env["data"]["fingerprint"] != data.fingerprint or not places.keys() >= set(images):
        raise DataChanged(f"The data {data.name} has changed since the run was made.")
    batch = samples.load(torch.tensor([places[image] for image in images]), torch.device("cpu"))
    return to_bytes(batch.x).numpy()
