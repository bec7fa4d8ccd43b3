"""Streamlit's widgets, but keeping their values through a reload or a change of page."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import streamlit as st

from faultlens.core.base.phrases import plural
from faultlens.dashboard.server import state, tabs

T = TypeVar("T")
_LONGEST_SHOWN = 40  # letters of a changed value


def kept(
    widget: Callable[..., Any],
    label: str,
    key: str,
    default: T,
    *arguments: Any,
    valid: Callable[[Any], bool] = lambda value: True,
    start: Callable[[Any], dict[str, Any]] = lambda value: {"value": value},
    owner: str | None = None,
    initial: T | None = None,
    **settings: Any,
) -> T:
    """Draw `widget`, starting at the value that this visitor last gave it. `label` must not hold users' text.

    The value goes in as the widget's default, which `start` words: one set only in the session state reaches the
    browser once, and is lost if a click cuts that draw short.

    With an `owner` (see `owners`), the value is kept for that owner alone, is `initial` until one is given, and is
    listed beside the start button while it is not the default.
    """
    tab = tabs.current()
    values = state.visitor().values
    own_key = owned_key(key, owner)
    current = st.session_state.get(own_key, values.get(own_key, initial or default))
    appears_changed = own_key not in st.session_state and current != default
    replaces_changed = tab.changed_keys.pop(key, own_key) != own_key
    if appears_changed or replaces_changed or not valid(current):
        tab.revision += 1
    if not valid(current):
        current = default
        st.session_state[own_key] = default
    value: T = widget(label, *arguments, key=own_key, **start(current), **settings)
    values[own_key] = value
    if owner is not None and value != default and str(value).strip():
        tab.changes[own_key] = tabs.Change(label, _short(value, settings.get("format_func", str)), default)
        tab.changed_keys[key] = own_key
    return value


def owned_key(key: str, owner: str | None) -> str:
    return f"{key} for {owner}" if owner else key


def typed(label: str, key: str, default: object = None, **settings: Any) -> str | None:
    """Draw a field for a number. It stays text, so that 8/255 works and the request checks it as it does a flag."""
    return kept(st.text_input, label, key, "" if default is None else str(default), **settings).strip() or None


def choose(label: str, key: str, titles: Mapping[T, str], default: T | None = None, **settings: Any) -> T:
    """Draw a drop-down list. Its titles are shown as plain text."""
    options = list(titles)
    first = default if default is not None and default in titles else options[0]
    settings |= {"valid": titles.__contains__, "start": lambda value: {"index": options.index(value)}}
    return kept(st.selectbox, label, key, first, options, format_func=titles.get, **settings)


def choose_many(label: str, key: str, titles: Mapping[T, str], default: list[T], **settings: Any) -> list[T]:
    settings |= {"valid": lambda values: all(value in titles for value in values), "start": _as_default}
    return kept(st.multiselect, label, key, default, list(titles), format_func=titles.get, **settings)


def switch(label: str, key: str, titles: Mapping[str, str], **settings: Any) -> str:
    """Draw a row of buttons, of which one is on. Its titles must not hold users' text."""
    settings |= {"valid": titles.__contains__, "start": _as_default, "required": True}
    return kept(st.segmented_control, label, key, next(iter(titles)), list(titles), format_func=titles.get, **settings)


def preset(key: str, value: Any, owner: str | None = None) -> None:
    """Set a widget's value, before it is drawn."""
    own_key = owned_key(key, owner)
    if st.session_state.get(own_key) != value:
        tabs.current().revision += 1
    st.session_state[own_key] = value
    state.visitor().values[own_key] = value


def _short(value: Any, title_of: Callable[[Any], str]) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, list):
        return ", ".join(map(title_of, value)) or "auto"
    lines = title_of(value).strip().splitlines()
    if len(lines) > 1:
        return f"({plural(len(lines), 'line')})"
    return lines[0] if len(lines[0]) <= _LONGEST_SHOWN else f"{lines[0][:_LONGEST_SHOWN]}…"


def _as_default(value: Any) -> dict[str, Any]:
    return {"default": value}
