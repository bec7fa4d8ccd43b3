"""The server's end of the review desk, whose other end is in assets/desk. Each draw answers its latest message."""

import math
from functools import cache
from importlib.resources import files
from typing import Any, TypedDict

import numpy as np
import streamlit as st

from faultlens.core.base.results import UNCHANGED
from faultlens.core.store.act_log import id_of
from faultlens.core.store.reviews import VERDICTS
from faultlens.core.store.run import Run
from faultlens.dashboard.reviewing import case_detail, desk_acts, marks
from faultlens.dashboard.reviewing.queues import Queue
from faultlens.dashboard.reviewing.session import CURRENT, VIEW, ReviewSession, open_case
from faultlens.dashboard.server import state

_SCRIPTS = ("elements", "outbox", "link", "keys", "class_picker", "zoom", "one_by_one", "gallery", "desk")
_VALUES_PER_ANSWER = 1_000_000  # pixel values, which bound the time that one takes
_MOST_PER_ANSWER = 48
_AHEAD = 60  # cases that the browser holds beyond the one on screen
_PER_PAGE = 48
_PHOTOS_PER_PAGE = 24
_UNDOABLE = 50  # acts that Z reaches without waiting for an answer


class Message(TypedDict):
    number: int
    queue: str  # the id of the one that the places are in
    place: int
    range: tuple[int, int]  # the first and the last place whose marks are wanted
    lacking: list[int]
    close_up: bool
    acts: list[desk_acts.SentAct]


@st.fragment
def desk(run: Run, reviewer: str, view: str, queue: Queue) -> None:
    if st.session_state[VIEW] != view:  # a case was opened from the gallery
        st.rerun()
    key = f"desk {run.id} {view}"

    def save() -> tuple[list[str], str | None]:
        message = _latest(key)
        return desk_acts.save(ReviewSession(run, reviewer), message["acts"] if message else [])

    saved, problem = save()
    data = _answer(ReviewSession(run, reviewer), queue, _latest(key), is_gallery=view == "gallery")
    _component()(
        key=key,
        data={**data, "saved": saved, "problem": problem},
        on_message_change=save,  # also here, for a message that comes with a click on something else
        on_opened_change=lambda: open_case(st.session_state[key]["opened"]),
    )


def _latest(key: str) -> Message | None:
    message: Message | None = st.session_state.get(key, {}).get("message")
    return message


def _answer(session: ReviewSession, queue: Queue, message: Message | None, *, is_gallery: bool) -> dict[str, Any]:
    total = len(queue.rows)
    at_once = max(1, min(_MOST_PER_ANSWER, _VALUES_PER_ANSWER // math.prod(session.cases.about["shape"])))
    per_page = _PER_PAGE if at_once == _MOST_PER_ANSWER else _PHOTOS_PER_PAGE
    close_up = None
    if message and message["queue"] == queue.id:
        queue.place = min(max(message["place"], 0), total - 1)
        first, last = message["range"]
        lacking = [place for place in message["lacking"] if 0 <= place < total][:at_once]
        marked = range(max(first, 0), min(last + 1, first + 3 * _AHEAD, total))
        if message["close_up"] and (html := case_detail.close_up(session, int(queue.rows[queue.place]))):
            close_up = {"place": queue.place, "html": html}
    else:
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
        "verdicts": VERDICTS,
        "hasMistakes": bool(session.table["method"].iloc[0] == UNCHANGED),  # an audit stores those first
        "longestNote": desk_acts.LONGEST_NOTE,
        "perPage": per_page if is_gallery else None,
        "ahead": _AHEAD,
        "answers": message["number"] if message else None,
        "queue": queue.id,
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
        "queueCounts": marks.counts_text(verdicts),
        "firstOpen": int(not_judged[0]) if len(not_judged) else None,
    }


def _history(session: ReviewSession, queue: Queue) -> list[dict[str, Any]]:
    """Return the reviewer's latest verdicts, each with the place that undoing it leads back to."""
    places = np.full(len(session.cases) + 1, -1)  # the last is for a case of another run, whose row is -1
    places[queue.rows] = np.arange(len(queue.rows))
    acts = list(session.reviews.standing_of(session.reviewer).items())[-_UNDOABLE:]
    first_cases = [next(iter(act["cases"]), "") for _, act in acts]
    return [
        {
            "id": id_of(file),
            "reviewer": act["reviewer"],
            "cases": act["cases"][:_PER_PAGE],
            "count": len(act["cases"]),
            "queue": queue.id,
            "place": place if place >= 0 else None,
        }
        for (file, act), place in zip(acts, places[session.rows_of(first_cases)].tolist(), strict=True)
    ]


@cache
def _component() -> Any:
    folder = files("faultlens.assets") / "desk"
    script = "\n".join((folder / f"{name}.js").read_text(encoding="utf-8") for name in _SCRIPTS)
    styles = (folder / "desk.css").read_text(encoding="utf-8")
    return st.components.v2.component("faultlens_desk", js=script, css=styles, isolate_styles=False)
