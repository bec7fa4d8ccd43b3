"""Whether a person took a cue that an audit found for a shortcut, or for the real evidence."""

from pathlib import Path

from faultlens.core.base.formats import FORMAT, require_readable
from faultlens.core.store import files
from faultlens.core.store.run import Run


def verdict_on(run: Run, number: int) -> bool | None:
    """Return True for a shortcut, and None if nobody has said."""
    if not _path(run, number).exists():
        return None
    record = files.read_json(_path(run, number))
    require_readable(record, f"The verdict on a cue of run {run.id}")
    return None if record["is_shortcut"] is None else bool(record["is_shortcut"])


def is_shortcut(run: Run, number: int, is_called_one: bool) -> bool:
    """A person's word counts before the audit's."""
    verdict = verdict_on(run, number)
    return is_called_one if verdict is None else verdict


def record(run: Run, number: int, verdict: bool | None) -> None:
    files.write_json(_path(run, number), {"format": FORMAT, "is_shortcut": verdict})


def _path(run: Run, number: int) -> Path:
    return run.folder / "cue_verdicts" / f"{number}.json"
