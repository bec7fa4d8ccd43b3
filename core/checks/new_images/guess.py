"""A guess at the accuracy on images without labels. docs/measurements.md says what its constants were tuned on."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from faultlens.core.results.monitoring import Guess

_ERRORS = 1.5  # standard errors of sampling, on either side
_MIN_VARIANCE = 0.02
_SLACK = 0.01
# The range widens with the accuracy that seems lost, and more downwards than upwards.
_BELOW = 0.35
_ABOVE = 0.1
_TRUST_IN_SHARES = 0.6
_LOST_PER_EXCESS = 1.5  # some mistakes cancel out between classes
# Between these outlier scores the images go from looking as before to looking changed.
_AS_BEFORE = 0.15
_CHANGED = 0.5
_FAR = 4  # standard deviations


@dataclass(frozen=True)
class Guesser:
    known: pd.DataFrame  # the reference's table
    weights: NDArray[np.float64]  # of a logistic regression: is the prediction correct?

    @classmethod
    def of(cls, known: pd.DataFrame) -> Self:
        from sklearn.linear_model import LogisticRegression

        inputs = _inputs(known)
        # One mistake and one success are added, since the reference may hold none.
        added = [[0, _FAR], [inputs[:, 0].max(), 0]]
        fitted = LogisticRegression().fit(np.vstack([inputs, added]), [*_is_correct(known), False, True])
        by_margin, by_distance = fitted.coef_[0]
        # Few mistakes may say by chance that strange images are easy. That must not carry over to very strange ones.
        return cls(known, np.array([max(by_margin, 0), min(by_distance, 0), fitted.intercept_[0]]))

    def chance_correct(self, new: pd.DataFrame) -> "pd.Series[float]":
        logits = _inputs(new) @ self.weights[:2] + self.weights[2]
        return pd.Series((1 + np.tanh(logits / 2)) / 2, index=new.index).where(new["prediction"] >= 0, 0)

    def guess(self, new: pd.DataFrame) -> Guess:
        known = self.known
        accuracy = _is_correct(known).mean()
        sampling = 1 / new["group"].nunique() + 1 / known["group"].nunique()
        chances = self.chance_correct(new)
        hopeful = chances.mean()
        changed = self._changed(new)
        by_classes = hopeful + changed * (self._within_class_shares(new, chances, sampling) - hopeful)
        by_distance = (new["distance"] <= known["distance"].quantile(accuracy)).mean()  # Garg et al.'s ATC

        value = (2 * by_classes + by_distance) / 3
        lost = max(0, accuracy - value)
        noise = _ERRORS * math.sqrt(max(value * (1 - value), _MIN_VARIANCE) * sampling)
        low = min(by_classes, value) - _BELOW * lost - noise - _SLACK * (1 + changed)
        # A model can be unsure and still right, as in dim light. Its classes then keep their shares.
        in_excess = 1 - self._within_class_shares(new, pd.Series(1.0, index=new.index), sampling)
        by_shares = by_classes + _TRUST_IN_SHARES * (accuracy - _LOST_PER_EXCESS * changed * in_excess - by_classes)
        high = max(max(by_classes, by_distance) + _ABOVE * lost, by_shares) + noise
        return Guess(value=float(value), low=float(max(0, low)), high=float(min(1, high)))

    def _within_class_shares(self, new: pd.DataFrame, chances: "pd.Series[float]", sampling: float) -> float:
        """Return the accuracy if the classes are mixed as before: a class cannot be right more often than it occurs."""
        correct = chances.groupby(new["prediction"]).sum() / len(new)
        usual = self.known["label"].value_counts(normalize=True).reindex(correct.index, fill_value=0)
        usual = usual.clip(1 / len(self.known))
        return float(np.minimum(correct, usual + _ERRORS * np.sqrt(usual * (1 - usual) * sampling)).sum())

    def _changed(self, new: pd.DataFrame) -> float:
        """Return from 0 to 1 how far the images of each predicted class have changed. If not, a new mix is real."""
        scores = self.known["outlier_score"]
        usual = new["prediction"].map(scores.groupby(self.known["prediction"]).mean()).fillna(scores.mean())
        return float(np.interp((new["outlier_score"] - usual).mean(), [_AS_BEFORE, _CHANGED], [0, 1]))


def _inputs(table: pd.DataFrame) -> NDArray[np.float64]:
    return np.stack([np.log1p(table["margin"]), table["distance"]], 1).astype(np.float64)


def _is_correct(known: pd.DataFrame) -> "pd.Series[bool]":
    return known["prediction"] == known["label"]
