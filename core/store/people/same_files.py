"""Tells whether two settings mean the same file. An upload is a copy, so it stands for any file with its content."""

import filecmp
import os
from functools import lru_cache
from pathlib import Path
from typing import Any

from faultlens.core.base.model_names import ModelSource
from faultlens.core.store.workspace import Workspace

_MAY_BE_UPLOADED = ("model", "weights", "classes", "data", "reference")


def same_value(name: str, one: Any, other: Any, workspace: Workspace) -> bool:
    """Say whether two values of the setting `name` mean the same. Two paths of a person's own may yet diverge."""
    if one == other:
        return True
    if name not in _MAY_BE_UPLOADED or not one or not other:
        return False
    uploads = f"{workspace.uploads}{os.sep}"
    if one.startswith(uploads):
        return _is_copy(Path(one), Path(other)) and (not other.startswith(uploads) or _is_copy(Path(other), Path(one)))
    return other.startswith(uploads) and _is_copy(Path(other), Path(one))


def _is_copy(upload: Path, other: Path) -> bool:
    if not other.is_absolute():  # a name, such as that of a built-in model
        return False
    try:
        pairs = [(upload, other)]
        if ModelSource.of(str(upload)).kind == "onnx":  # its weights may be in the files that came with it
            beside = [path for path in upload.parent.iterdir() if ModelSource.of(str(path)).kind != "onnx"]
            pairs += [(path, other.with_name(path.name)) for path in beside]
        return all(_same_content(first, second, _stamp(first), _stamp(second)) for first, second in pairs)
    except OSError:
        return False


def _stamp(path: Path) -> tuple[int, int]:
    found = path.stat()
    return found.st_size, found.st_mtime_ns


@lru_cache(maxsize=10_000)
def _same_content(first: Path, second: Path, *_stamps: tuple[int, int]) -> bool:
    return filecmp.cmp(first, second, shallow=False)
