"""From a run to its view."""

from typing import Any

from faultlens.core.reports.text.findings import Finding
from faultlens.core.reports.views.experiment_view import ExperimentView
from faultlens.core.reports.views.study_view import StudyView
from faultlens.core.store.run import Run
from faultlens.core.store.stored_study import view_class, view_modules


def view_of(run: Run) -> StudyView[Any]:
    stored = run.stored_study
    return stored(run) if issubclass(stored, StudyView) else StudyView(run)


def findings_of(run: Run) -> list[Finding]:
    """Return what a run found; nothing until it has finished."""
    return list(view_of(run).findings()) if run.is_done else []


def experiment_views() -> dict[str, type[ExperimentView]]:
    """Return the views of the papers' experiments by name, in the order of the Studies page."""
    views = {name: view for name in view_modules() if issubclass(view := view_class(name), ExperimentView)}
    return dict(sorted(views.items(), key=lambda entry: entry[1].order))
