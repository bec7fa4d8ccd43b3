"""Which visitor of a shared dashboard started which run. Each is an empty file, so that no two writers meet."""

from faultlens.core.store import files
from faultlens.core.store.workspace import Workspace


def note_started(workspace: Workspace, person: str, run_id: str) -> None:
    files.write_bytes(workspace.people / person / "started" / run_id, b"")


def started_by(workspace: Workspace) -> dict[str, set[str]]:
    """Return the ids of the runs that each person started."""
    found: dict[str, set[str]] = {}
    for path in workspace.people.glob("*/started/[!.]*"):
        found.setdefault(path.parents[1].name, set()).add(path.name)
    return found
