"""Find the inputs that break a PyTorch image classifier, see them, and fix the model.

The names in `__all__` are the whole public library. They load on first use, so that `import faultlens` is instant.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "Attack",
    "AuditCheck",
    "AuditInput",
    "Cases",
    "CheckOutput",
    "Corruption",
    "Criterion",
    "Dashboard",
    "Finding",
    "Measure",
    "Run",
    "Selector",
    "UserError",
    "audit",
    "certify",
    "check",
    "compare",
    "corrupt",
    "coverage",
    "evaluate",
    "export",
    "generate",
    "harden",
    "methods",
    "monitor",
    "open_dashboard",
    "open_run",
    "option",
    "register",
    "report",
    "runs",
    "select",
    "study",
    "train",
]

if TYPE_CHECKING:
    from faultlens.core.base.errors import UserError
    from faultlens.core.base.method import option
    from faultlens.core.checks.check import AuditCheck, AuditInput, CheckOutput
    from faultlens.core.engine.kinds.corruption import Corruption
    from faultlens.core.engine.kinds.generators import Attack
    from faultlens.core.engine.kinds.registry import register
    from faultlens.core.engine.kinds.selector import Selector
    from faultlens.core.methods.coverage.criterion import Criterion
    from faultlens.core.results.findings import Finding
    from faultlens.core.results.measures import Measure
    from faultlens.core.service.api import (
        audit,
        certify,
        check,
        compare,
        corrupt,
        coverage,
        evaluate,
        generate,
        harden,
        monitor,
        open_dashboard,
        select,
        study,
        train,
    )
    from faultlens.core.service.hosting.dashboard import Dashboard
    from faultlens.core.service.library.cases import Cases
    from faultlens.core.service.library.run import Run
    from faultlens.core.service.library.stored import export, methods, open_run, report, runs
else:
    _HOMES = {
        "UserError": "faultlens.core.base.errors",
        "option": "faultlens.core.base.method",
        "register": "faultlens.core.engine.kinds.registry",
        "Attack": "faultlens.core.engine.kinds.generators",
        "Selector": "faultlens.core.engine.kinds.selector",
        "Corruption": "faultlens.core.engine.kinds.corruption",
        "Criterion": "faultlens.core.methods.coverage.criterion",
        "Run": "faultlens.core.service.library.run",
        "Cases": "faultlens.core.service.library.cases",
        "Dashboard": "faultlens.core.service.hosting.dashboard",
        "Finding": "faultlens.core.results.findings",
        "Measure": "faultlens.core.results.measures",
        **dict.fromkeys(("AuditCheck", "AuditInput", "CheckOutput"), "faultlens.core.checks.check"),
        **dict.fromkeys(("export", "methods", "open_run", "report", "runs"), "faultlens.core.service.library.stored"),
    }

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'faultlens' has no attribute {name!r}")
        return getattr(import_module(_HOMES.get(name, "faultlens.core.service.api")), name)

    def __dir__() -> list[str]:
        return __all__
