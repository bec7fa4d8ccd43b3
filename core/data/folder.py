"""Data from image files."""

import hashlib
from dataclasses import replace

import torch
from PIL import UnidentifiedImageError

from faultlens.core.base.errors import UserError
from faultlens.core.data.class_names import class_map
from faultlens.core.data.listing import LAYOUT, Entry, Listing
from faultlens.core.data.pictures import Files, inspect
from faultlens.core.engine.data import Data, Wanted
from faultlens.core.engine.samples import Samples


def read_listing(listing: Listing, name: str, wanted: Wanted) -> Data:
    entries, sizes, skipped = list[Entry](), dict[tuple[int, int], str](), list(listing.skipped)
    channels, digest = 1, hashlib.sha256()
    for entry in listing.entries:
        path = listing.root / entry.name
        try:
            own_channels, height, width = inspect(path)
        except Exception as error:
            cause = "it is not an image of a known format" if isinstance(error, UnidentifiedImageError) else str(error)
            skipped.append(f"{entry.name}: {cause}")
            continue
        entries.append(entry)
        sizes.setdefault((height, width), entry.name)
        channels = max(channels, own_channels)
        digest.update(repr((entry, (stamp := path.stat()).st_size, stamp.st_mtime_ns)).encode())
    if not entries:
        first = f" The first of {len(skipped):,} unusable files is {skipped[0]}." if skipped else ""
        raise UserError(f"{name} holds no usable images.{first} {LAYOUT}")
    steps, size = wanted.preprocessing.for_sizes(sizes, name)
    if any(entry.label is None for entry in entries if entry.split == "test"):
        entries, listing = [entry for entry in entries if entry.split == "test"], replace(listing, labels=set())
    if listing.labels and any(entry.label is None for entry in entries):
        raise UserError(f"The training images of {name} are in no class folders. {LAYOUT}")
    indices, classes, notes = class_map(listing.labels, wanted.classes, name)
    source = Files(listing.root, tuple(entry.name for entry in entries), (wanted.channels or channels, *size), steps)
    labels = torch.tensor([indices.get(entry.label or "", 0) for entry in entries])
    every = Samples(source, torch.arange(len(entries)), labels, source.names)
    is_train = torch.tensor([entry.split == "train" for entry in entries])
    split = bool(is_train.any()) and not bool(is_train.all())
    digest.update(repr((source.shape, steps.resize, steps.crop, steps.interpolation, indices)).encode())
    return Data(
        name=name,
        test=every.take(~is_train) if split else every,
        train=every.take(is_train) if split else None,
        classes=classes,
        fingerprint=digest.hexdigest(),
        skipped=tuple(skipped),
        labelled=bool(listing.labels),
        written_labels=indices,
        notes=tuple(notes),
    )
