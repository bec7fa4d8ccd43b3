"""What a page is, and links between pages. Every module of `faultlens.pages` has a `PAGE` and a `render()`."""

import pkgutil
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

import streamlit as st

from faultlens.core.store.run import Run

_LINKS = "faultlens pages"


@dataclass(frozen=True, kw_only=True)
class Page:
    title: str
    icon: str
    section: str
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
        icon = f":material/{about.icon}:"
        links[name] = st.Page(module.render, title=about.title, icon=icon, url_path=name, default=name == first)
        sections.setdefault(about.section, []).append(links[name])
    st.session_state[_LINKS] = links
    chosen = st.navigation(sections, expanded=True)
    return next(name for name, target in links.items() if target.title == chosen.title), chosen


def link(name: str, label: str, **query: str) -> None:
    icon = f":material/{pages()[name].PAGE.icon}:"
    st.page_link(st.session_state[_LINKS][name], label=label, icon=icon, query_params=query or None)


def go_to(name: str, **query: str) -> None:
    st.switch_page(st.session_state[_LINKS][name], query_params=query)


def home_of(run: Run) -> str | None:
    """Return the page that shows this run."""
    return next((name for name, module in pages().items() if run.study in module.PAGE.studies), None)
