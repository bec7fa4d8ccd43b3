"""The check for labels that may be wrong."""

import pandas as pd

from faultlens.core.checks.check import AuditCheck, AuditInput, CheckOutput
from faultlens.core.engine import Context, register
from faultlens.core.results import audit_findings

_OF_A_BLIND_GUESS = 0.1
_TRAINED_ON = "Suspect labels mean little on images that the model was trained on: it has learnt the wrong ones too."


@register
class LabelNoise(AuditCheck):
    """Labels that the model all but rules out, for a person to judge."""

    name = "label-noise"
    title = "Label noise"
    needs = ("labels", "probabilities")
    order = 40

    def run(self, audit: AuditInput, ctx: Context) -> CheckOutput:
        suspects = rank_suspects(audit.images, len(audit.classes))
        # A model that has seldom seen a class is sure of its misses too, so its word alone does not count against them.
        suspects["likely"] &= ~suspects["label"].isin(audit.setup.guarded)
        audit.out.table("suspects", suspects)
        likely = int(suspects["likely"].sum())
        return CheckOutput(
            findings=[] if audit.has_mismatch else list(audit_findings.of_label_noise(likely)),  # or all are suspect
            notes=[] if audit.setup.is_test_split and not audit.leaked else [_TRAINED_ON],
            details={"suspects": likely},
        )


def rank_suspects(images: pd.DataFrame, classes: int) -> pd.DataFrame:
    """Return every mistake, by the probability that the model gives its label, lowest first. The index is kept.

    The first are `likely`: the model gives their label under a tenth of what a blind guess would.
    """
    mistakes = images[~images["clean"] & (images["prediction"] >= 0)]
    ranked = mistakes.sort_values("label_probability", kind="stable")
    table = ranked[["image", "label", "prediction", "confidence", "label_probability"]]
    return table.assign(likely=table["label_probability"] < _OF_A_BLIND_GUESS / classes)
