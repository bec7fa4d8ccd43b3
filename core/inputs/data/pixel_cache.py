"""Decoded images in a workspace's cache, so that no pass and no later run decodes a file again.

It is an SQLite file, whose pages the system keeps in memory as far as it has room. A cache that cannot be used only
costs time.
"""

import shutil
import sqlite3
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

MAX_BYTES = 10 << 30  # which holds ImageNet's validation set at 224 pixels
_MIN_FREE_BYTES = 1 << 30  # that it leaves on the disk, so that it never costs a run its results
_EVICTED_ONE_IN = 10
_KEYS_AT_ONCE = 500
_WAIT_SECONDS = 5  # for another process
_OPENING = """
    PRAGMA page_size = 16384;
    PRAGMA synchronous = OFF;
    CREATE TABLE IF NOT EXISTS images (key BLOB UNIQUE, checksum INTEGER, pixels BLOB);
"""


@dataclass(frozen=True)
class PixelCache:
    path: Path

    def get(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """Return the pixels of those that it has whole."""
        found = {}
        with suppress(OSError, sqlite3.Error), self._opened() as database:
            for first in range(0, len(keys), _KEYS_AT_ONCE):
                some = keys[first : first + _KEYS_AT_ONCE]
                query = f"SELECT key, checksum, pixels FROM images WHERE key IN ({','.join('?' * len(some))})"
                for key, checksum, pixels in database.execute(query, some):
                    if isinstance(pixels, bytes) and checksum == _checksum(key, pixels):
                        found[key] = pixels
        return found

    def put(self, images: Mapping[bytes, bytes]) -> None:
        with suppress(OSError, sqlite3.Error), self._opened() as database, database:
            pages, unused, page_size = (
                database.execute(f"PRAGMA {name}").fetchone()[0]
                for name in ("page_count", "freelist_count", "page_size")
            )
            if shutil.disk_usage(self.path).free < _MIN_FREE_BYTES:
                return
            if (pages - unused) * page_size > MAX_BYTES:
                oldest = "SELECT min(rowid) + (max(rowid) - min(rowid)) / ? FROM images"
                database.execute(f"DELETE FROM images WHERE rowid <= ({oldest})", [_EVICTED_ONE_IN])
            rows = ((key, _checksum(key, pixels), pixels) for key, pixels in images.items())
            database.executemany("INSERT OR REPLACE INTO images VALUES (?, ?, ?)", rows)

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with closing(sqlite3.connect(self.path, timeout=_WAIT_SECONDS)) as database:
                database.executescript(_OPENING)
                yield database
        except sqlite3.DatabaseError as error:
            if not isinstance(error, sqlite3.OperationalError):  # so it is damaged, and not merely busy or read-only
                self.path.unlink(missing_ok=True)
            raise


def _checksum(key: bytes, pixels: bytes) -> int:
    return zlib.crc32(pixels, zlib.crc32(key))
