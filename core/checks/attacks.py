"""The check of adversarial robustness."""

import pandas as pd
import torch

from faultlens.core.checks.check import AuditCheck, AuditInput, CheckOutput
from faultlens.core.checks.sampling import draw_sample
from faultlens.core.engine import Context, register
from faultlens.core.evaluation.worst_case import worst_case
from faultlens.core.results import audit_findings
from faultlens.core.results.measures import ROBUST

_SHARE_OF_TIME = 0.6  # of what is left; the corruptions have the rest


@register
class Attacks(AuditCheck):
    """Robust accuracy under adversarial attacks, on a sample of the images."""

    name = "attacks"
    title = "Adversarial attacks"
    measures = (ROBUST,)
    needs = ("gradients",)
    order = 50
    searches = True

    def run(self, audit: AuditInput, ctx: Context) -> CheckOutput:
        count = audit.setup.attacked_images
        threat = audit.setup.threat
        if count == 0:
            return CheckOutput(not_measured={"robust": "The option attacked_images is 0."})
        sample = draw_sample(audit, ROBUST.name, count, ctx)
        correct = torch.tensor(audit.images["clean"].to_numpy())[sample.places]
        timed = ctx.with_share_of_time(_SHARE_OF_TIME)
        result = worst_case(audit.model, sample.images, threat, timed, audit.sink, correct)

        robust = pd.Series(pd.NA, index=audit.images.index, dtype="boolean")
        robust[sample.places[~result.untested].numpy()] = result.alive[~result.untested].numpy()
        counted = ~sample.is_extra
        untested = int(result.untested[counted].sum())
        clean = sample.images.take(counted).rate(correct[counted])
        if 0 < untested == clean["count"]:
            reason = {"robust": "Time ran out before any image was searched to the end."}
            return CheckOutput(not_measured=reason, columns={"robust": robust}, details={"untested": untested})
        scores = sample.ledger.scores("robust", pd.Series(result.alive.numpy(), index=sample.images.ids))
        finding = audit_findings.of_attacks(scores["robust"], clean, untested, threat.describe())
        return CheckOutput(
            scores=scores if audit.is_labelled else {"robust": scores["robust"]},
            findings=[audit_findings.with_recall(one, scores, "robust", audit.guarded_keys) for one in finding],
            columns={"robust": robust},
            details={
                "untested": untested,
                "sample_clean": {"robust": clean},
                "sampled": {"robust": clean["total"]} if clean["total"] < len(audit.images) else {},
            },
        )
