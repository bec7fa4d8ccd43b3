"""From a run to its view."""

import pkgutil
from functools import cache
from importlib import import_module
from typing import Any, cast

from faultlens.core.reports.text.findings import Finding
from faultlens.core.reports.views import papers
from faultlens.core.reports.views.experiment_view import ExperimentView
from faultlens.core.reports.views.study_view import StudyView
from faultlens.core.store.run import Run

_VIEWS = "faultlens.core.reports.views.studies"


@cache
def view_modules() -> dict[str, str]:
    """Return the module of each command's view. It has the study's name, so there is no list to edit."""
    found = pkgutil.iter_modules(import_module(_VIEWS).__path__)
    return {module.name.replace("_", "-"): f"{_VIEWS}.{module.name}" for module in found}


def view_class(study: str) -> type[StudyView[Any]]:
    """Return a study's view, or the base class for a study that this version does not know."""
    if study in view_modules():
        return cast(type[StudyView[Any]], import_module(view_modules()[study]).VIEW)
    return experiment_views().get(study, StudyView)


def view_of(run: Run) -> StudyView[Any]:
    return view_class(run.study).variant_for(run.request)(run) if run.study else StudyView(run)


def findings_of(run: Run) -> list[Finding]:
    """Return what a run found; nothing until it has finished."""
    return list(view_of(run).findings()) if run.is_done else []


def experiment_views() -> dict[str, type[ExperimentView]]:
    """Return the views of the papers' experiments by name, in the order of the Studies page."""
    views = ExperimentView.__subclasses__()
    return {view.study: view for view in views if view.__module__ == papers.__name__}
