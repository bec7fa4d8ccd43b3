"""Saves the verdicts, notes and undos that the desk sends. Each names its cases and reviewer as they were on screen."""

import os
from collections.abc import Sequence
from typing import NotRequired, TypedDict

from faultlens.core.base import UserError
from faultlens.core.store.act_log import id_of
from faultlens.dashboard.reviewing.queues import earlier_queue
from faultlens.dashboard.reviewing.session import ReviewSession
from faultlens.dashboard.server import state

LONGEST_NOTE = 2000


class SentAct(TypedDict):
    id: str
    run: str
    reviewer: str
    cases: list[str] | None  # None is the whole queue
    undoes: NotRequired[str]  # the id of an earlier one; if so, there is nothing more
    queue: str
    verdict: NotRequired[str]  # without one, it is a note
    label: int | list[int] | None
    note: str
    adds: bool


class Refusal(TypedDict):
    id: str
    cause: str


class Receipt(TypedDict):
    saved: list[str]
    refused: Refusal | None
    unknownRuns: list[str]  # deleted, or of another workspace


def deliver(acts: Sequence[SentAct], reviewer: str) -> Receipt:
    """Save acts on any runs. One that is refused holds up only those on its own run."""
    receipt = Receipt(saved=[], refused=None, unknownRuns=[])
    for run_id in dict.fromkeys(act["run"] for act in acts):
        try:
            run = state.workspace().find(run_id)
        except UserError:
            receipt["unknownRuns"].append(run_id)
            continue
        own = [act for act in acts if act["run"] == run_id]
        saved, problem = save(ReviewSession(run, reviewer), own)
        receipt["saved"] += saved
        if problem and not receipt["refused"]:
            receipt["refused"] = Refusal(id=own[len(saved)]["id"], cause=problem)
    return receipt


def save(session: ReviewSession, acts: Sequence[SentAct]) -> tuple[list[str], str | None]:
    """Return the ids of those now on disk, and why the next is not. Later ones wait, since they may build on it."""
    saved: list[str] = []
    stored = {id_of(os.path.basename(path)) for path in session.reviews.stamp()}
    for act in acts:
        try:
            if act["id"] not in stored:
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
    note = act["note"][:LONGEST_NOTE]
    if "verdict" in act:
        session.reviews.give(reviewer, names, act["verdict"], act["label"], note, act_id=act["id"])
    else:
        session.reviews.note(reviewer, names, note, adds=act["adds"], act_id=act["id"])
