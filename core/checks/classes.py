"""The check of each class's accuracy."""

import pandas as pd

from faultlens.core.checks.check import AuditCheck, AuditInput, CheckOutput
from faultlens.core.engine import Context, register
from faultlens.core.results import audit_findings
from faultlens.core.results.measures import BALANCED, PRECISION, RECALL, WORST_CLASS


@register
class Classes(AuditCheck):
    """Each class's recall and precision, the worst recall, and their mean, the balanced accuracy."""

    name = "classes"
    title = "Classes"
    measures = (BALANCED, RECALL, PRECISION, WORST_CLASS)
    needs = ("labels",)
    order = 10
    comes_first = True

    def run(self, audit: AuditInput, ctx: Context) -> CheckOutput:
        names = audit.classes
        ledger = audit.setup.ledger
        rates = ledger.rates_by(ledger.labels, audit.images.set_index("image")["clean"])
        scores = ledger.clean_scores(audit.images)
        del scores["clean"]
        rows = [{"label": label, "name": names[label], "measure": "clean", **value} for label, value in rates.items()]
        audit.out.table("by_class", pd.DataFrame(rows))
        worst = min(rates, key=lambda label: (rates[label]["count"] / rates[label]["total"], -rates[label]["total"]))
        lacking = f"The images show {len(rates):,} of the model's {len(names):,} classes."
        return CheckOutput(
            scores=scores,
            findings=list(audit_findings.of_guarded_classes(scores, audit.setup.guarded, ledger.keys)),
            notes=[lacking] if len(rates) < len(names) else [],
            details={"worst": {"worst_class": names[worst]}},
        )
