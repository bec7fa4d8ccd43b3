"""Verdicts as the desk shows them on its cases."""

from collections import defaultdict
from typing import TypedDict

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from faultlens.core.reports.markup.cards import verdict_text
from faultlens.core.store.reviews import VERDICTS
from faultlens.dashboard.reviewing.session import ReviewSession

NOT_JUDGED = "Not yet judged"
DISPUTED = "Reviewers disagree"


class Mark(TypedDict):
    verdict: str  # empty if there is none
    text: str
    label: str  # as corrected
    opinions: list[str]  # who said what, unless the reviewer alone has spoken and left no note


def marks(session: ReviewSession, rows: NDArray[np.int64]) -> list[Mark]:
    cases = session.table.iloc[rows]
    names = session.classes
    opinions = _opinions(session, cases["case"])
    disputed = session.reviews.disputed()
    found = []
    for case, verdict, label in zip(cases["case"], cases["review"], cases["label"], strict=True):
        text = verdict_text(verdict, names[label]) if verdict else NOT_JUDGED
        if case in disputed:
            text = DISPUTED
        found.append(Mark(verdict=verdict, text=text, label=names[label], opinions=opinions.get(case, [])))
    return found


def counts_text(verdicts: "pd.Series[str]") -> str:
    counts = verdicts.value_counts()
    titles = {**VERDICTS, "": NOT_JUDGED}
    return " · ".join(f"{title}: {counts.get(verdict, 0):,}" for verdict, title in titles.items())


def _opinions(session: ReviewSession, cases: "pd.Series[str]") -> dict[str, list[str]]:
    given = session.reviews.by_reviewer()
    given = given[given["case"].isin(cases)]
    is_shared = given["case"].isin(given.loc[given["reviewer"] != session.reviewer.strip(), "case"])
    opinions = defaultdict(list)
    for one, shared in zip(given.to_dict("records"), is_shared, strict=True):
        said = []
        if shared:
            said.append(f"{one['reviewer']}: {verdict_text(one['review'], session.classes[one['new_label']])}")
        if one["note"]:
            said.append(f"“{one['note']}”")
        if said:
            opinions[one["case"]].append(" ".join(said))
    return opinions
