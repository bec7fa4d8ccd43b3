"""Deletes a run, without taking from other runs what they need."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from faultlens.core.base import UserError
from faultlens.core.store import locks
from faultlens.core.store.reviews import Reviews
from faultlens.core.store.run import Run
from faultlens.core.store.workspace import Workspace

_NAMED = 5
_SHORT_ID_LENGTH = 6


def delete_run(workspace: Workspace, run: Run) -> None:
    """Runs that picked from it keep its verdicts, and still follow the runs that it picked from.

    While others need its model or its cases, it is not deleted.
    """
    require_deletable(workspace, run)
    locks.acquire(run.folder).release()  # waits for a process that has only just finished
    for other in _others(workspace, run):
        if any((source.parent or source).id == run.id for source in Reviews(other).lineage()):
            Reviews(other).copy_to(other)
    try:
        gone = run.folder.rename(run.folder.with_name(f".deleted-{run.id}"))  # so that no reader meets half a run
    except OSError as error:  # Windows moves no folder in which a file is open
        raise UserError(f"Cannot delete {run.folder}: {error.strerror}. Is one of its files open?") from error
    shutil.rmtree(gone)


def require_deletable(workspace: Workspace, run: Run) -> None:
    if run.parent:
        raise UserError(f"Run {run.id} is a part of {run.parent.id}. Delete that run instead.")
    if run.is_active:
        raise UserError(f"Run {run.id} is still running. Cancel it first.")
    needs = {}
    for other in _others(workspace, run):
        if need := _need(other, run):
            needs[(other.parent or other).id] = need
    if needs:
        named = [f"{name} {need}" for name, need in needs.items()]
        more = f"; and {len(named) - _NAMED:,} more" if len(named) > _NAMED else ""
        raise UserError(
            f"Run {run.id} cannot be deleted while other runs need it: {'; '.join(named[:_NAMED])}{more}. Delete those "
            "first."
        )


def _others(workspace: Workspace, run: Run) -> list[Run]:
    return [other for other in workspace.runs(parts=True) if other.study and (other.parent or other).id != run.id]


def _need(other: Run, run: Run) -> str | None:
    """Say what `other` would lose. A finished run has its own copy of the cases that it took, but not of a model."""
    request = other.request
    options = {key: value for key, value in request.options.items() if not key.endswith("cases")}
    if any(_names(value, run) for value in _texts([request.model, request.weights, *options.values()])):
        return "uses its model"
    takes_cases = any(_names(value, run) for value in _texts([request.cases, *request.options.values()]))
    if takes_cases and not other.is_done:
        return "is not finished, and uses its cases"
    return None


def _texts(values: list[object]) -> Iterator[str]:
    for value in values:
        if isinstance(value, list):
            yield from _texts(value)
        elif isinstance(value, str):
            yield value


def _names(text: str, run: Run) -> bool:
    """Say whether it is the run's id, the end of that id, a part's id, or a path into its folder."""
    if text.partition(".")[0] in (run.id, run.id[-_SHORT_ID_LENGTH:]):
        return True
    return run.id in text and Path(text).is_relative_to(run.folder)
