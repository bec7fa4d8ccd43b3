"""How a model's scores become its prediction. No other module takes the argmax of logits."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

NO_PREDICTION = -1  # where the model gave NaN; it equals no label


@dataclass(frozen=True, kw_only=True)
class DecisionRule:
    """A model owns one, and returns its logits with the rule applied.

    The largest of those logits is therefore always the prediction, and a margin between two of them is always the
    distance to the decision boundary. Attacks, fuzzers and the judge follow any rule without knowing which it is.
    """

    positive: int | None = None  # the class that matters most
    threshold: float | None = None  # it is predicted from this probability on; without one, the highest score wins
    unsure: tuple[float, float] | None = None  # images with a probability in this band go to a person
    has_scores: bool = True  # or else the model returns only classes, and its logits merely encode them

    @property
    def log_odds(self) -> float:
        """Those of the positive class at the threshold."""
        return 0.0 if self.threshold is None else math.log(self.threshold) - math.log1p(-self.threshold)

    def applied(self, scores: Tensor) -> Tensor:
        """Return the logits [N, K] for the network's own scores.

        The positive class then leads the best other class by its log-odds less those of the threshold.
        """
        return scores if self.threshold is None else scores - self._shift(scores)

    def scores(self, logits: Tensor) -> Tensor:
        """Return the network's own scores again."""
        return logits if self.threshold is None else logits + self._shift(logits)

    def classes_for(self, probabilities: Tensor) -> Tensor:
        """Return the classes [N] for probabilities [N, K], compared with the threshold in their own precision."""
        if self.threshold is None or self.positive is None:
            return probabilities.argmax(1)
        best_other = probabilities.masked_fill(self._is_positive(probabilities), -1).argmax(1)
        return best_other.masked_fill(probabilities[:, self.positive] >= self.threshold, self.positive)

    def probabilities(self, logits: Tensor) -> Tensor:
        """Return the network's own probabilities [N, K], which no rule changes."""
        return self.scores(logits).softmax(1)

    def confidence(self, logits: Tensor) -> Tensor:
        """Return the probability [N] of the predicted class."""
        found = self.probabilities(logits).gather(1, logits.argmax(1, keepdim=True))[:, 0]
        return found if self.has_scores else torch.full_like(found, torch.nan)

    def _is_positive(self, values: Tensor) -> Tensor:
        assert self.positive is not None
        return torch.arange(values.shape[1], device=values.device) == self.positive

    def _shift(self, values: Tensor) -> Tensor:
        """Return [N, K], which is zero but for the positive class. It depends on the other classes alone."""
        is_positive = self._is_positive(values)
        if values.shape[1] == 2:
            return is_positive * self.log_odds
        others = values.masked_fill(is_positive, -torch.inf)
        beyond_the_best = (others.logsumexp(1) - others.amax(1)).nan_to_num(0, 0, 0)
        return is_positive * (self.log_odds + beyond_the_best[:, None])


def predicted(logits: Tensor) -> Tensor:
    """Return the classes [N] for logits that a model returned."""
    return logits.argmax(1).masked_fill(logits.isnan().any(1), NO_PREDICTION)
