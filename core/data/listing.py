"""Which image files a folder or a label file holds, and what it calls them."""

import os
import re
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from faultlens.core.base.errors import UserError
from faultlens.core.data.text import DELIMITERS, folded, read_text, rows_of
from faultlens.core.store.archives import IMAGE_SUFFIXES, is_clutter

LAYOUT = "Expected a folder for each class (cats/1.jpg), those under train/ and test/, a labels.csv, or just images."
_SPLITS = {
    "train": "train",
    "training": "train",
    **dict.fromkeys(("test", "testing", "val", "valid", "validation"), "test"),
}
_FILE = ("file", "filename", "file name", "path", "filepath", "file path", "image", "image path", "image name", "img")
_LABEL = ("label", "labels", "class", "class id", "class index", "class name", "category", "target")
_LABEL_FILES = ("labels.csv", "cases.csv")


class Entry(NamedTuple):
    name: str  # relative to the listing's root
    label: str | None
    split: str


@dataclass
class Listing:
    root: Path
    entries: list[Entry] = field(default_factory=list)
    labels: set[str] = field(default_factory=set)  # also those that no image has
    skipped: list[str] = field(default_factory=list)


def list_folder(root: Path, confined: bool = False) -> Listing:
    """List a folder. If `confined`, as an uploaded one is, a label file may not point outside it."""
    folders, files = _children(root)
    if table := next((name for name in files if name.lower() in _LABEL_FILES), None):
        return list_table(root / table, confined)
    if len(folders) == 1 and not _images(files) and not _is_class(root / folders[0]):
        return list_folder(root / folders[0], confined)
    listing = Listing(root)
    if folders and any(name.lower() in _SPLITS for name in folders) and _are_splits(root, folders):
        tests = sorted((name for name in folders if _SPLITS.get(name.lower()) == "test"), key=str.lower)
        tests.sort(key=lambda name: not _children(root / name)[0])  # a test folder without labels gives way to val
        for name in [name for name in folders if _SPLITS.get(name.lower()) == "train"] + tests[:1]:
            _add_classes(listing, f"{name}/", _SPLITS[name.lower()])
    else:
        _add_classes(listing, "", "test")
    return listing


def list_table(path: Path, confined: bool = False, columns: tuple[str, str] | None = None) -> Listing:
    rows, places = _find_header(read_text(path), path.name, columns)
    listing, seen = Listing(path.parent), dict[str, str]()
    for line, cells in rows:
        file, label, split = (cells[place] if 0 <= place < len(cells) else "" for place in places)
        if folded(file) in _FILE or (not label and not _images([file])):  # a repeated header, a comment or a footer
            continue
        if not label or not file:
            raise UserError(f"{path.name}, line {line}: there is no {'label for ' + file if file else 'file name'}.")
        if split and split.lower() not in _SPLITS:
            raise UserError(f"{path.name}, line {line}: the split must be train or test, not {split!r}.")
        if (name := _locate(path.parent, file, confined)) is None:
            listing.skipped.append(f"{file}: there is no such file")
        elif name not in seen:
            listing.entries.append(Entry(name, label, _SPLITS.get(split.lower(), "test")))
            seen[name] = label
        elif folded(seen[name]) != folded(label):
            raise UserError(f"{path.name}, line {line}: {file} is labelled both {seen[name]!r} and {label!r}.")
        if name is not None or _images([file]):
            listing.labels.add(label)
    if not listing.entries:
        cause = f"its paths start from its own folder ({listing.skipped[0]})" if listing.skipped else "it has no rows"
        raise UserError(f"{path.name} names no image that exists: {cause}.")
    listing.entries.sort()  # so that sorting the rows in a spreadsheet changes no sample
    return listing


def _find_header(
    text: str, name: str, columns: tuple[str, str] | None
) -> tuple[list[tuple[int, list[str]]], tuple[int, int, int]]:
    """Return the rows below the header, and the columns of file, label and split."""
    start = "\n".join(text.split("\n", 50)[:50])
    for delimiter in DELIMITERS:
        for line, cells in rows_of(start, delimiter, name):
            names = [folded(cell.strip(" #:*")) for cell in cells]
            file, label, split = (
                next((names.index(word) for word in words if word in names), -1)
                for words in (*([(folded(one),) for one in columns] if columns else (_FILE, _LABEL)), ("split",))
            )
            if file >= 0 and label >= 0:
                return [row for row in rows_of(text, delimiter, name) if row[0] > line], (file, label, split)
    for delimiter in DELIMITERS + " ":
        first = rows_of(start, delimiter, name)[:1]
        if first and len(first[0][1]) == 2 and _images(first[0][1][:1]):
            return rows_of(text, delimiter, name), (0, 1, -1)
    raise UserError(f"{name} needs the columns file and label. It begins: {text.strip()[:60]!r}.")


def _locate(root: Path, written: str, confined: bool) -> str | None:
    """Return the file that a row means. A path from another machine is followed from its end."""
    path = written.replace("\\", "/")
    parts = [part for part in path.split("/") if part not in ("", ".")]
    absolute = path.startswith("/") or re.match(r"[A-Za-z]:/", path)
    tries = [path, *("/".join(parts[start:]) for start in range(len(parts)))] if absolute else ["/".join(parts)]
    for name in tries:
        if confined and not Path(os.path.normpath(root / name)).is_relative_to(root):
            continue
        if os.path.isfile(root / name):
            return name
        if found := _in_any_case(root, name):
            return found
    return None


def _in_any_case(root: Path, name: str) -> str | None:
    def plain(text: str) -> str:
        return unicodedata.normalize("NFC", text).casefold()

    found = root
    for part in name.split("/"):
        matches = [entry for entry in os.listdir(found) if plain(entry) == plain(part)] if os.path.isdir(found) else []
        if len(matches) != 1:
            return None
        found /= matches[0]
    return found.relative_to(root).as_posix() if found.is_file() else None


def _add_classes(listing: Listing, prefix: str, split: str) -> None:
    folders, files = _children(listing.root / prefix)
    labelled = [
        Entry(f"{prefix}{label}/{name}", label, split)
        for label in folders
        for name in _below(listing.root / prefix / label)
    ]
    if labelled:
        listing.labels.update(folders)
        listing.skipped += [f"{prefix}{name}: it is in no class folder" for name in _images(files)]
    listing.entries += labelled or [Entry(prefix + name, None, split) for name in _images(files)]


def _below(folder: Path, depth: int = 8) -> list[str]:
    folders, files = _children(folder)
    return _images(files) + [
        f"{inner}/{name}" for inner in folders if depth for name in _below(folder / inner, depth - 1)
    ]


def _children(folder: Path) -> tuple[list[str], list[str]]:
    try:
        with os.scandir(folder) as scan:
            entries = sorted((entry.name, entry.is_dir()) for entry in scan if not is_clutter(entry.name))
    except OSError as error:
        raise UserError(f"Cannot read the folder {folder}: {error.strerror}.") from error
    return [name for name, is_folder in entries if is_folder], [name for name, is_folder in entries if not is_folder]


def _images(names: list[str]) -> list[str]:
    return [name for name in names if name.lower().endswith(IMAGE_SUFFIXES)]


def _is_class(folder: Path) -> bool:
    files = _children(folder)[1]
    return bool(_images(files)) and not any(name.lower() in _LABEL_FILES for name in files)


def _are_splits(root: Path, folders: list[str]) -> bool:
    """Tell splits from classes, one of which may well be called train."""
    splits = [name for name in folders if name.lower() in _SPLITS]
    return len(splits) == len(folders) or any(_children(root / name)[0] for name in splits)
