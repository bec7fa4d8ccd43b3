"""How a model's scores become its prediction. No other module takes the argmax of logits."""

from dataclasses import dataclass

from torch import Tensor

NO_PREDICTION = -1  # where the model gave NaN; it equals no label


@dataclass(frozen=True)
class DecisionRule:
    """A model owns one, and returns its logits with the rule applied.

    The largest of those logits is therefore always the prediction, and a margin between two of them is always the
    distance to the decision boundary. Attacks, fuzzers and the judge follow any rule without knowing which it is.
    """

    def applied(self, scores: Tensor) -> Tensor:
        """Return the logits [N, K] for the network's own scores."""
        return scores

    def scores(self, logits: Tensor) -> Tensor:
        """Return the network's own scores again."""
        return logits

    def probabilities(self, logits: Tensor) -> Tensor:
        """Return the network's own probabilities [N, K], which no rule changes."""
        return self.scores(logits).softmax(1)

    def confidence(self, logits: Tensor) -> Tensor:
        """Return the probability [N] of the predicted class."""
        return self.probabilities(logits).gather(1, logits.argmax(1, keepdim=True))[:, 0]


def predicted(logits: Tensor) -> Tensor:
    """Return the classes [N] for logits that a model returned."""
    return logits.argmax(1).masked_fill(logits.isnan().any(1), NO_PREDICTION)
