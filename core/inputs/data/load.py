"""Turns what `--data` names into Data."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from faultlens.core.base import Caveat, Code, UserError
from faultlens.core.base.file_names import storable
from faultlens.core.base.named_sets import NAMED_SETS
from faultlens.core.base.request import PYTHON_OBJECT
from faultlens.core.engine import Data
from faultlens.core.engine.data import DataRequirements
from faultlens.core.inputs.data.array_sets import from_arrays, read_npz
from faultlens.core.inputs.data.datasets import read_dataset, read_loader
from faultlens.core.inputs.data.folder import read_listing
from faultlens.core.inputs.data.listings.label_files import list_table
from faultlens.core.inputs.data.listings.label_tables import LABEL_SUFFIXES, read_labels_or_tags
from faultlens.core.inputs.data.listings.layouts import list_folder
from faultlens.core.inputs.data.listings.listing import Listing
from faultlens.core.inputs.data.listings.new_images import list_new_folder, list_sheet
from faultlens.core.inputs.data.named import read_named
from faultlens.core.inputs.data.parquet_sets import count_images, list_shards, shards_in
from faultlens.core.inputs.data.pixel_cache import PixelCache
from faultlens.core.store.archives import name_notes, unpacked
from faultlens.core.store.workspace import Workspace


def load_data(name: str, workspace: Workspace, wanted: DataRequirements, python_object: Any = None) -> Data:
    if python_object is not None:
        return _from_object(python_object, wanted)
    if name == PYTHON_OBJECT:
        raise UserError("This run's data was a Python object. Hand it to the library again, as `data`.")
    if name in NAMED_SETS:
        return read_named(name, workspace.root / "data", wanted)
    path = Path(name)
    cache = PixelCache(workspace.pixel_cache)
    if path.is_dir():
        return read_listing(_list_folder(path, path.name, workspace, wanted), path.name, wanted, cache)
    if not path.is_file():
        raise UserError(f"There is no file or folder {name}.")
    match path.suffix.lower():
        case ".npz":
            with path.open("rb") as file:
                return read_npz(file, storable(path.name), wanted)
        case ".zip":
            listing = _list_folder(unpacked(path, workspace), path.name, workspace, wanted, confined=True)
            listing.notes += [Caveat(Code.DATA_NOTE, text) for text in name_notes(path)]
            return read_listing(listing, path.name, wanted, cache)
        case ".parquet" if shards := shards_in(path):
            return read_listing(list_shards(shards, path.name, workspace), path.name, wanted, cache)
        case suffix if suffix[1:] in LABEL_SUFFIXES:
            listing = list_sheet(path) if wanted.are_new else list_table(read_labels_or_tags(path))
            return read_listing(listing, path.name, wanted, cache)
    raise UserError(f"{path.name} is not a folder, a .zip, a label file (CSV or JSON), Parquet or an .npz.")


def _list_folder(
    folder: Path, name: str, workspace: Workspace, wanted: DataRequirements, confined: bool = False
) -> Listing:
    """Read its image files or its Parquet files, whichever hold more images: a data set's card may have a few."""
    listing = (list_new_folder if wanted.are_new else list_folder)(folder, wanted.classes, confined)
    shards = shards_in(folder)
    if count_images(shards) > len(listing.entries):
        return list_shards(shards, name, workspace, confined)
    return listing


def _from_object(python_object: Any, wanted: DataRequirements) -> Data:
    name = "the given data"
    if isinstance(python_object, Mapping):
        return from_arrays(python_object, name, wanted)
    if isinstance(python_object, Tensor | np.ndarray):
        return from_arrays({"x": python_object}, name, wanted)
    if isinstance(python_object, tuple | list) and len(python_object) == 2 and not isinstance(python_object[1], tuple):
        return from_arrays({"x": python_object[0], "y": python_object[1]}, name, wanted)
    if isinstance(python_object, DataLoader):
        return read_loader(python_object, wanted)
    is_indexable = hasattr(python_object, "__getitem__") and hasattr(python_object, "__len__")
    if not is_indexable and not isinstance(python_object, IterableDataset):
        raise UserError(
            f"data must be a name, a path, (images, labels) or a Dataset, not {type(python_object).__name__}."
        )
    return read_dataset(python_object, wanted)
