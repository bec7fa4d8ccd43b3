"""Files that are either whole or absent, and readers that name a damaged one."""

import errno
import json
import os
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar

from faultlens.core.base import UserError, brief
from faultlens.core.base.commands import command_line

if TYPE_CHECKING:
    import pandas as pd

T = TypeVar("T")

_DENIED_TRIES = 50
_DENIED_PAUSE = 0.02  # seconds


def write_bytes(path: Path, content: bytes, *, durable: bool = False) -> None:
    """Write under a temporary name beside `path`, then put the finished file in its place.

    What is `durable` reaches the disk first, and so survives a power cut too.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        with temporary.open("wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        replace(temporary, path)
    finally:
        with suppress(OSError):
            temporary.unlink()


def write_json(path: Path, record: Any, *, durable: bool = False) -> None:
    write_bytes(path, json.dumps(record, indent=1, allow_nan=False).encode(), durable=durable)


def write_table(path: Path, table: "pd.DataFrame") -> None:
    write_bytes(path, table.to_parquet(index=False))


def replace(source: Path, target: Path) -> None:
    _outlasting_denial(source, partial(os.replace, source, target))


def read_bytes(path: Path) -> bytes:
    return _outlasting_denial(path, path.read_bytes)


def opened(path: Path) -> BinaryIO:
    """Open a stored file to read. On Windows it is not replaced meanwhile, so a library can open it by its name too."""
    return _outlasting_denial(path, lambda: path.open("rb"))


def read_json(path: Path) -> dict[str, Any]:
    with reading(path):
        record = json.loads(read_bytes(path))
        if not isinstance(record, dict):
            raise ValueError("not a JSON object")
        return record


def read_table(path: Path, columns: list[str] | None = None) -> "pd.DataFrame":
    import pandas as pd  # only here, so that listing runs stays instant

    with reading(path), opened(path) as file:  # Arrow opens only paths that are UTF-8
        return pd.read_parquet(file, columns=columns, use_threads=False)  # each thread would keep memory of its own


def count_rows(path: Path) -> int:
    from pyarrow import parquet

    with reading(path), opened(path) as file:
        return int(parquet.read_metadata(file).num_rows)


def column_names(path: Path) -> list[str]:
    from pyarrow import parquet

    with reading(path), opened(path) as file:
        return list(parquet.read_schema(file).names)


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def require_whole(path: Path) -> None:
    """Refuse a stored JSON, Parquet, PNG or safetensors file that cannot be read."""
    from safetensors import safe_open

    readers: dict[str, Callable[[Path], object]] = {".json": read_json, ".parquet": read_table, ".png": _verify_png}
    with reading(path), opened(path):
        readers.get(path.suffix, partial(safe_open, framework="np"))(path)


def _verify_png(path: Path) -> None:
    from PIL import Image

    with Image.open(path, formats=["PNG"]) as picture:
        picture.verify()


def is_whole(path: Path) -> bool:
    try:
        require_whole(path)
    except UserError:
        return False
    return True


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn a parser's complaint about `path` into an error that names the file."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"Cannot read {path}: {brief(error).rstrip('.')}.{remedy(path)}") from error


def remedy(path: Path) -> str:
    """Say what to do about a stored file that is damaged or missing."""
    run = next((folder for folder in path.parents if folder.parent.name == "runs"), None)
    if run is None or path.name == "request.json":
        return ""
    if "reviews" in path.relative_to(run).parts:
        return " Delete that file to go on without this one verdict."
    return f" To make it again: {command_line(['runs', 'resume', run.name], run.parents[1])}"


def _outlasting_denial(path: Path, use: Callable[[], T]) -> T:
    """Windows denies replacing a file that is open, and opening one that is being replaced, for milliseconds."""
    for _ in range(_DENIED_TRIES):
        try:
            return use()
        except PermissionError:
            if os.name == "posix" and not os.access(path, os.R_OK):  # another user's, which no wait will change
                raise
            time.sleep(_DENIED_PAUSE)
    return use()
