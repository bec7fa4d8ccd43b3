"""The arrays of an `.npz` file. Large ones of 8-bit images stay on disk, and are read a batch at a time."""

import math
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any, BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from faultlens.core.base import UserError, brief, limits
from faultlens.core.base.memory import total_memory

_IN_MEMORY = 16 << 20  # bytes
_BYTES_AT_ONCE = 1 << 20
_GIGABYTE = 1 << 30
_COPIES = 3  # of an array that is held in memory, while it becomes pixels


class OnDisk:
    """Rows of bytes in a temporary file, since a compressed member cannot be read out of order."""

    def __init__(self, member: IO[bytes], shape: tuple[int, ...]) -> None:
        self.shape = shape
        self._row_bytes = math.prod(shape[1:])
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)
        shutil.copyfileobj(member, self._file, _BYTES_AT_ONCE)
        if self._file.tell() != math.prod(shape):
            raise ValueError("An array is cut short.")

    def __len__(self) -> int:
        return self.shape[0]

    def rows(self, rows: list[int]) -> NDArray[np.uint8]:
        found = np.empty((len(rows), *self.shape[1:]), dtype=np.uint8)
        with self._lock:
            for place, row in enumerate(rows):
                self._file.seek(row * self._row_bytes)
                self._file.readinto(found[place].data)
        return found


class _Arrays(Mapping[str, Any]):
    """Reads an array only when it is asked for, so that one of no use, such as pickled file names, does no harm."""

    def __init__(self, stored: Any, name: str) -> None:
        self._stored = stored
        self._name = name

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._stored.files))

    def __len__(self) -> int:
        return len(self._stored.files)

    def __getitem__(self, key: str) -> Any:
        with _reading(self._name):
            return self._on_disk(key) or self._stored[key]

    def _on_disk(self, key: str) -> OnDisk | None:
        if f"{key}.npy" not in self._stored.zip.namelist():
            return None
        with self._stored.zip.open(f"{key}.npy") as member:
            read_header = npy.read_array_header_1_0 if npy.read_magic(member) == (1, 0) else npy.read_array_header_2_0
            shape, by_column, dtype = read_header(member)
            size = math.prod(shape) * dtype.itemsize
            stays_on_disk = dtype == np.uint8 and len(shape) in (3, 4) and size > _IN_MEMORY and not by_column
            room = limits.UNPACKED_BYTES if stays_on_disk else total_memory() // _COPIES
            if size > room:
                raise UserError(
                    f"{key} of {self._name} unpacks to {size / _GIGABYTE:.1f} GB, and the limit here is "
                    f"{room / _GIGABYTE:.1f} GB. Save fewer images, or save them as uint8."
                )
            return OnDisk(member, shape) if stays_on_disk else None


@contextmanager
def arrays_in(file: BinaryIO, name: str) -> Iterator[Mapping[str, Any]]:
    with _reading(name):
        stored = np.lib.npyio.NpzFile(file, allow_pickle=False)
    with stored:
        yield _Arrays(stored, name)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise UserError(f"Cannot unpack {name} into the temporary folder: {error.strerror}.") from error
        raise UserError(f"{name} is not an .npz file of plain arrays. {brief(error)}") from error
