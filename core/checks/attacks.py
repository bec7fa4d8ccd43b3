"""The check of adversarial robustness."""

import pandas as pd
import torch

from faultlens.core.base import rate
from faultlens.core.checks.check import AuditCheck, AuditInput, CheckOutput, sample_places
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
        places = sample_places(audit.images["digest"].tolist(), count, ctx)
        correct = torch.tensor(audit.images["clean"].to_numpy())[places]
        timed = ctx.with_share_of_time(_SHARE_OF_TIME)
        result = worst_case(audit.model, audit.samples.take(places), threat, timed, audit.sink, correct)

        robust = pd.Series(pd.NA, index=audit.images.index, dtype="boolean")
        robust[places[~result.untested].numpy()] = result.alive[~result.untested].numpy()
        untested = int(result.untested.sum())
        clean = rate(int(correct.sum()), count)
        if 0 < untested == clean["count"]:
            reason = {"robust": "Time ran out before any image was searched to the end."}
            return CheckOutput(not_measured=reason, columns={"robust": robust}, details={"untested": untested})
        return CheckOutput(
            scores={"robust": result.robust},
            findings=list(audit_findings.of_attacks(result.robust, clean, untested, threat.describe())),
            columns={"robust": robust},
            details={
                "untested": untested,
                "sample_clean": {"robust": clean},
                "sampled": {"robust": count} if count < len(audit.images) else {},
            },
        )
