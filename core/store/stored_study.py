"""What the store must know of a study's runs, and the finding of the class that says it."""

import pkgutil
from functools import cache
from importlib import import_module
from typing import Any, ClassVar

from faultlens.core.base.request import Request

# A view is found by its study's name, as methods are found by walking their packages, so there is no list to edit.
_VIEW_PACKAGES = ("faultlens.core.reports.views.studies", "faultlens.core.reports.views.experiments")


class StoredStudy:
    """Each study's view is a subclass, and is the `VIEW` of the module that has the study's name."""

    files: ClassVar[tuple[str, ...]] = ()  # that a finished run has beside its tables, cases and weights
    shares_verdicts: ClassVar[bool] = False  # its cases are those of the run in `--cases`, and so are the verdicts

    @classmethod
    def variant_for(cls, request: Request) -> "type[StoredStudy]":
        """Return the class for this request, where a study gives more than one kind of result."""
        return cls

    @staticmethod
    def cases_stored(result: Any) -> int | None:
        """Return how many cases a run with this result has stored; None if the study stores none."""
        return None


@cache
def view_modules() -> dict[str, str]:
    """Return the module of each study's view, under the study's name."""
    modules = {}
    for package in _VIEW_PACKAGES:
        for module in pkgutil.iter_modules(import_module(package).__path__):
            modules[module.name.replace("_", "-")] = f"{package}.{module.name}"
    return modules


def view_class(study: str) -> type[StoredStudy]:
    """Return a study's view; the bare base for a study that this version does not know."""
    if study not in view_modules():
        return StoredStudy
    found: type[StoredStudy] = import_module(view_modules()[study]).VIEW
    return found
