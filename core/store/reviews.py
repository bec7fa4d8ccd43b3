"""People's verdicts on cases. Each act is a file of its own, written at once and never changed."""

import hashlib
import os
import re
import secrets
import time
from collections.abc import Sequence
from enum import StrEnum
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from faultlens.core.base.errors import UserError, unknown
from faultlens.core.base.formats import FORMAT, require_readable
from faultlens.core.store import files
from faultlens.core.store.cases import CaseSet
from faultlens.core.store.run import Run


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


class Reviews:
    """The verdicts on a run's cases. A run of picks also has those given on the run that it picked from."""

    def __init__(self, run: Run) -> None:
        self.run = run

    def give(self, reviewer: str, cases: Sequence[str], verdict: str, label: int | None = None, note: str = "") -> None:
        if verdict not in VERDICTS:
            raise unknown("verdict", verdict, VERDICTS)
        if verdict == Verdict.RELABELLED and label not in range(len(self.run.cases().about["classes"])):
            raise UserError("Say which class the image shows.")
        act = {
            "cases": list(cases),
            "verdict": verdict,
            "label": label if verdict == Verdict.RELABELLED else None,
            "note": note,
        }
        self._write(reviewer, act)

    def undo(self, reviewer: str) -> list[str]:
        """Take back this reviewer's latest act, and return the cases that it was about."""
        own = [(name, act) for name, act in _standing(self.stamp()).items() if act["reviewer"] == reviewer.strip()]
        if not own:
            return []
        self._write(reviewer, {"undoes": own[-1][0]})
        return list(own[-1][1]["cases"])

    def stamp(self) -> tuple[str, ...]:
        """Return the files that hold the verdicts. It changes whenever they do."""
        folders = [run.folder / "reviews" for run in self.lineage()]
        people = [entry.path for folder in folders if folder.is_dir() for entry in os.scandir(folder) if entry.is_dir()]
        return tuple(f"{person}/{name}" for person in people for name in os.listdir(person) if _is_act(name))

    def by_reviewer(self) -> pd.DataFrame:
        """Return each reviewer's standing verdict on each case."""
        return _by_reviewer(self.stamp())

    def annotated(self, cases: CaseSet) -> pd.DataFrame:
        """Return the case table with `review` and `note`, with `label` as corrected and `seed_label` as it was."""
        table, agreed = cases.table, _agreed(self.stamp())
        review, note = (np.full(len(table), "", dtype=object) for _ in range(2))
        if table.empty:
            return table.assign(review=review, note=note)
        rows = cases.index.get_indexer(agreed.index)
        known, label = agreed[rows >= 0], table["label"].to_numpy(copy=True)
        rows = rows[rows >= 0]
        review[rows], note[rows] = known["review"], known["note"]
        label[rows] = np.where(known["review"] == Verdict.RELABELLED, known["new_label"], label[rows])
        return table.assign(review=review, note=note, seed_label=table["label"], label=label)

    def usable(self, cases: CaseSet | None = None) -> CaseSet:
        """Return the cases to select, train on or export: none that is not valid, and each under its right label."""
        table = self.annotated(cases := self.run.cases() if cases is None else cases)
        return cases.view(table[table["review"] != Verdict.INVALID])

    def copy_to(self, other: Run) -> None:
        """Give another run the verdicts so far, so that it keeps them if this one is deleted."""
        for path in map(Path, self.stamp()):
            if not (copy := other.folder / "reviews" / path.parent.name / path.name).exists():
                files.write_bytes(copy, path.read_bytes(), durable=True)

    def lineage(self) -> list[Run]:
        """Return the run, the one that it picked from, and so on."""
        found = [self.run]
        while found[-1].stored_study.shares_verdicts:
            runs = (self.run.parent or self.run).folder.parent
            source = Run(runs / str(found[-1].request.cases).replace(".", "/parts/"))
            found.append(source)
        return found

    def _write(self, reviewer: str, act: dict[str, Any]) -> None:
        if not (name := reviewer.strip()):
            raise UserError("Give a reviewer's name first, so that the verdicts are kept as yours.")
        folder = f"{re.sub(r'[^a-z0-9]+', '-', name.lower())[:24]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
        # Never before an earlier act, even if the clock has been set back.
        latest = max((int(os.path.basename(path)[:20]) for path in self.stamp()), default=0)
        path = (
            self.run.folder / "reviews" / folder / f"{max(time.time_ns(), latest + 1):020d}-{secrets.token_hex(3)}.json"
        )
        try:
            files.write_json(path, {"format": FORMAT, "reviewer": name, **act}, durable=True)
        except OSError as error:
            raise UserError(f"The verdict was not saved: {error.strerror}. Those before it are safe.") from error


def _is_act(name: str) -> bool:
    return name.endswith(".json") and name[0] != "."  # copied through macOS, each file gains a ._ twin


@lru_cache(maxsize=50_000)
def _act(path: str) -> dict[str, Any]:
    record = files.read_json(Path(path))
    require_readable(record, path)
    return record


def _standing(paths: tuple[str, ...]) -> dict[str, dict[str, Any]]:
    """Return the acts that were not undone, oldest first."""
    acts = {os.path.basename(path): _act(path) for path in sorted(paths, key=os.path.basename)}
    undone = {act.get("undoes") for act in acts.values()}
    return {name: act for name, act in acts.items() if name not in undone and "cases" in act}


@lru_cache(maxsize=4)
def _by_reviewer(paths: tuple[str, ...]) -> pd.DataFrame:
    rows = [
        (case, act["reviewer"], act["verdict"], -1 if act["label"] is None else act["label"], act["note"])
        for act in _standing(paths).values()
        for case in act["cases"]
    ]
    return pd.DataFrame(rows, columns=_COLUMNS).drop_duplicates(["case", "reviewer"], keep="last")


@lru_cache(maxsize=4)
def _agreed(paths: tuple[str, ...]) -> pd.DataFrame:
    """Return one verdict for each case: where reviewers disagree, it is unsure."""
    given = _by_reviewer(paths)
    opinions = given.drop_duplicates(["case", "review", "new_label"])
    agreed = opinions.drop_duplicates("case").set_index("case")[["review", "new_label"]]
    agreed.loc[opinions.loc[opinions["case"].duplicated(), "case"], "review"] = Verdict.UNSURE.value
    noted = given[given["note"] != ""]
    several = noted["case"].duplicated(keep=False)
    notes = pd.concat(
        [noted[~several].set_index("case")["note"], noted[several].groupby("case")["note"].agg(" | ".join)]
    )
    return agreed.assign(note=notes.reindex(agreed.index, fill_value=""))
