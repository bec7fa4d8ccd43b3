"""What a form says, before its job is started, of a model that cannot be proved."""

from typing import Any

import streamlit as st

from faultlens.core.base import UserError
from faultlens.dashboard.controls import show
from faultlens.dashboard.server import engine_client


def refusal(subject: dict[str, Any], too_large: str) -> str | None:
    """Return why nothing can be proved of the sidebar's model. Of one that is only too large, show `too_large`."""
    with st.container():
        try:
            with st.spinner("Reading the model"):
                obstacle = engine_client.ask("obstacle", engine_client.request_for("check", subject))
        except UserError as error:
            return str(error)
        if obstacle["is_too_large"]:
            show.text(too_large, "warning")
    reason: str | None = obstacle["refusal"]
    return reason
