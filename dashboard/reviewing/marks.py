"""Verdicts as the desk shows them on its cases."""

from collections import defaultdict
from typing import TypedDict

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from faultlens.core.reports.markup.cards import verdict_text
from faultlens.core.store.reviews import Verdict
from faultlens.dashboard.reviewing.session import ReviewSession

NOT_JUDGED = "Not yet judged"
DISPUTED = "Reviewers disagree"
_RULED_OUT = "Ruled out, in different ways"


class Mark(TypedDict):
    verdict: str  # empty if there is none
    text: str
    label: str  # as corrected
    note: str  # the reviewer's own
    opinions: list[str]  # who said what, unless the reviewer alone has spoken and left no note


def marks(session: ReviewSession, rows: NDArray[np.int64]) -> list[Mark]:
    cases = session.table.iloc[rows]
    names = session.classes
    given = session.reviews.by_reviewer()
    given = given[given["case"].isin(cases["case"])]
    own_notes = given[given["reviewer"] == session.reviewer.strip()].set_index("case")["note"].to_dict()
    opinions = _opinions(session, given)
    disputed = session.reviews.disputed()
    found = []
    for case, verdict, label in zip(cases["case"], cases["review"], cases["label"], strict=True):
        text = verdict_text(verdict, names[label], session.verdict_titles) if verdict else NOT_JUDGED
        if case in disputed:
            text = _RULED_OUT if verdict == Verdict.INVALID else DISPUTED
        note = own_notes.get(case, "")
        found.append(Mark(verdict=verdict, text=text, label=names[label], note=note, opinions=opinions.get(case, [])))
    return found


def counts_text(verdicts: "pd.Series[str]", verdict_titles: dict[str, str]) -> str:
    counts = verdicts.value_counts()
    titles = {**verdict_titles, "": NOT_JUDGED}
    return " · ".join(f"{title}: {counts.get(verdict, 0):,}" for verdict, title in titles.items())


def _opinions(session: ReviewSession, given: pd.DataFrame) -> dict[str, list[str]]:
    is_shared = given["case"].isin(given.loc[given["reviewer"] != session.reviewer.strip(), "case"])
    opinions = defaultdict(list)
    for one, shared in zip(given.to_dict("records"), is_shared, strict=True):
        said = [f"{one['reviewer']}:"] if shared else []
        if shared and one["review"]:
            said.append(verdict_text(one["review"], session.classes[one["new_label"]], session.verdict_titles))
        if one["note"]:
            said.append(f"“{one['note']}”")
        if said:
            opinions[one["case"]].append(" ".join(said))
    return opinions
