"""The stored runs as pages need them: listed, chosen by the URL, and read once."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

import streamlit as st

from faultlens.core.base import UserError
from faultlens.core.reports.views.lookup import view_of
from faultlens.core.store.cases import CaseSet
from faultlens.core.store.run import Run
from faultlens.dashboard.controls import owners, show
from faultlens.dashboard.server import state, tabs

T = TypeVar("T")


def runs(wanted: Callable[[Run], bool] = lambda run: True) -> list[Run]:
    """Return the readable runs and their parts, newest first."""
    return [run for run in state.workspace().runs(parts=True) if run.study and wanted(run)]


def runs_of(study: str, wanted: Callable[[Run], bool] = lambda run: True) -> list[Run]:
    return runs(lambda run: run.study == study and wanted(run))


def with_failures() -> list[Run]:
    """Return the runs whose cases can be reviewed and trained on."""
    return runs(lambda run: view_of(run).has_own_failures and run.has_cases)


def pools(wanted: Callable[[Run], bool] = lambda run: True) -> list[Run]:
    """Return the runs whose cases can be picked from, or added to coverage."""
    return runs(lambda run: view_of(run).is_pool and wanted(run) and run.has_cases)


def is_mine(run: Run) -> bool:
    """Say whether this visitor may cancel, resume or delete a run."""
    return not state.is_shared() or (run.parent or run).id in state.visitor().runs


def offered(wanted: Callable[[Run], bool] = lambda run: True) -> list[Run]:
    """Return the runs that a visitor gets unasked: their own and the host's, but not another visitor's."""
    own = state.visitor()
    theirs = {name for other in list(state.server().visitors.values()) if other is not own for name in other.runs}
    return runs(lambda run: (run.parent or run).id not in theirs and wanted(run))


def distinct(titles: Mapping[T, str]) -> dict[T, str]:
    """Number the titles that are alike: a drop-down list tells its entries apart by them."""
    seen: Counter[str] = Counter()
    numbered = {}
    for key, title in titles.items():
        seen[title] += 1
        numbered[key] = title if seen[title] == 1 else f"{title} ({seen[title]})"
    return numbered


def in_url(parameter: str = "run") -> Run | None:
    """Return the run that the URL names. If that is gone, say so and drop it, so that the page can show another."""
    name = st.query_params.get(parameter)
    if not name:
        return None
    try:
        return state.workspace().find(name)
    except UserError:
        show.text(f"There is no run {name}. It may have been deleted.", "warning")
        del st.query_params[parameter]
        return None


def current(*studies: str, follows_sidebar: bool = True) -> Run | None:
    """Return the run to show, which the URL then names.

    That is the one in the URL, until the person chooses a model that has a run of its own. Without one, it is the run
    last shown here or the newest, of the sidebar's model if there is any.
    """
    values = state.visitor().values
    key = f"run of {studies}"
    tab = tabs.current()
    has_switched = tab.has_switched and follows_sidebar
    tab.has_switched = False
    named = in_url()
    named = named if named and named.study in studies else None
    if named and not has_switched:
        values[key] = named.id
        tab.fresh_page = ""
        return named
    found = offered(lambda run: run.study in studies and not run.parent)
    in_sidebar = owners.in_sidebar()
    own = [run for run in found if not follows_sidebar or owners.of_run(run) == in_sidebar]
    is_handed_over = tab.fresh_page == tab.page
    if is_handed_over or not own:
        tab.wants_form = True
    found = own if is_handed_over or own else [named] if named else found
    if not found:
        return None
    run = next((run for run in found if run.id == values.get(key)), found[0])
    st.query_params["run"] = run.id
    return run


def cases(run: Run) -> CaseSet:
    """Return a run's cases, read again only when its shards have changed."""
    folder = run.cases().folder
    return _cases(run.folder, tuple(sorted((path.name, path.stat().st_mtime_ns) for path in folder.glob("*.parquet"))))


@lru_cache(maxsize=8)
def _cases(run_folder: Path, _shards: tuple[tuple[str, int], ...]) -> CaseSet:
    return Run(run_folder).cases()
