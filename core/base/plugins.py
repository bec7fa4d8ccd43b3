"""Installed packages that add methods. Each names a module under the entry point group `faultlens.plugins`."""

import hashlib
import traceback
from contextlib import suppress
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from faultlens.core.base.errors import brief

GROUP = "faultlens.plugins"


@cache
def installed() -> list[metadata.EntryPoint]:
    return sorted(metadata.entry_points(group=GROUP), key=lambda entry: entry.name)


def versions() -> dict[str, str]:
    return {entry.dist.name: entry.dist.version for entry in installed() if entry.dist}


def sources(entry: metadata.EntryPoint) -> list[Path]:
    """Return a plug-in's Python files, without importing it."""
    spec = find_spec(entry.module.partition(".")[0])
    if spec is None:
        return []
    folders = spec.submodule_search_locations
    return sorted(file for one in folders for file in Path(one).rglob("*.py")) if folders else [Path(spec.origin or "")]


def content() -> bytes:
    """Return something that changes whenever a plug-in's code does."""
    found = [repr(installed()).encode()]
    for source in (source for entry in installed() for source in sources(entry)):
        with suppress(OSError):
            found.append(source.read_bytes())
    return hashlib.sha256(b"".join(found)).digest()


def blame(error: BaseException) -> str | None:
    """Say where in a plug-in an error arose; None if it passed through none."""
    owners = {str(file): entry.name for entry in installed() for file in sources(entry)}
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in owners]
    if not frames:
        return None
    last = frames[-1]
    return f"The plug-in {owners[last.filename]} failed in {last.filename}, line {last.lineno}. {brief(error)}"
