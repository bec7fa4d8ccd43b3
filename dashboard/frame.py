"""What surrounds every page: navigation, the sidebar, styles and the showing of errors."""

from importlib.resources import files

import streamlit as st

from faultlens.core.base import UserError
from faultlens.core.base.errors import naming_refusals
from faultlens.core.reports.markup import blocks
from faultlens.dashboard import page, sidebar
from faultlens.dashboard.controls import actions, explaining, in_view, show
from faultlens.dashboard.drilldown import marks
from faultlens.dashboard.reviewing import courier
from faultlens.dashboard.server import state, tabs


def serve(first: str = "home") -> None:
    logo, icon = ((files("faultlens.assets") / name).read_text(encoding="utf-8") for name in ("logo.svg", "icon.svg"))
    # Our own icon: for one of Streamlit's, the browser would call on a font service.
    st.set_page_config(page_icon=icon, layout="wide", initial_sidebar_state=250)
    st.logo(logo, size="large", icon_image=icon)
    st.html(blocks.styles())
    name, chosen = page.navigate(first)
    tabs.current().begin(name)
    in_view.begin(name)
    if marks.is_asked():  # only one dialog can be open
        actions.dismiss()
    heading = page.pages()[name].PAGE
    st.set_page_config(page_title=f"{heading.title} · faultlens")
    page.draw_tabs(name)
    st.title(heading.question)
    show.text(heading.lead, "lead")
    actions.show_notice()
    explaining.listen()
    try:
        with naming_refusals():
            sidebar.render()
            if heading.asks_engine:
                state.server().answers.warm_up()
            with marks.opening():
                chosen.run()
    except UserError as error:
        show.text(str(error), "error")
    courier.draw()
