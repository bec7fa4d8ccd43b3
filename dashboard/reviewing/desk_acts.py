"""Saves the verdicts and undos that the desk sends. Each names its cases and its reviewer as they were on screen."""

from collections.abc import Sequence
from typing import NotRequired, TypedDict

from faultlens.core.base.errors import UserError
from faultlens.dashboard.reviewing.queues import earlier_queue
from faultlens.dashboard.reviewing.session import ReviewSession

LONGEST_NOTE = 2000


class SentAct(TypedDict):
    id: str
    reviewer: str
    cases: list[str] | None  # None is the whole queue
    undoes: NotRequired[str]  # the id of an earlier one; if so, there is nothing more
    queue: str
    verdict: str
    label: int | None
    note: str


def save(session: ReviewSession, acts: Sequence[SentAct]) -> tuple[list[str], str | None]:
    """Return the ids of those now on disk, and why the next is not. Later ones wait, since they may build on it."""
    saved: list[str] = []
    for act in acts:
        try:
            _save_one(session, act)
        except UserError as error:
            return saved, str(error)
        saved.append(act["id"])
    return saved, None


def _save_one(session: ReviewSession, act: SentAct) -> None:
    # A name that was empty at the time is the one problem that the reviewer can mend afterwards.
    reviewer = act["reviewer"].strip() or session.reviewer
    if "undoes" in act:
        session.reviews.undo(reviewer, undoes=act["undoes"], act_id=act["id"])
        return
    named = act["cases"]
    rows = earlier_queue(session.run.id, act["queue"]).rows if named is None else session.rows_of(named)
    if (rows < 0).any():
        raise UserError("It names a case that this run does not have.")
    names = session.cases.index[rows].tolist()
    session.reviews.give(reviewer, names, act["verdict"], act["label"], act["note"][:LONGEST_NOTE], act_id=act["id"])
