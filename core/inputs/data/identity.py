"""Knows an image by its content, whatever its name and whatever size a model takes it at."""

import os
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from faultlens.core.engine import Samples
from faultlens.core.engine.samples import DIGEST_BYTES, Source
from faultlens.core.inputs.data.pictures import Files


def content_digests(samples: Samples) -> list[str]:
    """Return a hash of each image's file, or else of its pixels, in hex."""
    source = _as_stored(samples)
    if not isinstance(source, Files):
        return [digest.hex() for digest in replace(samples, source=source).digests()]
    return [source.content_hash(row)[:DIGEST_BYTES].hex() for row in samples.rows.tolist()]


def same_content(images: Samples, others: Samples) -> Tensor:
    """Say which of `images` [N] have the very file, or array, of one of `others`."""
    if are_files(images) and are_files(others):  # only files of equal size need to be read
        others = others.take(torch.isin(_file_sizes(others), _file_sizes(images)))
    known = set(content_digests(others))
    if not known:
        return torch.zeros(len(images), dtype=torch.bool)
    return torch.tensor([digest in known for digest in content_digests(images)], dtype=torch.bool)


def are_files(samples: Samples) -> bool:
    return isinstance(_as_stored(samples), Files)


def folder_of(samples: Samples) -> Path | None:
    """Return the folder from which the images' ids are paths; None if they are no files."""
    source = _as_stored(samples)
    return source.root if isinstance(source, Files) else None


def stored_sides(samples: Samples) -> Tensor:
    """Return the square root of each image's number of pixels [N], before any resizing."""
    source = _as_stored(samples)
    if isinstance(source, Files):
        return source.sides[samples.rows]
    return torch.full((len(samples),), source.shape[1] * source.shape[2]).sqrt()


def _as_stored(samples: Samples) -> Source:
    source = samples.source
    while original := getattr(source, "original", None):  # which this one resizes, or makes grey
        source = original
    return source


def _file_sizes(samples: Samples) -> Tensor:
    source = _as_stored(samples)
    assert isinstance(source, Files)
    return torch.tensor([os.path.getsize(f"{source.root}/{source.names[row]}") for row in samples.rows.tolist()])
