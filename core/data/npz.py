"""The arrays of an `.npz` file. Large ones of 8-bit images stay on disk, and are read a batch at a time."""

import math
import shutil
import tempfile
import threading
import weakref
from typing import IO, Any, BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from faultlens.core.base.errors import UserError, brief

_IN_MEMORY = 16 << 20  # bytes
_AT_ONCE = 1 << 20


class OnDisk:
    """Rows of bytes in a temporary file, since a compressed member cannot be read out of order."""

    def __init__(self, member: IO[bytes], shape: tuple[int, ...]) -> None:
        self.shape, self._row_bytes = shape, math.prod(shape[1:])
        self._file, self._guard = tempfile.TemporaryFile(buffering=0), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        shutil.copyfileobj(member, self._file, _AT_ONCE)
        if self._file.tell() != math.prod(shape):
            raise ValueError("An array is cut short.")

    def __len__(self) -> int:
        return self.shape[0]

    def rows(self, rows: list[int]) -> NDArray[np.uint8]:
        found = np.empty((len(rows), *self.shape[1:]), dtype=np.uint8)
        with self._guard:
            for place, row in enumerate(rows):
                self._file.seek(row * self._row_bytes)
                self._file.readinto(found[place].data)
        return found


def arrays_in(file: BinaryIO, name: str) -> dict[str, Any]:
    try:
        with np.load(file, allow_pickle=False) as stored:
            return {key.lower(): _on_disk(stored, key) or stored[key] for key in stored.files}
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise UserError(f"Cannot unpack {name} into the temporary folder: {error.strerror}.") from error
        raise UserError(f"{name} is not an .npz file of plain arrays. {brief(error)}") from error


def _on_disk(stored: Any, key: str) -> OnDisk | None:
    if not key.lower().startswith("x") or f"{key}.npy" not in stored.zip.namelist():
        return None
    with stored.zip.open(f"{key}.npy") as member:
        if npy.read_magic(member) != (1, 0):
            return None
        shape, by_column, dtype = npy.read_array_header_1_0(member)
        large = dtype == np.uint8 and len(shape) in (3, 4) and math.prod(shape) > _IN_MEMORY
        return OnDisk(member, shape) if large and not by_column else None
