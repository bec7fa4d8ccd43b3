"""The check of the threshold and the unsure band, and what a person needs to choose others."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch

from faultlens.core.checks.check import AuditCheck, AuditInput, AuditSetup, CheckOutput
from faultlens.core.engine import Context, register
from faultlens.core.engine.pixels import thumbnails_of
from faultlens.core.results.audit import THRESHOLD_IMAGES, SuggestedThreshold
from faultlens.core.results.measures import DECIDED, UNSURE
from faultlens.core.results.per_image import POSITIVE_PROBABILITY

MIN_TO_SUGGEST = 4  # images of the positive class
_PICTURES_OF_EACH_SIDE = 160
_PICTURE_SIDE = 64
_PICTURES_AT_ONCE = 16
_DIGITS = 6


@register
class OperatingPointCheck(AuditCheck):
    """How many images the unsure band sends to a person, and the threshold that gives a wanted recall."""

    name = "operating-point"
    title = "Operating point"
    measures = (UNSURE, DECIDED)
    needs = ("labels", "probabilities")
    order = 15
    comes_first = True

    def run(self, audit: AuditInput, ctx: Context) -> CheckOutput:
        setup = audit.setup
        details: dict[str, Any] = {}
        notes = []
        if setup.watched is not None:
            details["watched"] = setup.watched
            _store_pictures(audit)
        if setup.target_recall is not None:
            details["suggested_threshold"] = suggested = _suggest(audit, setup, ctx)
            if (suggested["chosen_on"] + 1) * (1 - setup.target_recall) < 1:
                notes.append(
                    f"{suggested['chosen_on']} images of the positive class are too few to aim at a recall of "
                    f"{setup.target_recall:g}, so the suggested threshold is just below the lowest of them."
                )
        if audit.clean_pass.is_unsure is None:
            reasons = dict.fromkeys(("unsure", "decided"), "No band was given with --unsure.")
            return CheckOutput(not_measured=reasons, details=details, notes=notes)
        return CheckOutput(scores=setup.ledger.band_scores(audit.images), details=details, notes=notes)


def threshold_for(of_positives: Sequence[float], recall: float) -> float:
    """Return the highest threshold at which new positives are expected to be found with at least this recall.

    A new one falls below the k-th lowest of n with probability k / (n + 1).
    """
    ranked = sorted(of_positives)
    allowed = math.floor((len(ranked) + 1) * (1 - recall) + 1e-9)
    score = ranked[min(max(allowed, 1), len(ranked)) - 1]
    # A little lower, so that the image which set it is found again in spite of rounding.
    return float(f"{min(max(score, 1e-30), 1) * (1 - 10 ** (2 - _DIGITS)):.{_DIGITS}g}")


def _suggest(audit: AuditInput, setup: AuditSetup, ctx: Context) -> SuggestedThreshold:
    """Choose on one half of the images, and report on the other."""
    assert setup.target_recall is not None
    images = audit.images.set_index("image")
    choosing, reporting = (list(half.ids) for half in audit.samples.split_groups(len(images) // 2, ctx.rng("halves")))
    is_positive = images["label"] == setup.watched
    scores = images[POSITIVE_PROBABILITY].fillna(0)
    of_positives = scores[choosing][is_positive[choosing]]
    value = threshold_for(of_positives.tolist(), setup.target_recall)
    is_found = scores[reporting] >= value
    return SuggestedThreshold(
        value=value,
        target_recall=setup.target_recall,
        chosen_on=len(of_positives),
        recall=setup.ledger.rate(is_found[is_positive[reporting]]),
        precision=setup.ledger.rate(is_positive[reporting][is_found]),
    )


def _store_pictures(audit: AuditInput) -> None:
    """Store the images that a threshold is likeliest to move: the lowest positives and the highest negatives."""
    ranked = audit.images.dropna(subset=POSITIVE_PROBABILITY).sort_values(POSITIVE_PROBABILITY, kind="stable")
    is_positive = ranked["label"] == audit.setup.watched
    places = [*_mostly_first(ranked.index[is_positive]), *_mostly_first(ranked.index[~is_positive][::-1])]
    parts = torch.tensor(places, dtype=torch.long).split(_PICTURES_AT_ONCE)
    pictures = [thumbnails_of(audit.samples.load(some, torch.device("cpu")).x, _PICTURE_SIDE) for some in parts]
    audit.out.pictures(THRESHOLD_IMAGES, torch.cat(pictures).numpy())
    audit.out.table(THRESHOLD_IMAGES, audit.images.loc[places, ["image"]])


def _mostly_first(places: "pd.Index[int]") -> list[int]:
    """Return the first ones, and as many again from all along the rest."""
    half = _PICTURES_OF_EACH_SIDE // 2
    rest = places[half:]
    spread = np.unique(np.linspace(0, len(rest) - 1, min(half, len(rest))).astype(int))
    return [*places[:half].tolist(), *rest[spread].tolist()]
