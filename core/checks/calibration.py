"""The check of calibration."""

import numpy as np
import pandas as pd

from faultlens.core.base import rate
from faultlens.core.base.rates import Value
from faultlens.core.checks.check import AuditCheck, AuditInput, CheckOutput
from faultlens.core.engine import Context, register
from faultlens.core.results import audit_findings
from faultlens.core.results.audit import Calibration
from faultlens.core.results.measures import CALIBRATION

_BINS = 15
_SIMULATIONS = 1000
_BEYOND_CHANCE = 0.95


@register
class CalibrationCheck(AuditCheck):
    """The expected calibration error (ECE): is the model correct as often as its confidence says?"""

    name = "calibration"
    title = "Calibration"
    measures = (CALIBRATION,)
    needs = ("labels", "probabilities")
    order = 70
    comes_first = True

    def run(self, audit: AuditInput, ctx: Context) -> CheckOutput:
        calibrated = calibrate(audit.images, ctx.derive("calibration"), audit.samples.mean_group_size)
        if calibrated is None:
            return CheckOutput(not_measured={CALIBRATION.name: "The model gave only NaN."})
        bins, calibration = calibrated
        audit.out.table("calibration", bins)
        return CheckOutput(
            scores={CALIBRATION.name: calibration["error"]},
            findings=list(audit_findings.of_calibration(calibration, audit.accuracy)),
            details={"calibration": calibration, "without_leaks": _without_leaks(audit, ctx)},
        )


def _without_leaks(audit: AuditInput, ctx: Context) -> dict[str, Value]:
    kept = audit.images[~audit.images["image"].isin(audit.leaked)]
    calibrated = calibrate(kept, ctx.derive("calibration")) if audit.leaked else None
    return {CALIBRATION.name: Value(value=calibrated[1]["error"])} if calibrated else {}


def calibrate(images: pd.DataFrame, seed: int, design_effect: float = 1) -> tuple[pd.DataFrame, Calibration] | None:
    """Return the reliability diagram's bins, of equal count, and the expected calibration error over them.

    Images of equal confidence share a bin, or their order would change the figure. None if no answer is a number.
    """
    answered = images.dropna(subset="confidence")
    if answered.empty:
        return None
    below = answered["confidence"].rank(method="min").to_numpy(dtype=np.int64) - 1
    grouped = answered.groupby(below * _BINS // len(answered))
    confidence = grouped["confidence"].mean().to_numpy()
    right = grouped["clean"].sum().to_numpy()
    sizes = grouped.size().to_numpy()
    expected = confidence * sizes
    # Few images show an error even for a perfect model, so the figure comes with what such a model would show.
    simulated = np.random.default_rng(seed).binomial(sizes, confidence.clip(0, 1), (_SIMULATIONS, len(sizes)))
    by_chance = np.quantile(np.abs(simulated - expected).sum(1), _BEYOND_CHANCE)
    bins = pd.DataFrame([rate(int(count), int(size)) for count, size in zip(right, sizes, strict=True)])
    return bins.assign(confidence=confidence), Calibration(
        error=float(np.abs(right - expected).sum() / len(answered)),
        by_chance=float(by_chance * design_effect**0.5 / len(answered)),
        confidence=float(expected.sum() / len(answered)),
    )
