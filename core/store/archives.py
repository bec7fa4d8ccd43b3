"""Files that come from a browser or in a zip. Their names are never trusted as paths."""

import hashlib
import os
import re
import secrets
import shutil
import stat
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path, PurePosixPath

from faultlens.core.base import UserError, brief, limits
from faultlens.core.base.file_names import is_clutter
from faultlens.core.store import files
from faultlens.core.store.workspace import Workspace

_UTF_8_FLAG = 0x800
_UNIX_MODE_SHIFT = 16  # within a member's external attributes
_LONGEST_NAME = 80
_HASH_LENGTH = 16
_GIGABYTE = 2**30
_UNPACKING = 2  # raised when a zip would unpack differently, so that an earlier copy in the cache is not used


def keep_upload(workspace: Workspace, name: str, content: bytes) -> Path:
    return keep_uploads(workspace, {name: content})[0]


def keep_uploads(workspace: Workspace, uploads: Mapping[str, bytes]) -> list[Path]:
    """Store files that belong together, such as an ONNX graph and its weights, in a folder that holds nothing else."""
    digest = hashlib.sha256()
    for _, content in sorted(uploads.items()):
        digest.update(content)
    folder = workspace.uploads / digest.hexdigest()[:_HASH_LENGTH]
    paths = []
    for name, content in uploads.items():
        path = folder / _safe_name(name)
        if not path.exists():
            files.write_bytes(path, content)
        paths.append(path)
    return paths


def _safe_name(name: str) -> str:
    last = re.split(r"[/\\]", name)[-1]
    plain = re.sub(r"[^\w.\-+=(), ]", "_", last).lstrip(". ")
    return plain[-_LONGEST_NAME:] or "upload"


def unpacked(path: Path, workspace: Workspace) -> Path:
    """Return the folder that holds a zip's files, unpacking it the first time."""

    def write(folder: Path) -> None:
        with zipfile.ZipFile(path) as archive:
            _unpack(archive, folder, path)

    return unpacked_once([path], workspace, write)


def unpacked_once(paths: Sequence[Path], workspace: Workspace, write: Callable[[Path], None]) -> Path:
    """Return a folder of the cache that `write` has filled from these files, as they are now."""
    stamp = "".join(repr((str(path), path.stat().st_size, path.stat().st_mtime_ns, _UNPACKING)) for path in paths)
    folder = workspace.cache / "unpacked" / hashlib.sha256(stamp.encode()).hexdigest()[:_HASH_LENGTH]
    if not folder.exists():
        partial = folder.with_name(f".{secrets.token_hex(6)}.tmp")
        partial.mkdir(parents=True)
        try:
            write(partial)
            partial.rename(folder)
        except UserError:
            raise
        except Exception as error:
            if not folder.exists():  # or another job unpacked it first
                raise UserError(f"Cannot unpack {paths[0].name}. {brief(error)}") from error
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return folder


def suite_folder(path: Path, workspace: Workspace) -> Path:
    """Return the folder of an export, which may come zipped."""
    if not path.is_file():
        return path
    folder = unpacked(path, workspace)
    inside = list(folder.iterdir())
    return inside[0] if len(inside) == 1 and inside[0].is_dir() else folder  # zipping a folder puts it in the zip


def name_notes(path: Path) -> list[str]:
    """Warn of names in a zip whose encoding is a guess. Windows writes them in its own code page, unmarked."""
    with zipfile.ZipFile(path) as archive:
        guessed = [member.filename for member in archive.infolist() if _utf_8_name(member) is None]
    if not guessed:
        return []
    return [
        f"The names in {path.name} are not UTF-8, and were read in the encoding of DOS, which gives {guessed[0]!r}. "
        "If that is garbled, unpack the zip yourself and give the folder."
    ]


def _utf_8_name(member: zipfile.ZipInfo) -> str | None:
    """macOS and Linux write UTF-8 without the flag that says so, and `zipfile` then reads code page 437."""
    if member.flag_bits & _UTF_8_FLAG or member.filename != member.orig_filename.replace(os.sep, "/"):
        return member.filename
    try:
        return member.filename.encode("cp437").decode()
    except UnicodeError:
        return None


def _unpack(archive: zipfile.ZipFile, folder: Path, path: Path) -> None:
    members = archive.infolist()
    name = path.name
    written = path.stat().st_mtime_ns
    if len(members) > limits.ZIP_FILES:
        raise UserError(f"{name} holds more than {limits.ZIP_FILES:,} files. Unpack it yourself, and give the folder.")
    size = sum(member.file_size for member in members)  # zipfile reads no more of a member than it declares
    if size > min(limits.UNPACKED_BYTES, shutil.disk_usage(folder).free):
        raise UserError(
            f"{name} unpacks to {size / _GIGABYTE:.1f} GB: "
            f"over {limits.UNPACKED_BYTES // _GIGABYTE} GB or the free disk."
        )
    targets = [(member, _safe_path(member, name)) for member in members]
    for member, target in targets:
        if any(map(is_clutter, target.parts)):
            continue
        if member.filename.endswith(("/", "\\")):
            (folder / target).mkdir(parents=True, exist_ok=True)
            continue
        (folder / target).parent.mkdir(parents=True, exist_ok=True)
        if (folder / target).exists():  # on Windows and macOS, also under another letter case
            raise UserError(f"{name} holds {target} twice, and one would replace the other. Make the zip again.")
        with archive.open(member) as source, (folder / target).open("wb") as copy:
            shutil.copyfileobj(source, copy)
        os.utime(folder / target, ns=(written, written))  # so that it is the same data after the cache is deleted


def _safe_path(member: zipfile.ZipInfo, name: str) -> PurePosixPath:
    path = PurePosixPath((_utf_8_name(member) or member.filename).replace("\\", "/"))
    drive = any(re.match(r"[A-Za-z]:", part) for part in path.parts)
    if path.is_absolute() or ".." in path.parts or drive or stat.S_ISLNK(member.external_attr >> _UNIX_MODE_SHIFT):
        raise UserError(
            f"{name} holds {member.filename!r}, which points outside the zip. Make the zip again without it."
        )
    return path
