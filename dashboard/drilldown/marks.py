"""A click on a chart names its mark in the URL, and the mark that the URL names is open in a dialog."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import streamlit as st

from faultlens.core.base import UserError
from faultlens.core.base.errors import naming_refusals
from faultlens.core.reports.charts.chart import Chart
from faultlens.core.reports.charts.marks import Mark
from faultlens.dashboard.controls import show

PARAMETER = "mark"
_FOUND = "mark found"
_CLICKS = "marks clicked"
_NOT_HERE = "This link names a part of a chart that is not on the page. It may be mistyped, or the run has changed."


@dataclass(frozen=True)
class Behind:
    """What a chart's marks lead to."""

    title: str  # of the dialog, so it must not hold users' text
    invitation: str
    draw: Callable[[Any], None]  # takes the mark
    view: Mapping[str, str] = field(default_factory=dict)  # what else a URL needs to bring this very chart back


_NOWHERE = Behind("Nothing to open", "", lambda mark: show.text(_NOT_HERE, "warning"))


def chart(one: Chart, key: str, behind: Behind) -> None:
    """Draw a chart whose marks can be clicked. One that has none is only drawn."""
    if not one.marks:
        show.chart(one, key)
        return
    # Each click leaves a new chart with nothing selected. Otherwise the same mark would not open a second time.
    key = f"{key} {st.session_state.get(_CLICKS, 0)}"
    inviting = replace(one, note=f"{behind.invitation} {one.note}")
    on_select = partial(_clicked, show.chart_key(one, key), behind.view)
    show.chart(inviting, key, on_select=on_select, selection_mode="points")
    mark = one.marks.get(st.query_params.get(PARAMETER, ""))
    if mark is not None and all(asked(name) == value for name, value in behind.view.items()):
        st.session_state[_FOUND] = (behind, mark)


def is_asked() -> bool:
    return PARAMETER in st.query_params


def asked(name: str) -> str:
    """Return a value of the `view` in the URL. It is untrusted."""
    return st.query_params.get(name, "")


@contextmanager
def opening() -> Iterator[None]:
    """Surround a page: once it is drawn, open the mark that the URL names, or say that no chart had it."""
    st.session_state.pop(_FOUND, None)
    yield
    if is_asked():
        behind, mark = st.session_state.pop(_FOUND, (_NOWHERE, None))
        dialog = st.dialog(behind.title, width="large", on_dismiss=partial(_closed, behind.view))
        dialog(_content)(behind, mark)


def _content(behind: Behind, mark: Mark | None) -> None:
    try:  # here, because paging redraws the dialog without the frame
        with naming_refusals():
            behind.draw(mark)
    except UserError as error:
        show.text(str(error), "warning")


def _clicked(chart_key: str, view: Mapping[str, str]) -> None:
    points = st.session_state[chart_key]["selection"]["points"]
    keys = [point["customdata"][0] for point in points if point.get("customdata")]
    if keys:
        _rewrite_url({PARAMETER: keys[0], **view})
        st.session_state[_CLICKS] = st.session_state.get(_CLICKS, 0) + 1


def _closed(view: Mapping[str, str]) -> None:
    _rewrite_url(dict.fromkeys((PARAMETER, *view), ""))


def _rewrite_url(changes: Mapping[str, str]) -> None:
    """Change the URL in one step, so that Back undoes all of it. An empty value is dropped."""
    changed = {**st.query_params.to_dict(), **changes}
    st.query_params.from_dict({name: value for name, value in changed.items() if value})
