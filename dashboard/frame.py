"""What surrounds every page: navigation, the sidebar, styles and the showing of errors."""

from importlib.resources import files

import streamlit as st

from faultlens.core.base.errors import UserError
from faultlens.core.reports import blocks
from faultlens.dashboard import page, show, sidebar


def serve(first: str = "home") -> None:
    logo = (files("faultlens.assets") / "logo.svg").read_text(encoding="utf-8")
    st.set_page_config(page_icon=":material/troubleshoot:", layout="wide", initial_sidebar_state=250)
    st.logo(logo, size="large")
    st.html(blocks.styles())
    name, chosen = page.navigate(first)
    st.set_page_config(page_title=f"{chosen.title} · faultlens")
    heading = page.pages()[name].PAGE
    st.title(heading.question)
    show.text(heading.lead, "lead")
    try:
        sidebar.render()
        chosen.run()
    except UserError as error:
        show.text(str(error), "error")
