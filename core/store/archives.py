"""Files that come from a browser or in a zip. Their names are never trusted as paths."""

import hashlib
import re
import secrets
import shutil
import stat
import zipfile
from pathlib import Path, PurePosixPath

from faultlens.core.base import limits
from faultlens.core.base.errors import UserError, brief
from faultlens.core.store import files
from faultlens.core.store.workspace import Workspace

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")


def is_clutter(name: str) -> bool:
    """Say whether a file or folder is one that systems and notebooks leave about."""
    return name.startswith(".") or name in ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN")


def keep_upload(workspace: Workspace, name: str, content: bytes) -> Path:
    safe = re.sub(r"[^\w.\- ]", "_", re.split(r"[/\\]", name)[-1]).lstrip(". ")[-80:] or "upload"
    path = workspace.root / "uploads" / hashlib.sha256(content).hexdigest()[:16] / safe
    if not path.exists():
        files.write_bytes(path, content)
    return path


def unpacked(path: Path, workspace: Workspace) -> Path:
    """Return the folder that holds a zip's images and label files, unpacking it the first time."""
    stamp = repr((str(path), path.stat().st_size, path.stat().st_mtime_ns))
    folder = workspace.cache / "unpacked" / hashlib.sha256(stamp.encode()).hexdigest()[:16]
    if not folder.exists():
        partial = folder.with_name(f".{secrets.token_hex(6)}.tmp")
        partial.mkdir(parents=True)
        try:
            with zipfile.ZipFile(path) as archive:
                _unpack(archive, partial, path.name)
            partial.rename(folder)
        except UserError:
            raise
        except Exception as error:
            if not folder.exists():  # or another job unpacked it first
                raise UserError(f"Cannot unpack {path.name}. {brief(error)}") from error
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    # Zipping a folder puts it inside the zip.
    inside = list(folder.iterdir())
    return inside[0] if len(inside) == 1 and inside[0].is_dir() else folder


def _unpack(archive: zipfile.ZipFile, folder: Path, name: str) -> None:
    members = archive.infolist()
    if len(members) > limits.ZIP_FILES:
        raise UserError(f"{name} holds more than {limits.ZIP_FILES:,} files. Unpack it yourself, and give the folder.")
    size = sum(member.file_size for member in members)  # zipfile reads no more of a member than it declares
    if size > min(limits.UNPACKED_BYTES, shutil.disk_usage(folder).free):
        raise UserError(
            f"{name} unpacks to {size / 2**30:.1f} GB: over {limits.UNPACKED_BYTES >> 30} GB or the free disk."
        )
    targets = [(member, _safe_path(member, name)) for member in members]
    for member, target in targets:
        if any(map(is_clutter, target.parts)):
            continue
        if member.is_dir():
            (folder / target).mkdir(parents=True, exist_ok=True)
        elif target.name.lower().endswith((*IMAGE_SUFFIXES, ".csv", "suite.json")):
            (folder / target).parent.mkdir(parents=True, exist_ok=True)
            with archive.open(member) as source, (folder / target).open("wb") as copy:
                shutil.copyfileobj(source, copy)


def _safe_path(member: zipfile.ZipInfo, name: str) -> PurePosixPath:
    path = PurePosixPath(member.filename.replace("\\", "/"))
    drive = any(re.match(r"[A-Za-z]:", part) for part in path.parts)
    if path.is_absolute() or ".." in path.parts or drive or stat.S_ISLNK(member.external_attr >> 16):
        raise UserError(
            f"{name} holds {member.filename!r}, which points outside the zip. Make the zip again without it."
        )
    return path
