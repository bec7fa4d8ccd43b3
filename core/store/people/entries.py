"""A person's own models and data sets. Each is a file of its own, so that no two writers lose each other's work.

An entry holds settings and a name. It never holds trust in code, and removing it removes no other file.
"""

import hashlib
import json
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from faultlens.core.base import UserError
from faultlens.core.base.formats import FORMAT, require_readable
from faultlens.core.base.request import ADJUSTMENTS, DATA_SETTINGS, MODEL_SETTINGS
from faultlens.core.store import files
from faultlens.core.store.people.same_files import same_value
from faultlens.core.store.workspace import Workspace

SETTINGS_OF = {"model": MODEL_SETTINGS, "data": DATA_SETTINGS}
LONGEST_NAME = 60
_ID_DIGITS = 16


@dataclass(frozen=True, kw_only=True)
class Entry:
    kind: str  # a key of SETTINGS_OF
    settings: dict[str, Any]
    name: str = ""  # if the person gave one
    only_for: str | None = None  # the data, where the model's name means other weights with other data
    changed: float = 0.0  # when it was last used, named or removed
    removed: bool = False

    @property
    def id(self) -> str:
        text = json.dumps([self.kind, self.settings, self.only_for], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:_ID_DIGITS]


def part_of(settings: Mapping[str, Any], kind: str) -> dict[str, Any]:
    """Return those of the settings that say which model is meant, or which data."""
    return {name: settings[name] for name in SETTINGS_OF[kind] if settings.get(name)}


class Entries:
    def __init__(self, workspace: Workspace, person: str) -> None:
        self._workspace = workspace
        self._folder = workspace.people / person / "entries"

    def listed(self, used: Iterable[Entry] = ()) -> list[Entry]:
        """Return the stored entries, then what was `used` without being stored. A use after a removal counts."""
        stored = self._stored()
        found = [entry for entry in stored if not entry.removed]
        removed = [entry for entry in stored if entry.removed]
        for use in used:
            is_known = any(self.same(use, entry) for entry in found)
            is_removed = any(entry.changed >= use.changed and self.same(use, entry) for entry in removed)
            if not is_known and not is_removed:
                found.append(use)
        return found

    def keep(self, entry: Entry) -> None:
        """Store it in place of any that is the same, whose name it takes if it has none."""
        twins = [other for other in self._stored() if self.same(entry, other)]
        name = entry.name or next((twin.name for twin in twins if not twin.removed), "")
        self._put(replace(entry, name=name, removed=False), twins)

    def readjust(self, entry: Entry) -> None:
        """Keep it in place of the latest entry for the same model or data set, unless it is stored already."""
        alike = [other for other in self.listed() if self.same_source(entry, other)]
        if alike and not any(self.same(entry, other) for other in alike):
            self.keep(replace(entry, name=alike[0].name))
            self.remove(alike[0])
        else:
            self.keep(entry)

    def rename(self, entry: Entry, name: str) -> None:
        name = " ".join(name.split())
        if not name or len(name) > LONGEST_NAME:
            raise UserError(f"Give a name of 1 to {LONGEST_NAME} letters.")
        others = [other for other in self.listed() if other.kind == entry.kind and not self.same(entry, other)]
        if any(other.name == name for other in others):
            raise UserError(f"Another entry is called {name} already.")
        self.keep(replace(entry, name=name))

    def remove(self, entry: Entry) -> None:
        """Its record stays, so that the runs that used it do not bring it back."""
        twins = [other for other in self._stored() if self.same(entry, other)]
        self._put(replace(entry, removed=True), twins)

    def problems(self) -> list[str]:
        """Name the stored entries that are not listed, since they are damaged or from a later release."""
        found = []
        for path in sorted(self._folder.glob("[!.]*.json")):
            try:
                _read(path)
            except UserError as error:
                found.append(str(error))
        return found

    def same(self, one: Entry, other: Entry) -> bool:
        return self._agree(one, other, SETTINGS_OF[one.kind])

    def same_source(self, one: Entry, other: Entry) -> bool:
        """Say whether they are the same model or data set, however each is adjusted."""
        return self._agree(one, other, [name for name in SETTINGS_OF[one.kind] if name not in ADJUSTMENTS])

    def _agree(self, one: Entry, other: Entry, names: Iterable[str]) -> bool:
        if one.kind != other.kind or one.only_for != other.only_for:
            return False
        return all(
            same_value(name, one.settings.get(name), other.settings.get(name), self._workspace) for name in names
        )

    def _put(self, entry: Entry, twins: Iterable[Entry]) -> None:
        record = {"format": FORMAT, **asdict(replace(entry, changed=time.time()))}
        files.write_json(self._folder / f"{entry.id}.json", record, durable=True)
        for twin in twins:
            if twin.id != entry.id:
                (self._folder / f"{twin.id}.json").unlink(missing_ok=True)

    def _stored(self) -> list[Entry]:
        """Return them, the latest first. `problems` names those that cannot be read."""
        found = []
        for path in self._folder.glob("[!.]*.json"):
            with suppress(UserError):
                found.append(_read(path))
        return sorted(found, key=lambda entry: entry.changed, reverse=True)


def _read(path: Path) -> Entry:
    record = files.read_json(path)
    require_readable(record, str(path))
    with files.reading(path):
        kind = record["kind"]
        settings = part_of(record["settings"], kind)
        if not isinstance(settings[kind], str):
            raise ValueError(f"it names no {kind}")
        return Entry(
            kind=kind,
            settings=settings,
            name=str(record["name"]),
            only_for=record["only_for"],
            changed=float(record["changed"]),
            removed=bool(record["removed"]),
        )
