"""What reviewers made of an audit's clean mistakes."""

from dataclasses import dataclass

import pandas as pd

from faultlens.core.base.method import UNCHANGED
from faultlens.core.base.phrases import plural
from faultlens.core.base.rates import Rate, rate
from faultlens.core.store.reviews import Verdict


@dataclass(frozen=True)
class MistakeReview:
    judged: int
    corrected: int  # labels
    right_after_all: int  # corrected to the model's own answer
    invalid: int

    @staticmethod
    def of(annotated: pd.DataFrame) -> "MistakeReview":
        mistakes = annotated[annotated["method"] == UNCHANGED]
        return MistakeReview(
            judged=int((mistakes["review"] != "").sum()),
            corrected=int((mistakes["label"] != mistakes["seed_label"]).sum()),
            right_after_all=int((mistakes["label"] == mistakes["prediction"]).sum()),
            invalid=int((mistakes["review"] == Verdict.INVALID).sum()),
        )

    def accuracy(self, found: Rate) -> Rate | None:
        """Return the clean accuracy, without the images that show no class; None if review has not moved it."""
        if not self.right_after_all and not self.invalid:
            return None
        return rate(found["count"] + self.right_after_all, found["total"] - self.invalid)

    def sentence(self) -> str:
        return (
            f"Review of {plural(self.judged, 'clean mistake')} corrected {plural(self.corrected, 'label')}, and found "
            f"{self.invalid:,} not valid."
        )
