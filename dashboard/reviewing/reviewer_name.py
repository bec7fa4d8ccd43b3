"""The name that verdicts are kept under. It is the tab's own, and its browser brings it back after a reload."""

from urllib.parse import quote, unquote

import streamlit as st

from faultlens.dashboard.server import state, tabs

_COOKIE = "faultlens_reviewer"
_A_YEAR = 365 * 24 * 3600
_LONGEST = 100  # letters, which a cookie holds in any alphabet
# Again as the page is left, since another tab may have written its own name since.
_KEEPING = """<span class="fl-unseen"></span><script>
window.onpagehide = () => {{ document.cookie = "{cookie}={name}; path=/; max-age={seconds}; samesite=lax"; }};
window.onpagehide();
</script>"""


def current() -> str:
    tab = tabs.current()
    if tab.reviewer is None:
        tab.reviewer = unquote(st.context.cookies.get(_COOKIE, "")) or state.usual_reviewer()
    return tab.reviewer


def field() -> str:
    explanation = "Verdicts are kept under this name, which this browser remembers. Give each reviewer their own."
    name = st.text_input("Reviewer", current(), _LONGEST, "reviewer", help=explanation)
    tabs.current().reviewer = name
    given = "" if name == state.usual_reviewer() else quote(name.strip(), safe="")
    st.html(_KEEPING.format(cookie=_COOKIE, name=given, seconds=_A_YEAR), unsafe_allow_javascript=True)
    return name
