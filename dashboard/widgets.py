"""Streamlit's widgets, but keeping their values through a reload or a change of page."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import streamlit as st

from faultlens.dashboard import state

T = TypeVar("T")


def kept(
    widget: Callable[..., Any],
    label: str,
    key: str,
    default: T,
    *arguments: Any,
    valid: Callable[[Any], bool] = lambda value: True,
    **settings: Any,
) -> T:
    """Draw `widget`, starting at the value that this visitor last gave it. `label` must not hold users' text."""
    values = state.visitor().values
    current = st.session_state.get(key, values.get(key, default))
    if key not in st.session_state or not valid(current):
        st.session_state[key] = current if valid(current) else default
    value: T = widget(label, *arguments, key=key, **settings)
    values[key] = value
    return value


def choose(label: str, key: str, titles: Mapping[T, str], default: T | None = None, **settings: Any) -> T:
    """Draw a drop-down list. Its titles are shown as plain text."""
    first = default if default in titles else next(iter(titles))
    chosen = kept(
        st.selectbox, label, key, first, list(titles), valid=titles.__contains__, format_func=titles.get, **settings
    )
    return chosen  # type: ignore[return-value]


def choose_many(label: str, key: str, titles: Mapping[T, str], default: list[T], **settings: Any) -> list[T]:
    def valid(values: list[T]) -> bool:
        return all(value in titles for value in values)

    return kept(st.multiselect, label, key, default, list(titles), valid=valid, format_func=titles.get, **settings)


def switch(label: str, key: str, titles: Mapping[str, str], **settings: Any) -> str:
    """Draw a row of buttons, of which one is on. Its titles must not hold users' text."""
    return kept(
        st.segmented_control, label, key, next(iter(titles)), list(titles),
        valid=titles.__contains__, format_func=titles.get, required=True, **settings,
    )  # fmt: skip


def preset(key: str, value: Any) -> None:
    """Set a widget's value, before it is drawn."""
    st.session_state[key] = state.visitor().values[key] = value
