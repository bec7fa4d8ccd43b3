"""A run's clean images. It stores only their names, so the warm engine reads them from the data again."""

from collections.abc import Sequence
from typing import NamedTuple

import streamlit as st

from faultlens.core.base import UserError
from faultlens.core.base.pictures import Picture
from faultlens.core.base.request import PYTHON_OBJECT
from faultlens.core.reports.markup import blocks, cards
from faultlens.core.store.run import Run
from faultlens.dashboard.controls import gallery, show
from faultlens.dashboard.server import engine_client

ON_A_PAGE = 24


class Entry(NamedTuple):
    image: str  # its id, in the data or among a run's cases
    title: str
    caption: str = ""
    tone: str = "plain"


def strip(run: Run, entries: Sequence[Entry], key: str) -> None:
    """Show the images a page at a time; or their names, and why they cannot be shown."""
    place = st.container()
    shown = entries[gallery.page_of(len(entries), ON_A_PAGE, key)]
    with place:
        try:
            pictures = _pictures(run, [entry.image for entry in shown])
        except UserError as error:
            show.text(f"The pictures cannot be shown, so these are their names. {error}", "info")
            st.html(blocks.table((entry.image, entry.title, entry.caption) for entry in shown))
        else:
            st.html(figures(pictures, shown))


def figures(pictures: Sequence[Picture], entries: Sequence[Entry]) -> str:
    drawn = [
        cards.figure(pixels, entry.title, entry.caption, entry.tone)
        for pixels, entry in zip(pictures, entries, strict=True)
    ]
    return blocks.grid(drawn, "eight")


def _pictures(run: Run, images: list[str]) -> list[Picture]:
    if PYTHON_OBJECT in (run.request.model, run.request.data):
        raise UserError("This run was made on Python objects, which the dashboard cannot load.")
    with st.spinner("Reading the images"):
        return list(engine_client.ask("clean_images", run.request, run=run.id, images=images))
