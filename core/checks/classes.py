"""The check of each class's accuracy."""

import pandas as pd

from faultlens.core.base import rate
from faultlens.core.checks.check import AuditCheck, AuditInput, CheckOutput
from faultlens.core.engine import Context, register
from faultlens.core.results.measures import WORST_CLASS


@register
class Classes(AuditCheck):
    """The accuracy on each class (its recall), and the worst of them."""

    name = "classes"
    title = "Classes"
    measures = (WORST_CLASS,)
    needs = ("labels",)
    order = 10

    def run(self, audit: AuditInput, ctx: Context) -> CheckOutput:
        names = audit.classes
        sums = audit.images.groupby("label")["clean"].agg(["sum", "size"])
        rates = {label: rate(*counted) for label, counted in zip(sums.index, sums.values.tolist(), strict=True)}
        rows = [{"label": label, "name": names[label], "measure": "clean", **value} for label, value in rates.items()]
        audit.out.table("by_class", pd.DataFrame(rows))
        worst = min(rates, key=lambda label: (rates[label]["count"] / rates[label]["total"], -rates[label]["total"]))
        lacking = f"The images show {len(rates):,} of the model's {len(names):,} classes."
        return CheckOutput(
            scores={"worst_class": rates[worst]},
            notes=[lacking] if len(rates) < len(names) else [],
            details={"worst": {"worst_class": names[worst]}},
        )
