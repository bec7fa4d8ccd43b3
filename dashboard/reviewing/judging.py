"""The widgets by which a reviewer gives verdicts. Each is saved the moment that it is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import pandas as pd
import streamlit as st

from faultlens.core.base.errors import UserError
from faultlens.core.store.cases import CaseSet
from faultlens.core.store.reviews import Reviews, Verdict
from faultlens.core.store.run import Run
from faultlens.dashboard.controls import history, show, widgets
from faultlens.dashboard.server import state

_BUTTONS = {
    Verdict.FAILURE: ("Real failure", "F"),
    Verdict.INVALID: ("Not valid", "X"),
    Verdict.UNSURE: ("Unsure", "U"),
}
_SAID = {
    Verdict.FAILURE: "a real failure",
    Verdict.INVALID: "not valid",
    Verdict.RELABELLED: "relabelled",
    Verdict.UNSURE: "unsure",
}
CURRENT, VIEW, GROUP = "review case", "review view", "review group"


@dataclass
class ReviewSession:
    """The run under review."""

    run: Run
    reviewer: str

    @cached_property
    def cases(self) -> CaseSet:
        return history.cases(self.run)

    @cached_property
    def table(self) -> pd.DataFrame:
        return _annotated(self.run.id, state.workspace().root, self.cases, Reviews(self.run).stamp())

    @property
    def classes(self) -> list[str]:
        return list(self.cases.about["classes"])

    def buttons(
        self, key: str, rows: Callable[[], Sequence[int]], *, keys: bool = False, then: Callable[[], None] | None = None
    ) -> None:
        """Draw a button for each verdict. `rows` says, when one is pressed, which cases it is for."""
        for verdict, (label, shortcut) in _BUTTONS.items():
            st.button(
                label,
                f"{key} {verdict}",
                on_click=self._give,
                args=(key, rows, verdict, then),
                shortcut=shortcut if keys else None,
            )
        names = {str(index): name for index, name in enumerate(self.classes)}
        st.selectbox(
            "Correct label",
            list(names),
            None,
            history.distinct(names).__getitem__,
            f"{key} label",
            placeholder="Relabel as…",
            on_change=self._give,
            args=(key, rows, Verdict.RELABELLED, then),
            label_visibility="collapsed",
            width=150,
        )

    def note_field(self, key: str) -> None:
        st.text_input(
            "Note", key=f"{key} note", placeholder="A note for the next verdict", label_visibility="collapsed"
        )

    def undo_button(self) -> None:
        st.button("Undo", icon=":material/undo:", shortcut="Z", on_click=self._undo)

    def say_what_happened(self) -> None:
        if problem := st.session_state.pop("review problem", None):
            show.text(problem, "error")
        if done := st.session_state.pop("review done", None):
            st.toast(done, duration=2)

    def _give(
        self, key: str, rows: Callable[[], Sequence[int]], verdict: Verdict, then: Callable[[], None] | None
    ) -> None:
        label, note = st.session_state.get(f"{key} label"), st.session_state.get(f"{key} note", "")
        names = self.cases.table["case"].iloc[list(rows())].tolist()
        st.session_state[f"{key} label"] = None
        try:
            if not names:
                raise UserError("No case is ticked. Tick some, or choose to judge the whole page.")
            Reviews(self.run).give(self.reviewer, names, verdict, None if label is None else int(label), note)
        except UserError as error:
            st.session_state["review problem"] = str(error)
            return
        st.session_state[f"{key} note"] = ""
        st.session_state["review done"] = f"Saved: {len(names):,} {_SAID[verdict]}."
        if then:
            then()

    def _undo(self) -> None:
        try:
            names = Reviews(self.run).undo(self.reviewer)
        except UserError as error:
            st.session_state["review problem"] = str(error)
            return
        st.session_state["review done"] = f"Took back the verdict on {len(names):,}." if names else "Nothing to undo."
        if len(names) == 1:
            state.visitor().values[CURRENT] = names[0]


def open_case(name: str) -> None:
    state.visitor().values[CURRENT] = name
    widgets.preset(VIEW, "one")


@lru_cache(maxsize=4)
def _annotated(run: str, _root: object, cases: CaseSet, _stamp: tuple[str, ...]) -> pd.DataFrame:
    return Reviews(state.workspace().find(run)).annotated(cases)
