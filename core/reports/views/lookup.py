"""From a run to its view."""

import pkgutil
from functools import cache
from importlib import import_module
from typing import Any

from faultlens.core.reports.text.findings import Finding
from faultlens.core.reports.views.experiment_view import ExperimentView
from faultlens.core.reports.views.study_view import StudyView
from faultlens.core.store.run import Run

# A view is the `VIEW` of the module that has its study's name, so there is no list to edit.
_VIEW_PACKAGES = ("faultlens.core.reports.views.studies", "faultlens.core.reports.views.experiments")


@cache
def view_modules() -> dict[str, str]:
    """Return the module of each study's view, under the study's name."""
    modules = {}
    for package in _VIEW_PACKAGES:
        for module in pkgutil.iter_modules(import_module(package).__path__):
            modules[module.name.replace("_", "-")] = f"{package}.{module.name}"
    return modules


def view_class(study: str) -> type[StudyView[Any]]:
    """Return a study's view, or the base class for a study that this version does not know."""
    return import_module(view_modules()[study]).VIEW if study in view_modules() else StudyView


def view_of(run: Run) -> StudyView[Any]:
    return view_class(run.study).variant_for(run.request)(run) if run.study else StudyView(run)


def findings_of(run: Run) -> list[Finding]:
    """Return what a run found; nothing until it has finished."""
    return list(view_of(run).findings()) if run.is_done else []


def experiment_views() -> dict[str, type[ExperimentView]]:
    """Return the views of the papers' experiments by name, in the order of the Studies page."""
    views = {name: view for name in view_modules() if issubclass(view := view_class(name), ExperimentView)}
    return dict(sorted(views.items(), key=lambda entry: entry[1].order))
