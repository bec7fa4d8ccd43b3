"""Finds the file that a row of a label file means."""

import os
import re
import unicodedata
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from faultlens.core.base import UserError
from faultlens.core.base.file_names import as_latin_1, may_be_image
from faultlens.core.inputs.data.listings import label_studio
from faultlens.core.inputs.data.listings.listing import Contents, contents_of, images_below, part_named

_SEARCH_DEPTH = 2  # as in train_images/train_images/ or images/cats/

Index = dict[str, list[str]]  # the real names, under each way of writing them


class Locator:
    """Reads each folder once, so that the time grows with the rows and not with their square."""

    def __init__(self, root: Path, confined: bool) -> None:
        """If `confined`, as an uploaded folder is, no path may lead outside `root`."""
        self._root = root
        self._confined = confined
        self._folders: dict[str, Index] = {}

    def at(self, written: str) -> str | None:
        """Follow a path from the label file's folder, in any letter case, and with or without its suffix.

        A path from another machine is followed from its end.
        """
        for name in _paths_to_try(label_studio.as_path(written) or written) + label_studio.uploaded_names(written):
            if self._confined and not Path(os.path.normpath(self._root / name)).is_relative_to(self._root):
                continue
            if os.path.isfile(self._root / name):
                return name
            if found := self._loosely(name, written):
                return found
        return None

    def below(self, written: str, part: str | None) -> str | None:
        """Look in the folders beside the label file. If one is named after the row's `part`, look only there."""
        if names := label_studio.uploaded_names(written) or _steps(label_studio.as_path(written) or "")[-1:]:
            return self._by_name_alone(names, written, part)
        return self._below(written, part)

    def _by_name_alone(self, names: list[str], written: str, part: str | None) -> str | None:
        """A server's folders are not the user's. But test/1.png there is not train/1.png here."""
        found = next(filter(None, (self._below(name, part) for name in names)), None)
        parts_there = set(filter(None, map(part_named, re.split("[/=]", written)[:-1])))
        part_here = self._parts_of_folders[found.partition("/")[0]] if found else None
        return None if part_here and parts_there and part_here not in parts_there else found

    def _below(self, written: str, part: str | None) -> str | None:
        steps = [_plain(step) for step in _steps(written)]
        if not steps:
            return None
        *folders, file = steps
        namesakes = self._everything.get(file, [])
        found = [name for name in namesakes if _plain(name).split("/")[-len(steps) : -1] == folders]
        if part is not None and part in self._parts_of_folders.values():
            found = [name for name in found if self._parts_of_folders[name.partition("/")[0]] == part]
        return _only(found, written)

    def _loosely(self, name: str, written: str) -> str | None:
        *folders, file = name.split("/")
        start = ""
        for step in folders:
            matches = [step] if step in ("", "..") else self._index(start).get(f"{_plain(step)}/", [])
            if step in matches:
                start += f"{step}/"
            elif len(matches) == 1:
                start += f"{matches[0]}/"
            else:
                return None
        return _only([start + match for match in self._index(start).get(_plain(file), [])], written)

    def _index(self, start: str) -> Index:
        if start not in self._folders:
            folder = self._root / start
            folders, files = contents_of(folder) if os.path.isdir(folder) else Contents([], [])
            self._folders[start] = _by_file_name([name for name in files if may_be_image(name)])
            for name in folders:
                self._folders[start].setdefault(f"{_plain(name)}/", []).append(name)
        return self._folders[start]

    @cached_property
    def _parts_of_folders(self) -> dict[str, str | None]:
        return {name: part_named(name) for name in contents_of(self._root).folders}

    @cached_property
    def _everything(self) -> Index:
        readable = [folder for folder in self._parts_of_folders if os.access(self._root / folder, os.R_OK)]
        return _by_file_name(
            [f"{folder}/{name}" for folder in readable for name in images_below(self._root / folder, _SEARCH_DEPTH - 1)]
        )


def _by_file_name(paths: list[str]) -> Index:
    index = defaultdict[str, list[str]](list)
    for path in paths:
        name = _plain(path.rpartition("/")[2])
        for key in {name, os.path.splitext(name)[0], label_studio.as_uploaded(name)}:
            index[key].append(path)
    return dict(index)


def _only(found: list[str], written: str) -> str | None:
    if len(found) > 1:
        raise UserError(f"{written} could mean {found[0]} or {found[1]}. Write its whole path in the label file.")
    return found[0] if found else None


def _paths_to_try(written: str) -> list[str]:
    path = written.replace("\\", "/")
    steps = _steps(written)
    tails = ["/".join(steps[start:]) for start in range(len(steps))]
    is_absolute = path.startswith("/") or re.match(r"[A-Za-z]:/", path)
    return [path, *tails] if is_absolute else tails[:1]


def _steps(written: str) -> list[str]:
    return [step for step in written.replace("\\", "/").split("/") if step not in ("", ".")]


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", as_latin_1(name)).casefold()
