"""The tour on the built-in model, which fills the papers' views for someone who has run nothing yet."""

from faultlens.core.store.run import Run
from faultlens.dashboard.controls import starting
from faultlens.dashboard.server import engine_client, state


def start() -> Run:
    return starting.submit(engine_client.request_for("tour", {"device": state.visitor().subject["device"]}))


def start_on_first_launch() -> None:
    shared = state.server()
    with shared.submitting:
        own_subject = {"model", "data"} & state.launched_with().keys()
        if not shared.toured and not own_subject and not shared.workspace.runs():
            start()
        shared.toured = True
