"""The check for weak slices."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from faultlens.core.base import Rate
from faultlens.core.checks.check import AuditCheck, AuditInput, CheckOutput
from faultlens.core.checks.groupings import Grouping, by_class, by_features, by_qualities
from faultlens.core.checks.slice_tests import Mask, Slices, Within, find_slices
from faultlens.core.engine import Context, register
from faultlens.core.results import audit_findings
from faultlens.core.results.audit import MIN_SCORED
from faultlens.core.results.counting import Ledger
from faultlens.core.results.measures import WORST_SLICE, class_measure


@register
class WeakSlices(AuditCheck):
    """Groups of images with significantly lower accuracy, by column, class, image quality or cluster."""

    name = "slices"
    title = "Weak slices"
    measures = (WORST_SLICE,)
    needs = ("labels",)
    order = 30
    comes_first = True

    def run(self, audit: AuditInput, ctx: Context) -> CheckOutput:
        images = audit.images
        ledger = audit.setup.ledger
        every = [
            *audit.setup.columns,
            by_class(images["label"].to_numpy(dtype=np.int64), audit.classes),
            *by_qualities(audit.clean_pass),
            *by_features(audit.features, ctx.derive("clusters")),
        ]
        for grouping in every:
            if grouping.caveat:
                ctx.warn(grouping.caveat)
        slices = _find(every, audit, np.ones(len(images), dtype=bool))
        audit.out.table("slices", slices.table)
        audit.out.table("slice_members", slices.members)

        scores = _scores(slices, ledger, images)
        worst = {class_measure("worst_slice", key): one["name"] for key, one in slices.worst_within.items()}
        worst |= {"worst_slice": slices.worst["name"]} if slices.worst else {}
        details: dict[str, Any] = {"weak_slices": slices.weak, "slices_tested": len(slices.table), "worst": worst}
        kept = ~images["image"].isin(audit.leaked).to_numpy()
        if audit.leaked and kept.any():  # the other scores can be counted again from the tables, but these cannot
            details["without_leaks"] = _scores(_find(every, audit, kept), ledger.without(audit.leaked), images)
        # The check of the classes has the finding for a guarded class as a whole.
        said = {f"class {audit.classes[label]}" for label in audit.setup.guarded}
        findings = list(audit_findings.of_slices([weak for weak in slices.weak if weak["name"] not in said]))
        if not slices.weak and not said:
            findings += audit_findings.of_mistakes(audit.accuracy, len(slices.table))
        return CheckOutput(
            scores=scores,
            not_measured={} if slices.worst else {"worst_slice": f"No slice has {MIN_SCORED} images."},
            findings=findings,
            notes=[grouping.note for grouping in every if grouping.note],
            details=details,
        )


def _find(groupings: Sequence[Grouping], audit: AuditInput, kept: Mask) -> Slices:
    """Within a class, slices are taken by the label file's columns; for a guarded class by image quality too."""
    setup = audit.setup
    labels = audit.images["label"].to_numpy()[kept]
    within = [
        Within(label, setup.ledger.keys[label], labels == label, is_guarded=label in setup.guarded)
        for label in setup.ledger.reported
    ]
    groups = None if audit.samples.groups is None else audit.samples.groups.numpy()[kept]
    thinned = [replace(grouping, codes=grouping.codes[kept]) for grouping in groupings]
    return find_slices(thinned, audit.images["clean"].to_numpy()[kept], within, groups)


def _scores(slices: Slices, ledger: Ledger, images: pd.DataFrame) -> dict[str, Rate]:
    """A class that no slice divides is its own worst slice."""
    scores = ledger.scores("worst_slice", images.set_index("image")["clean"])
    del scores["worst_slice"]
    scores |= {class_measure("worst_slice", key): one["clean"] for key, one in slices.worst_within.items()}
    return scores | ({"worst_slice": slices.worst["clean"]} if slices.worst else {})
