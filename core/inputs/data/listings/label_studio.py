"""Label Studio's exports. JSON nests each task's annotations; JSON-MIN and CSV have a row for each annotation."""

import re
from collections.abc import Collection, Iterator
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

EXPORT_NAME = re.compile(r"project-\d+-at-.*")
CHOICE = "choice"  # what its template for image classification calls the label
OWN_COLUMNS = ("id", "annotation id", "annotator", "created at", "updated at", "lead time", "agreement", "history")

_UPLOAD = re.compile(r"(?:.*/)?data/upload/(?:\d+/)?([^/]+)")
_UPLOAD_PREFIX = re.compile(r"[0-9a-f]{8}-(?=.)")
_URL = re.compile(r"[a-z][a-z0-9+-]+://|/data/local-files")


def is_export(header: Collection[str]) -> bool:
    """Say whether a folded header is that of an export."""
    return "annotation id" in header and "annotator" in header


def is_task(record: dict[str, Any]) -> bool:
    return isinstance(record.get("data"), dict) and isinstance(record.get("annotations"), list)


def flattened(task: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield a task as JSON-MIN has it. Predictions and skips are no labels, and ground truth overrules the rest."""
    done = [one for one in task["annotations"] if one.get("result") and not one.get("was_cancelled")]
    for annotation in [one for one in done if one.get("ground_truth")] or done or [{"result": []}]:
        choices = {one["from_name"]: one["value"] for one in annotation["result"] if one.get("type") == "choices"}
        data = {f"_data_{key}" if key in choices else key: value for key, value in task["data"].items()}
        yield data | choices | {"annotator": annotation.get("completed_by"), "annotation_id": annotation.get("id")}


def as_path(written: str) -> str | None:
    """Return the path in a URL, from the root of another machine; None for what is no URL."""
    if not _URL.match(written):
        return None
    url = urlsplit(written)
    local = parse_qs(url.query).get("d")
    return "/" + (local[0] if local else unquote(url.path)).lstrip("/")


def uploaded_names(written: str) -> list[str]:
    """Return what an uploaded image is called in Label Studio's own folder, and what it was called before."""
    upload = _UPLOAD.fullmatch(written)
    if upload is None:
        return []
    name = unquote(upload[1])
    prefix = _UPLOAD_PREFIX.match(name)
    return [name, name[prefix.end() :]] if prefix else [name]


def as_uploaded(name: str) -> str:
    """Return a file's name as Django, and so Label Studio, stores it."""
    return re.sub(r"[^-\w.]", "", name.replace(" ", "_"))
