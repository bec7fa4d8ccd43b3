"""Streamlit's widgets, but keeping their values through a reload or a change of page."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import streamlit as st

from faultlens.dashboard.server import state

T = TypeVar("T")


def kept(
    widget: Callable[..., Any],
    label: str,
    key: str,
    default: T,
    *arguments: Any,
    valid: Callable[[Any], bool] = lambda value: True,
    start: Callable[[Any], dict[str, Any]] = lambda value: {"value": value},
    **settings: Any,
) -> T:
    """Draw `widget`, starting at the value that this visitor last gave it. `label` must not hold users' text.

    The value goes in as the widget's default, which `start` words: one set only in the session state reaches the
    browser once, and is lost if a click cuts that draw short.
    """
    values = state.visitor().values
    current = st.session_state.get(key, values.get(key, default))
    if not valid(current):
        st.session_state[key] = current = default
    value: T = widget(label, *arguments, key=key, **start(current), **settings)
    values[key] = value
    return value


def typed(label: str, key: str, default: object = None, **settings: Any) -> str | None:
    """Draw a field for a number. It stays text, so that 8/255 works and the request checks it as it does a flag."""
    return kept(st.text_input, label, key, "" if default is None else str(default), **settings).strip() or None


def choose(label: str, key: str, titles: Mapping[T, str], default: T | None = None, **settings: Any) -> T:
    """Draw a drop-down list. Its titles are shown as plain text."""
    first, options = default if default is not None and default in titles else next(iter(titles)), list(titles)
    settings |= {"valid": titles.__contains__, "start": lambda value: {"index": options.index(value)}}
    return kept(st.selectbox, label, key, first, options, format_func=titles.get, **settings)


def choose_many(label: str, key: str, titles: Mapping[T, str], default: list[T], **settings: Any) -> list[T]:
    settings |= {"valid": lambda values: all(value in titles for value in values), "start": _as_default}
    return kept(st.multiselect, label, key, default, list(titles), format_func=titles.get, **settings)


def switch(label: str, key: str, titles: Mapping[str, str], **settings: Any) -> str:
    """Draw a row of buttons, of which one is on. Its titles must not hold users' text."""
    settings |= {"valid": titles.__contains__, "start": _as_default, "required": True}
    return kept(st.segmented_control, label, key, next(iter(titles)), list(titles), format_func=titles.get, **settings)


def preset(key: str, value: Any) -> None:
    """Set a widget's value, before it is drawn."""
    st.session_state[key] = state.visitor().values[key] = value


def _as_default(value: Any) -> dict[str, Any]:
    return {"default": value}
