"""The run under review, and who reviews it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import streamlit as st
from numpy.typing import NDArray

from faultlens.core.base.phrases import counts, interval, percent, plural
from faultlens.core.base.rates import share
from faultlens.core.store import labelling
from faultlens.core.store.cases import CaseSet
from faultlens.core.store.reviews import VERDICTS, Reviews, counts_as_failure
from faultlens.core.store.run import MONITOR, Run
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
    def is_labelling(self) -> bool:
        """Whether the cases are new images that wait for a label."""
        return bool(self.cases.about.get("unlabelled"))

    @property
    def verdict_titles(self) -> dict[str, str]:
        return labelling.VERDICT_TITLES if self.is_labelling else VERDICTS

    @property
    def failures(self) -> int:
        return int(counts_as_failure(self.table).sum())

    def rows_of(self, names: list[str]) -> NDArray[np.intp]:
        """Return each case's row, in this order; -1 for one that the run does not have."""
        return self.cases.index.get_indexer(pd.Index(names))

    def progress(self) -> str:
        judged = int((self.table["review"] != "").sum())
        if self.is_labelling:
            return f"{judged:,} of {plural(len(self.table), 'image')} labelled"
        words = f"{judged:,} of {plural(len(self.table), 'case')} judged"
        return f"{words}. Failures: {len(self.table):,} as found, {self.failures:,} after review." if judged else words

    def estimate(self) -> dict[str, Any] | None:
        """Return the accuracy so far, for the desk to draw; None unless the cases are a fair sample."""
        if self.run.study != MONITOR:
            return None
        fair = labelling.unbroken_start(self.table)
        found = labelling.accuracy_of(fair)
        text = "The accuracy appears here as you label."
        if len(fair):
            text = f"Accuracy {percent(found)} ({counts(found)}), 95% interval {interval(found)}."
        if waiting := int((self.table["review"] != "").sum()) - len(fair):
            text += f" Case {len(fair) + 1:,} was skipped, which holds up {plural(waiting, 'later label')}."
        return {"text": text, "value": share(found), "low": found["low"] or 0, "high": found["high"] or 1}


def open_case(name: str) -> None:
    state.visitor().values[CURRENT] = name
    st.session_state[OPENED] = True
    widgets.preset(VIEW, "one")
