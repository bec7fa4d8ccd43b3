"""The server's end of the review desk, whose other end is in assets/desk. Each draw answers its latest message."""

import math
from typing import Any, TypedDict

import numpy as np
import streamlit as st

from faultlens.core.base.method import UNCHANGED
from faultlens.core.store.act_log import id_of
from faultlens.core.store.run import Run
from faultlens.dashboard.reviewing import case_detail, components, desk_acts, marks
from faultlens.dashboard.reviewing.queues import Queue
from faultlens.dashboard.reviewing.session import CURRENT, VIEW, ReviewSession, open_case
from faultlens.dashboard.server import state, tabs

_KEY = "desk"  # the same for every run and view, so that the browser keeps the one desk
_VALUES_PER_ANSWER = 1_000_000  # pixel values, which bound the time that one takes
_MAX_PER_ANSWER = 48
_AHEAD = 150  # cases that the browser holds beyond the one on screen
_PHOTOS_AHEAD = 60
_PER_PAGE = 48
_PHOTOS_PER_PAGE = 24
_UNDOABLE = 50  # acts from before the desk took up its queue that Z reaches


class Bookmark(TypedDict):
    choice: str  # that of the queue
    case: str


class Message(TypedDict):
    number: int
    queue: str | None  # the id of the one that the places are in
    bookmark: Bookmark | None
    place: int
    range: tuple[int, int]  # the first and the last place whose marks are wanted
    lacking: list[int]
    close_up: bool
    acts: list[desk_acts.SentAct]


@st.fragment
def desk(run: Run, reviewer: str, view: str, queue: Queue) -> None:
    if st.session_state[VIEW] != view:  # a case was opened from the gallery
        st.rerun()
    tab = tabs.current()
    tab.has_desk = True
    tab.desk_answers += 1

    def save() -> desk_acts.Receipt:
        message = _latest(_KEY)
        return desk_acts.deliver(message["acts"] if message else [], reviewer)

    receipt = save()
    data = _answer(ReviewSession(run, reviewer), queue, _latest(_KEY), is_gallery=view == "gallery")
    components.desk()(
        key=_KEY,
        data={**data, **receipt, "session": tab.id, "serial": tab.desk_answers},
        on_message_change=save,  # also here, for a message that comes with a click on something else
        on_opened_change=lambda: open_case(st.session_state[_KEY]["opened"]),
    )


def _latest(key: str) -> Message | None:
    message: Message | None = st.session_state.get(key, {}).get("message")
    return message


def _answer(session: ReviewSession, queue: Queue, message: Message | None, *, is_gallery: bool) -> dict[str, Any]:
    total = len(queue.rows)
    at_once = max(1, min(_MAX_PER_ANSWER, _VALUES_PER_ANSWER // math.prod(session.cases.about["shape"])))
    are_small = at_once == _MAX_PER_ANSWER
    per_page = _PER_PAGE if are_small else _PHOTOS_PER_PAGE
    close_up = None
    sought = None
    if message and message["queue"] == queue.id:
        queue.place = min(max(message["place"], 0), total - 1)
        first, last = message["range"]
        lacking = [place for place in message["lacking"] if 0 <= place < total][:at_once]
        marked = range(max(first, 0), min(last + 1, first + 3 * _AHEAD, total))
        if message["close_up"] and (html := case_detail.close_up(session, int(queue.rows[queue.place]))):
            close_up = {"place": queue.place, "html": html}
    else:
        if message and (bookmark := message["bookmark"]) and bookmark["choice"] == queue.choice:
            sought = bookmark["case"]
            queue.go_to(session, sought)
        first = queue.place - queue.place % per_page if is_gallery else queue.place
        marked = range(first, min(first + at_once, total))
        lacking = list(marked)
    state.visitor().values[CURRENT] = session.cases.index[queue.rows[queue.place]]
    verdicts = session.table["review"].iloc[queue.rows]
    not_judged = np.flatnonzero(verdicts == "")
    places = sorted({*marked, *lacking})
    return {
        "run": session.run.id,
        "reviewer": session.reviewer.strip(),
        "classes": session.classes,
        "verdicts": session.verdict_titles,
        "isLabelling": session.is_labelling,
        "estimate": session.estimate(),
        "hasMistakes": bool(session.table["method"].iloc[0] == UNCHANGED),  # an audit stores those first
        "longestNote": desk_acts.LONGEST_NOTE,
        "perPage": per_page if is_gallery else None,
        "ahead": _AHEAD if are_small else _PHOTOS_AHEAD,
        "answers": message["number"] if message else None,
        "queue": queue.id,
        "choice": queue.choice,
        "sought": sought,
        "total": total,
        "start": queue.place,
        "cases": [
            {"place": place, **shown}
            for place, shown in zip(lacking, case_detail.shown(session, queue.rows[lacking]), strict=True)
        ],
        "marks": list(zip(places, marks.marks(session, queue.rows[places]), strict=True)),
        "closeUp": close_up,
        "history": _history(session, queue),
        "progress": session.progress(),
        "queueCounts": marks.counts_text(verdicts, session.verdict_titles),
        "firstOpen": int(not_judged[0]) if len(not_judged) else None,
    }


def _history(session: ReviewSession, queue: Queue) -> list[dict[str, Any]]:
    """Return the reviewer's latest acts, each with the place that undoing it leads back to."""
    places = np.full(len(session.cases) + 1, -1)  # the last is for a case of another run, whose row is -1
    places[queue.rows] = np.arange(len(queue.rows))
    acts = list(session.reviews.standing_of(session.reviewer).items())[-_UNDOABLE:]
    first_cases = [next(iter(act["cases"]), "") for _, act in acts]
    return [
        {
            "id": id_of(file),
            "reviewer": act["reviewer"],
            "verdict": act.get("verdict"),
            "cases": act["cases"][:_PER_PAGE],
            "count": len(act["cases"]),
            "queue": queue.id,
            "place": place if place >= 0 else None,
        }
        for (file, act), place in zip(acts, places[session.rows_of(first_cases)].tolist(), strict=True)
    ]
