"""The model and data that a person last chose, so that a restart finds them again."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from faultlens.core.base import UserError
from faultlens.core.base.formats import FORMAT, require_readable
from faultlens.core.store import files
from faultlens.core.store.people.entries import part_of
from faultlens.core.store.workspace import Workspace


def note_chosen(workspace: Workspace, person: str, settings: Mapping[str, Any]) -> None:
    with suppress(OSError, UserError):  # a full or read-only disk must not stop every page
        files.write_json(_path(workspace, person), {"format": FORMAT, "settings": _model_and_data(settings)})


def last_chosen(workspace: Workspace, person: str) -> dict[str, Any]:
    path = _path(workspace, person)
    with suppress(OSError, UserError, KeyError, AttributeError):
        record = files.read_json(path)
        require_readable(record, str(path))
        return _model_and_data(record["settings"])
    return {}


def _model_and_data(settings: Mapping[str, Any]) -> dict[str, Any]:
    return part_of(settings, "model") | part_of(settings, "data")


def _path(workspace: Workspace, person: str) -> Path:
    return workspace.people / person / "chosen.json"
