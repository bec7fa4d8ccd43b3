"""A run's cases as its reviewers left them, worked out again only when a verdict or a case is added."""

from functools import lru_cache
from pathlib import Path

import pandas as pd

from faultlens.core.store.cases import CaseSet
from faultlens.core.store.reviews import Reviews, counts_as_failure
from faultlens.core.store.run import Run
from faultlens.dashboard.controls import history


def annotated(run: Run, cases: CaseSet) -> pd.DataFrame:
    return _annotated(run.folder, cases, Reviews(run).stamp())


def marked(run: Run) -> CaseSet:
    """Return every case, in its stored place, with its verdict and its corrected label."""
    cases = history.cases(run)
    return cases.view(annotated(run, cases))


def failures(run: Run) -> CaseSet:
    """Return the cases that still count, under their corrected labels."""
    return _failures(run.folder, history.cases(run), Reviews(run).stamp())


@lru_cache(maxsize=4)
def _annotated(folder: Path, cases: CaseSet, _stamp: tuple[str, ...]) -> pd.DataFrame:
    return Reviews(Run(folder)).annotated(cases)


@lru_cache(maxsize=4)
def _failures(folder: Path, cases: CaseSet, stamp: tuple[str, ...]) -> CaseSet:
    table = _annotated(folder, cases, stamp)
    return cases.view(table[counts_as_failure(table)])
