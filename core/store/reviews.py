"""What people's verdicts make of a run's cases. `counts_as_failure` is the one rule for every page and file."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache

import numpy as np
import pandas as pd

from faultlens.core.base import UserError, unknown
from faultlens.core.store.act_log import Act, ActLog, standing_acts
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
_BETWEEN_NOTES = " | "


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
        label: int | list[int] | None = None,
        note: str = "",
        *,
        act_id: str | None = None,
    ) -> None:
        """Judge cases in one act. `label` is for all of them, or lists one for each. An empty `note` erases none."""
        if verdict not in VERDICTS:
            raise unknown("verdict", verdict, VERDICTS)
        if verdict == Verdict.FAILURE and self.run.is_for_labelling:
            raise UserError("This image has no label yet. Say which class it shows.")
        act: Act = {"cases": list(cases), "verdict": verdict, "label": None, "note": note}
        if verdict == Verdict.RELABELLED:
            act["label"] = label
            labels = _labels_of(act)
            if len(labels) != len(cases) or not set(labels) <= set(range(len(self.run.cases().about["classes"]))):
                raise UserError("Say which class the image shows.")
        self.write(reviewer, act, act_id)

    def note(
        self, reviewer: str, cases: Sequence[str], note: str, *, adds: bool = False, act_id: str | None = None
    ) -> None:
        """Set the reviewer's note on cases, judged or not. One that `adds` comes after what they noted before."""
        self.write(reviewer, {"cases": list(cases), "note": note, "adds": adds}, act_id)

    def by_reviewer(self) -> pd.DataFrame:
        """Return each reviewer's standing verdict and note on each case. With a note alone, `review` is empty."""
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
        # Not valid to some, and the model's own answer to the others: it is a failure to none.
        is_ruled_out = known["invalid_or_label"].to_numpy() == table["prediction"].to_numpy()[rows]
        review[rows[is_ruled_out]] = Verdict.INVALID.value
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


def _labels_of(act: Act) -> list[int]:
    label = _NO_LABEL if act["label"] is None else act["label"]
    return label if isinstance(label, list) else [label] * len(act["cases"])


@lru_cache(maxsize=4)
def _by_reviewer(paths: tuple[str, ...]) -> pd.DataFrame:
    verdicts: dict[tuple[str, str], tuple[str, int]] = {}
    notes: dict[tuple[str, str], str] = {}
    for act in standing_acts(paths).values():
        keys = [(case, act["reviewer"]) for case in act["cases"]]
        is_verdict = "verdict" in act
        if is_verdict:
            verdicts |= {key: (act["verdict"], label) for key, label in zip(keys, _labels_of(act), strict=True)}
        if act["note"] or not is_verdict:
            for key in keys:
                earlier = notes.get(key, "") if act.get("adds") else ""
                notes[key] = _BETWEEN_NOTES.join(filter(None, (earlier, act["note"])))
    unjudged = {key: ("", _NO_LABEL) for key, note in notes.items() if note and key not in verdicts}
    rows = [(*key, *verdict, notes.get(key, "")) for key, verdict in (verdicts | unjudged).items()]
    return pd.DataFrame(rows, columns=_COLUMNS)


@lru_cache(maxsize=4)
def _agreed(paths: tuple[str, ...]) -> pd.DataFrame:
    """Return one verdict for each case: where reviewers disagree, it is unsure.

    `invalid_or_label` is set where all that they disagree on is whether a case is not valid, or shows that class.
    """
    given = _by_reviewer(paths)
    opinions = given[given["review"] != ""].drop_duplicates(["case", "review", "new_label"])
    agreed = pd.concat([opinions, given]).drop_duplicates("case").set_index("case")[["review", "new_label"]]
    disputed = agreed.index.isin(opinions.loc[opinions["case"].duplicated(), "case"])
    agreed.loc[disputed, "review"] = Verdict.UNSURE.value
    others = opinions[opinions["review"] != Verdict.INVALID].drop_duplicates("case", keep=False)
    other_label = others[others["review"] == Verdict.RELABELLED].set_index("case")["new_label"].reindex(agreed.index)
    noted = given[given["note"] != ""]
    several = noted["case"].duplicated(keep=False)
    notes = pd.concat(
        [noted[~several].set_index("case")["note"], noted[several].groupby("case")["note"].agg(_BETWEEN_NOTES.join)]
    )
    return agreed.assign(
        note=notes.reindex(agreed.index, fill_value=""),
        disputed=disputed,
        invalid_or_label=other_label.where(disputed),
    )
