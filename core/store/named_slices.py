"""Sets of images that a person has named. Later audits score each, and a rule can name it."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from faultlens.core.base import UserError
from faultlens.core.base.formats import FORMAT, require_readable
from faultlens.core.store import files
from faultlens.core.store.workspace import Workspace

_LONGEST_NAME = 80


@dataclass(frozen=True)
class NamedSlice:
    name: str
    digests: frozenset[str]  # of its images' content, so that it outlasts a renaming or a move
    path: Path


def listed(workspace: Workspace) -> list[NamedSlice]:
    found = []
    for path in sorted((workspace.root / "slices").glob("[!.]*.json")):
        record = files.read_json(path)
        require_readable(record, str(path))
        if not isinstance(record.get("name"), str) or not isinstance(record.get("digests"), list):
            raise UserError(f"{path} is no named slice: it needs a name and digests. Remove it.")
        found.append(NamedSlice(record["name"], frozenset(map(str, record["digests"])), path))
    return sorted(found, key=lambda one: one.name)


def keep(workspace: Workspace, name: str, digests: Iterable[str]) -> None:
    name = " ".join(name.split())
    if not name or len(name) > _LONGEST_NAME:
        raise UserError(f"Give the slice a name of at most {_LONGEST_NAME} letters.")
    if name.casefold() in (one.name.casefold() for one in listed(workspace)):
        raise UserError(f"There is a slice named {name} already. Choose another name, or remove that one first.")
    path = workspace.root / "slices" / f"{hashlib.sha256(name.casefold().encode()).hexdigest()[:12]}.json"
    files.write_json(path, {"format": FORMAT, "name": name, "digests": sorted(digests)})
