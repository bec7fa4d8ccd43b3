"""Data from image files."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import partial

import torch
from PIL import UnidentifiedImageError

from faultlens.core.base import Caveat, Code, UserError
from faultlens.core.base.errors import is_out_of_memory
from faultlens.core.base.file_names import storable, suffix_of
from faultlens.core.engine import Data, Samples
from faultlens.core.engine.data import DataRequirements
from faultlens.core.engine.preprocessing import Size
from faultlens.core.inputs.data.class_names import class_map, indexed_class_map, matching_note, names_a_class
from faultlens.core.inputs.data.depth import DepthSurvey, NotANumber
from faultlens.core.inputs.data.listings.listing import LAYOUT, Entry, Listing, Skipped
from faultlens.core.inputs.data.pictures import Files, inspect, without_size_warnings
from faultlens.core.inputs.data.pixel_cache import PixelCache
from faultlens.core.inputs.data.tags import tag_map


@dataclass
class _Readable:
    """What a look at every file has shown."""

    survey: DepthSurvey
    skipped: list[Skipped]
    entries: list[Entry] = field(default_factory=list)
    sizes: dict[Size, str] = field(default_factory=dict)  # each with an example's name
    pixels: dict[str, int] = field(default_factory=dict)  # of each file
    channels: int = 1
    with_frames: list[str] = field(default_factory=list)
    digest: "hashlib._Hash" = field(default_factory=hashlib.sha256)


def read_listing(listing: Listing, name: str, wanted: DataRequirements, cache: PixelCache | None = None) -> Data:
    found = _look_at_files(listing, wanted)
    entries = found.entries
    notes = listing.notes + found.survey.notes(name)
    usable_splits = {entry.split for entry in entries}
    skipped_splits = [file.split for file in found.skipped]
    is_split = "train" in usable_splits and ("test" in usable_splits or "test" in skipped_splits)
    if not entries:
        raise _nothing_usable(name, "images", found.skipped)
    if is_split and "test" not in usable_splits:
        raise _nothing_usable(name, "test images", [file for file in found.skipped if file.split == "test"])
    steps, size = wanted.preprocessing.for_sizes(found.sizes, name)
    shape = (wanted.channels or found.channels, *size)

    written = listing.labels
    if any(entry.label is None for entry in entries if entry.split == "test"):
        entries = [entry for entry in entries if entry.split == "test"]
        written = set()
        is_split = False
    if written and any(entry.label is None for entry in entries):
        raise UserError(f"The training images of {name} are in no class folders. {LAYOUT}")
    written = written - _false_classes(listing, entries, wanted, shape, notes)
    uses = [*written, *(entry.label for entry in entries if entry.label)]
    count_outputs = partial(wanted.count_outputs, shape)
    if tagged := tag_map(written, wanted, name, count_outputs):
        matched = tagged
    elif listing.classes and written:
        matched = indexed_class_map(listing.classes, wanted.classes, name, count_outputs)
    else:
        matched = class_map(uses, wanted.classes, name, count_outputs)
    if found.with_frames:
        text = (
            f"{len(found.with_frames):,} files hold several frames or pages, such as {found.with_frames[0]}. Only the "
            "first of each is measured."
        )
        notes.append(Caveat(Code.DATA_NOTE, text))

    names = tuple(entry.name for entry in entries)
    whites = found.survey.whites()
    most_pixels = max(height * width for height, width in found.sizes)
    sides = torch.tensor([found.pixels[name] for name in names]).sqrt()
    source = Files(listing.root, names, shape, steps, whites, most_pixels, sides, cache)
    labels = torch.tensor([matched.indices.get(entry.label or "", 0) for entry in entries])
    every = Samples(source, torch.arange(len(entries)), labels, tuple(map(storable, names)))
    is_train = torch.tensor([entry.split == "train" for entry in entries])
    found.digest.update(repr((shape, steps.resize, steps.crop, steps.interpolation, matched.indices)).encode())
    if whites or steps.round_down:  # only then, so that runs stored before these existed can be resumed
        found.digest.update(repr((whites, steps.round_down)).encode())
    return Data(
        name=storable(name),
        test=every.take(~is_train) if is_split else every,
        train=every.take(is_train) if is_split else None,
        classes=matched.classes,
        fingerprint=found.digest.hexdigest(),
        skipped=tuple(storable(f"{file.name}: {file.cause}") for file in found.skipped),
        skipped_from_train=skipped_splits.count("train") if is_split else 0,
        only_training=not is_split and (listing.only_training or all(entry.split == "train" for entry in entries)),
        labelled=bool(written),
        written_labels=matched.written,
        tags=matched.tags,
        label_files=tuple(replace(file, images=list(map(storable, file.images))) for file in listing.label_files),
        notes=tuple(replace(note, text=storable(note.text)) for note in notes + matched.notes),
    )


def _nothing_usable(name: str, kind: str, lost: list[Skipped]) -> UserError:
    example = f" The first of {len(lost):,} unusable files is {lost[0].name}: {lost[0].cause}." if lost else ""
    return UserError(f"{name} holds no usable {kind}.{example} {LAYOUT}")


def _false_classes(
    listing: Listing, entries: list[Entry], wanted: DataRequirements, shape: tuple[int, ...], notes: list[Caveat]
) -> set[str]:
    """Return the folders such as `annotations` that would shift every class after them. An empty one is a class."""
    doubtful = (listing.imageless & listing.labels) - {entry.label for entry in entries}
    if not doubtful:
        return set()
    if wanted.classes:
        return {label for label in doubtful if not names_a_class(label, wanted.classes)}
    outputs = wanted.count_outputs(shape, len(listing.labels))
    has_room = outputs >= len(listing.labels)
    false = set() if has_room else doubtful
    outcome = "taken" if has_room else "not taken"
    text = f"The folder {min(doubtful)} holds files but no image, and was {outcome} for a class."
    notes.append(matching_note(text, is_guess=len(listing.labels - false) != outputs))
    return false


def _look_at_files(listing: Listing, wanted: DataRequirements) -> _Readable:
    found = _Readable(DepthSurvey(wanted.pixel_max), list(listing.skipped))
    with without_size_warnings():
        for entry in listing.entries:
            path = listing.root / entry.name
            try:
                seen = inspect(path, found.survey)
                if cause := wanted.preprocessing.oversize(seen.height, seen.width):
                    raise ValueError(cause)
            except Exception as error:
                concerns_all = isinstance(error, UserError) and not isinstance(error, NotANumber)
                if concerns_all or is_out_of_memory(error):
                    raise
                found.skipped.append(Skipped(entry.name, _cause(error, entry.name), entry.split))
                continue
            found.entries.append(entry)
            found.sizes.setdefault((seen.height, seen.width), entry.name)
            found.pixels[entry.name] = seen.height * seen.width
            found.channels = max(found.channels, seen.channels)
            if seen.has_frames:
                found.with_frames.append(entry.name)
            stamp = path.stat()
            found.digest.update(repr((entry, stamp.st_size, stamp.st_mtime_ns)).encode())
    return found


def _cause(error: Exception, name: str) -> str:
    if suffix_of(name) in ("heic", "heif"):
        return "HEIC is not read. Convert it to JPEG or PNG"
    if isinstance(error, UnidentifiedImageError):
        return "it is not an image of a known format"
    return getattr(error, "strerror", None) or str(error)
