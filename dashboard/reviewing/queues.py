"""The cases that a reviewer works through. A queue is fixed when its filters are chosen, so no verdict shifts it."""

import hashlib
import secrets
from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np
import streamlit as st
from numpy.typing import NDArray

from faultlens.core.base import UserError
from faultlens.dashboard.reviewing.session import CURRENT, OPENED, ReviewSession
from faultlens.dashboard.server import state

_IN_USE = "review queue"
_REMEMBERED = "review queues"
_MAX_REMEMBERED = 8


@dataclass
class Queue:
    id: str
    choice: str  # the same for every queue of this run, view and filters
    rows: NDArray[np.int64]  # of the case table, in order
    place: int = 0  # where the reviewer last said that they were

    def go_to(self, session: ReviewSession, case: str) -> None:
        """Move to that case, if it is in the queue."""
        here = np.flatnonzero(np.isin(self.rows, session.rows_of([case])))
        if len(here):
            self.place = int(here[0])


def queue_for(session: ReviewSession, view: str, filters: Hashable, choose: Callable[[], NDArray[np.int64]]) -> Queue:
    """Return the queue in use. Other filters start a new one at its top; anything else keeps the case on screen."""
    circumstances = (session.run.id, view, len(session.cases))
    earlier = st.session_state.get(_IN_USE)
    if earlier and earlier[:2] == (filters, circumstances):
        in_use: Queue = earlier[2]
        return in_use
    # A case that was opened from the gallery must be in the queue, even if its verdict has since filtered it out.
    is_opened = st.session_state.pop(OPENED, False) and earlier and earlier[0] == filters
    choice = hashlib.sha256(ascii((session.run.id, view, filters)).encode()).hexdigest()
    queue = Queue(secrets.token_hex(6), choice, earlier[2].rows if earlier and is_opened else choose())
    if session.is_labelling:  # go on where the labels end
        queue.place = int(np.argmax(session.table["review"].to_numpy()[queue.rows] == ""))
    values = state.visitor().values
    if not earlier or earlier[0] == filters:
        queue.go_to(session, values.get(CURRENT, ""))
    st.session_state[_IN_USE] = (filters, circumstances, queue)
    remembered = [*values.get(_REMEMBERED, []), (session.run.id, queue)]
    values[_REMEMBERED] = remembered[-_MAX_REMEMBERED:]
    return queue


def earlier_queue(run_id: str, queue_id: str) -> Queue:
    """Return a queue that this visitor was shown, also before a reload."""
    remembered: list[tuple[str, Queue]] = state.visitor().values.get(_REMEMBERED, [])
    for run, queue in remembered:
        if (run, queue.id) == (run_id, queue_id):
            return queue
    raise UserError("It was for all cases under a filter that the server no longer knows. Discard it, and judge again.")
