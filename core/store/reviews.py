"""What people's verdicts make of a run's cases. `counts_as_failure` is the one rule for every page and file."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache

import numpy as np
import pandas as pd

from faultlens.core.base.errors import UserError, unknown
from faultlens.core.store.act_log import ActLog, standing_acts
from faultlens.core.store.cases import CaseSet


class Verdict(StrEnum):
    FAILURE = "failure"
    INVALID = "invalid"  # the image no longer shows any class
    RELABELLED = "relabelled"  # it shows another class
    UNSURE = "unsure"


VERDICTS: dict[str, str] = {
    Verdict.FAILURE: "A real failure",
    Verdict.INVALID: "Not valid",
    Verdict.RELABELLED: "Relabelled",
    Verdict.UNSURE: "Unsure",
}
_COLUMNS = ["case", "reviewer", "review", "new_label", "note"]
_NO_LABEL = -1


def counts_as_failure(annotated: pd.DataFrame) -> "pd.Series[bool]":
    """A case counts unless it was judged not valid, or relabelled as the model's own answer."""
    return (annotated["review"] != Verdict.INVALID) & (annotated["label"] != annotated["prediction"])


@dataclass(frozen=True)
class Tally:
    """A run's stored cases, by what became of them in review."""

    stored: int
    judged: int
    invalid: int
    answered_rightly: int  # relabelled as the model's own answer
    cleared_seeds: int  # images of which no case counts any more

    @property
    def failures(self) -> int:
        return self.stored - self.invalid - self.answered_rightly


class Reviews(ActLog):
    """The verdicts on a run's cases. A run of picks also has those given on the run that it picked from."""

    def give(
        self,
        reviewer: str,
        cases: Sequence[str],
        verdict: str,
        label: int | None = None,
        note: str = "",
        *,
        act_id: str | None = None,
    ) -> None:
        if verdict not in VERDICTS:
            raise unknown("verdict", verdict, VERDICTS)
        if verdict != Verdict.RELABELLED:
            label = None
        elif label not in range(len(self.run.cases().about["classes"])):
            raise UserError("Say which class the image shows.")
        self.write(reviewer, {"cases": list(cases), "verdict": verdict, "label": label, "note": note}, act_id)

    def by_reviewer(self) -> pd.DataFrame:
        """Return each reviewer's standing verdict on each case."""
        return _by_reviewer(self.stamp())

    def disputed(self) -> "pd.Index[str]":
        """Return the cases on which reviewers disagree."""
        agreed = _agreed(self.stamp())
        return agreed.index[agreed["disputed"]]

    def annotated(self, cases: CaseSet) -> pd.DataFrame:
        """Return the case table with `review` and `note`, with `label` as corrected and `seed_label` as it was."""
        table = cases.table
        agreed = _agreed(self.stamp())
        review = np.full(len(table), "", dtype=object)
        note = review.copy()
        label = table["label"].to_numpy(copy=True)
        rows = cases.index.get_indexer(agreed.index)
        known = agreed[rows >= 0]
        rows = rows[rows >= 0]
        review[rows] = known["review"]
        note[rows] = known["note"]
        label[rows] = np.where(known["review"] == Verdict.RELABELLED, known["new_label"], label[rows])
        return table.assign(review=review, note=note, seed_label=table["label"], label=label)

    def failures(self, cases: CaseSet | None = None) -> CaseSet:
        """Return the cases to show, select, train on or export, each under its right label."""
        cases = self.run.cases() if cases is None else cases
        table = self.annotated(cases)
        return cases.view(table[counts_as_failure(table)])

    def tally(self) -> Tally:
        stored = self.run.cases()
        if not self.stamp():
            return Tally(stored=len(stored), judged=0, invalid=0, answered_rightly=0, cleared_seeds=0)
        table = self.annotated(stored.view(stored.columns("case", "seed", "label", "prediction")))
        counts = counts_as_failure(table)
        invalid = int((table["review"] == Verdict.INVALID).sum())
        return Tally(
            stored=len(table),
            judged=int((table["review"] != "").sum()),
            invalid=invalid,
            answered_rightly=int((~counts).sum()) - invalid,
            cleared_seeds=table["seed"].nunique() - table.loc[counts, "seed"].nunique(),
        )


@lru_cache(maxsize=4)
def _by_reviewer(paths: tuple[str, ...]) -> pd.DataFrame:
    rows = [
        (case, act["reviewer"], act["verdict"], _NO_LABEL if act["label"] is None else act["label"], act["note"])
        for act in standing_acts(paths).values()
        for case in act["cases"]
    ]
    return pd.DataFrame(rows, columns=_COLUMNS).drop_duplicates(["case", "reviewer"], keep="last")


@lru_cache(maxsize=4)
def _agreed(paths: tuple[str, ...]) -> pd.DataFrame:
    """Return one verdict for each case: where reviewers disagree, it is unsure."""
    given = _by_reviewer(paths)
    opinions = given.drop_duplicates(["case", "review", "new_label"])
    agreed = opinions.drop_duplicates("case").set_index("case")[["review", "new_label"]]
    disputed = agreed.index.isin(opinions.loc[opinions["case"].duplicated(), "case"])
    agreed.loc[disputed, "review"] = Verdict.UNSURE.value
    noted = given[given["note"] != ""]
    several = noted["case"].duplicated(keep=False)
    notes = pd.concat(
        [noted[~several].set_index("case")["note"], noted[several].groupby("case")["note"].agg(" | ".join)]
    )
    return agreed.assign(note=notes.reindex(agreed.index, fill_value=""), disputed=disputed)
