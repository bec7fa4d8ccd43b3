"""Find the inputs that break a PyTorch image classifier, see them, and fix the model.

The names in `__all__` are the whole public library. They load on first use, so that `import faultlens` is instant.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "Run",
    "UserError",
    "check",
    "coverage",
    "evaluate",
    "export",
    "generate",
    "harden",
    "methods",
    "open_run",
    "report",
    "runs",
    "select",
    "study",
    "train",
]

if TYPE_CHECKING:
    from faultlens.core.base.errors import UserError
    from faultlens.core.reports.publish import export
    from faultlens.core.store.run import Run
    from faultlens.core.studies.api import (
        check,
        coverage,
        evaluate,
        generate,
        harden,
        methods,
        open_run,
        report,
        runs,
        select,
        study,
        train,
    )
else:
    _HOMES = {
        "UserError": "faultlens.core.base.errors",
        "Run": "faultlens.core.store.run",
        "export": "faultlens.core.reports.publish",
    }

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'faultlens' has no attribute {name!r}")
        return getattr(import_module(_HOMES.get(name, "faultlens.core.studies.api")), name)

    def __dir__() -> list[str]:
        return __all__
