"""The run under review, and who reviews it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import streamlit as st
from numpy.typing import NDArray

from faultlens.core.base.phrases import plural
from faultlens.core.store.cases import CaseSet
from faultlens.core.store.reviews import Reviews, counts_as_failure
from faultlens.core.store.run import Run
from faultlens.dashboard.controls import history, reviewed, widgets
from faultlens.dashboard.server import state

CURRENT = "review case"
VIEW = "review view"
GROUP = "review group"
OPENED = "review case opened"


@dataclass
class ReviewSession:
    """It reads the verdicts once, so each draw makes a new one."""

    run: Run
    reviewer: str

    @cached_property
    def cases(self) -> CaseSet:
        return history.cases(self.run)

    @cached_property
    def table(self) -> pd.DataFrame:
        return reviewed.annotated(self.run, self.cases)

    @property
    def reviews(self) -> Reviews:
        return Reviews(self.run)

    @property
    def classes(self) -> list[str]:
        return list(self.cases.about["classes"])

    @property
    def failures(self) -> int:
        return int(counts_as_failure(self.table).sum())

    def rows_of(self, names: list[str]) -> NDArray[np.intp]:
        """Return each case's row, in this order; -1 for one that the run does not have."""
        return self.cases.index.get_indexer(pd.Index(names))

    def progress(self) -> str:
        judged = int((self.table["review"] != "").sum())
        words = f"{judged:,} of {plural(len(self.table), 'case')} judged"
        return f"{words}. Failures: {len(self.table):,} as found, {self.failures:,} after review." if judged else words


def open_case(name: str) -> None:
    state.visitor().values[CURRENT] = name
    st.session_state[OPENED] = True
    widgets.preset(VIEW, "one")
