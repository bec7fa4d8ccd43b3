"""The check for labels that may be wrong."""

import math

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from faultlens.core.checks.check import AuditCheck, AuditInput, CheckOutput
from faultlens.core.engine import Classifier, Context, Samples, register
from faultlens.core.engine.judge.driver import FailureSink
from faultlens.core.engine.judge.unchanged import judge_unchanged
from faultlens.core.results import audit_findings

_OF_A_BLIND_GUESS = 0.1
_MAX_VALUES_STORED = 1 << 27  # of clean mistakes: 891 photographs, or 43,690 of CIFAR-10's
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


def store_mistakes(
    model: Classifier, samples: Samples, images: pd.DataFrame, ctx: Context, sink: FailureSink
) -> list[str]:
    """Store the misclassified images as cases, so that they lead to Review. Return a note if some were left."""
    mistakes = rank_suspects(images, len(model.info.classes)).index.tolist()
    most = _MAX_VALUES_STORED // math.prod(samples.shape)
    stored = judge_unchanged(model, samples.take(torch.tensor(mistakes[:most], dtype=torch.long)), ctx, sink)
    note = (
        f"{stored:,} of the {len(mistakes):,} clean mistakes are stored as cases, the most suspect first. The others "
        "were left for want of time or room, or are too near a tie to fail again for sure."
    )
    return [note] if stored < len(mistakes) else []


def rank_suspects(images: pd.DataFrame, classes: int) -> pd.DataFrame:
    """Return every mistake, by the probability that the model gives its label, lowest first. The index is kept.

    The first are `likely`: the model gives their label under a tenth of what a blind guess would.
    """
    mistakes = images[~images["clean"] & (images["prediction"] >= 0)]
    ranked = mistakes.sort_values("label_probability", kind="stable")
    table = ranked[["image", "label", "prediction", "confidence", "label_probability"]]
    return table.assign(likely=rules_out(table["label_probability"].to_numpy(), classes))


def rules_out(label_probability: NDArray[np.float64], classes: int) -> NDArray[np.bool_]:
    return label_probability < _OF_A_BLIND_GUESS / classes
