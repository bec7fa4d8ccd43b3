"""A stored reference: all that `monitor` needs of the labelled images, in one file that holds none of them."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict, cast

from faultlens.core.base import UserError, brief
from faultlens.core.base.file_names import suffix_of
from faultlens.core.base.formats import FORMAT, require_readable

if TYPE_CHECKING:
    from numpy.typing import NDArray

REFERENCE_FILE = "reference.safetensors"
_KEY = "faultlens reference"


class AboutReference(TypedDict):
    """What says how to read new images, so that they can be compared with it."""

    name: str
    data: str  # as `--reference` named it, by which a built-in model finds its weights
    shape: list[int]
    classes: list[str]
    tags: list[str]
    # These are known once the model has seen the images.
    model: NotRequired[dict[str, Any]]  # whose answers it holds
    seed: NotRequired[int]  # of the projections
    guarded: NotRequired[list[int]]
    written_labels: NotRequired[dict[str, int]]
    is_training: NotRequired[bool]  # its images trained the model
    caveats: NotRequired[list[dict[str, Any]]]


def is_stored(reference: str | None) -> bool:
    return suffix_of(reference or "") == "safetensors"


def as_bytes(about: AboutReference, arrays: "Mapping[str, NDArray[Any]]") -> bytes:
    from safetensors.numpy import save

    contiguous = {name: values.copy("C") for name, values in arrays.items()}
    return save(contiguous, {_KEY: json.dumps({**about, "format": FORMAT})})


def read(path: Path) -> "tuple[AboutReference, dict[str, NDArray[Any]]]":
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, framework="np") as file:
            written = (file.metadata() or {}).get(_KEY)
            arrays = {name: file.get_tensor(name) for name in file.keys()} if written else {}  # noqa: SIM118
    except (SafetensorError, OSError) as error:
        raise UserError(f"Cannot read the stored reference {path}. {brief(error)}") from error
    if written is None:
        raise UserError(
            f"{path.name} is no stored reference. `faultlens report MONITOR_RUN --to {REFERENCE_FILE}` writes one."
        )
    about = json.loads(written)
    require_readable(about, path.name)
    return cast(AboutReference, about), arrays
