"""The check that replays a stored suite."""

from dataclasses import replace

import torch

from faultlens.core.checks.check import AuditCheck, AuditInput, CheckOutput
from faultlens.core.engine import Context, register
from faultlens.core.engine.inspection.sanity import near_chance_by_class
from faultlens.core.engine.pixels import to_bytes
from faultlens.core.evaluation.replay import replay_suite
from faultlens.core.results import audit_findings
from faultlens.core.results.audit import EXAMPLES, STILL_FAILING
from faultlens.core.results.counting import Ledger
from faultlens.core.results.measures import REPLAYED


@register
class SuiteReplay(AuditCheck):
    """Accuracy on the exported failures that `--suite` names."""

    name = "suite"
    title = "Regression suite"
    measures = (REPLAYED,)
    order = 20

    def run(self, audit: AuditInput, ctx: Context) -> CheckOutput:
        suite = audit.setup.suite
        if suite is None:
            return CheckOutput(not_measured={"replayed": "No suite was given."})
        for note in suite.data.notes:
            replace(ctx, measures=("replayed",)).warn(note)
        correct = torch.tensor(audit.images["clean"].to_numpy())
        is_checked = audit.is_labelled and not near_chance_by_class(correct, audit.samples)
        replayed = replay_suite(audit.model, suite, ctx, audit.out, is_mismatch_ruled_out=is_checked)["replayed"]
        table = audit.out.run.table("replay").set_index("file")
        ledger = Ledger.of(list(table.index), table["label"], table["seed"], audit.classes, audit.setup.ledger.reported)
        failing = torch.tensor(~table["fixed"].to_numpy()).nonzero()[:EXAMPLES, 0]
        if len(failing):
            audit.out.pictures(STILL_FAILING, to_bytes(suite.samples.load(failing, torch.device("cpu")).x).numpy())
        return CheckOutput(
            scores=ledger.scores("replayed", table["fixed"]), findings=list(audit_findings.of_suite(replayed))
        )
