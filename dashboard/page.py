"""What a page is, and links between pages. Every module of `faultlens.pages` has a `PAGE` and a `render()`."""

import pkgutil
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

import streamlit as st

from faultlens.core.store.run import Run

_LINKS = "faultlens pages"
_LIT = "background: #97a6c340; font-weight: 600"


class Tabs(NamedTuple):
    """An entry of the sidebar that several pages share."""

    title: str
    icon: str


BREAK = Tabs("Break", "bolt")
PAPERS = Tabs("Papers", "menu_book")


@dataclass(frozen=True, kw_only=True)
class Page:
    title: str
    icon: str
    section: str
    tab_of: Tabs | None = None
    order: int
    question: str  # the heading
    lead: str
    studies: tuple[str, ...] = ()  # whose runs it shows
    asks_engine: bool = False  # so the process that answers short questions is started ahead


@cache
def pages() -> dict[str, ModuleType]:
    package = import_module("faultlens.pages")
    found = {
        entry.name: import_module(f"faultlens.pages.{entry.name}") for entry in pkgutil.iter_modules(package.__path__)
    }
    return dict(sorted(found.items(), key=lambda entry: entry[1].PAGE.order))


def navigate(first: str) -> tuple[str, Any]:
    """Draw the navigation, and return the name and Streamlit's page of the one to show."""
    links = {}
    sections: dict[str, list[Any]] = {}
    for name, module in pages().items():
        about = module.PAGE
        entry = about.tab_of or about
        links[name] = st.Page(
            module.render,
            title=entry.title,
            icon=f":material/{entry.icon}:",
            url_path=name,
            default=name == first,
            visibility="visible" if name == _beside(name)[0] else "hidden",
        )
        sections.setdefault(about.section, []).append(links[name])
    st.session_state[_LINKS] = links
    chosen = st.navigation(sections, expanded=True)
    return next(name for name, target in links.items() if target.url_path == chosen.url_path), chosen


def draw_tabs(shown: str) -> None:
    """Link the pages that share this one's entry, and keep that entry lit."""
    names = _beside(shown)
    with st.container(key="tabs", horizontal=True, gap="xsmall"):
        if len(names) == 1:
            return
        for name in names:
            with st.container(key="open-tab" if name == shown else None, width="content"):
                link(name, pages()[name].PAGE.title)
        st.html(f'<style>[data-testid="stSidebarNavLink"][href$="/{names[0]}"] {{ {_LIT} }}</style>')


def _beside(name: str) -> list[str]:
    shared = pages()[name].PAGE.tab_of
    return [other for other, module in pages().items() if shared and module.PAGE.tab_of == shared] or [name]


def link(name: str, label: str, **query: str) -> None:
    icon = f":material/{pages()[name].PAGE.icon}:"
    st.page_link(st.session_state[_LINKS][name], label=label, icon=icon, query_params=query or None)


def go_to(name: str, **query: str) -> None:
    st.switch_page(st.session_state[_LINKS][name], query_params=query)


def home_of(run: Run) -> str | None:
    """Return the page that shows this run."""
    return next((name for name, module in pages().items() if run.study in module.PAGE.studies), None)
