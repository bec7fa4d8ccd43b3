"""Parts of a long page that are drawn only when they come into view. A chart takes a browser 0.1 to 0.5 s."""

from collections.abc import Callable
from functools import cache
from importlib.resources import files

import streamlit as st

LABEL = "Draw the chart"
AT = "at"  # in a URL, it names the part to scroll to
ONE_CHART = 380  # pixels, with its title and note
_PAGE = "in view on"
_REACHED = "in view"


def begin(page: str) -> None:
    """On a change of page, forget which parts were reached."""
    if st.session_state.get(_PAGE) != page:
        st.session_state[_PAGE] = page
        st.session_state[_REACHED] = set()


def draw(name: str, content: Callable[[], object], height: int = ONE_CHART, *, now: bool = False) -> None:
    """Draw `content` if it has been reached, or is needed `now`. Until then, keep about its `height` free."""
    is_linked = st.query_params.get(AT) == name
    if now or is_linked:
        _reach(name)
    if name in st.session_state[_REACHED]:
        with st.container():
            content()
            if is_linked:
                st.html(f'<i class="fl-unseen" data-fl-linked></i>{_script("linked.js")}', unsafe_allow_javascript=True)
                del st.query_params[AT]
        return
    with st.container(
        key=f"waiting-{name}", height=height, border=False, horizontal_alignment="center", vertical_alignment="center"
    ):
        st.button(LABEL, key=f"reach {name}", type="tertiary", on_click=_reach, args=(name,))
        st.html(_script("in_view.js"), unsafe_allow_javascript=True)


def _reach(name: str) -> None:
    st.session_state[_REACHED].add(name)


@cache
def _script(name: str) -> str:
    return f"<script>{(files('faultlens.assets') / name).read_text(encoding='utf-8')}</script>"
