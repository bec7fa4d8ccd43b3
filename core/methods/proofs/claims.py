"""What a proof must show of the scores, so that the model's own output has the true class strictly first.

A last softmax or sigmoid keeps the order of real numbers, but in float32 it ties scores that are close. A sigmoid also
ties all that are large: beyond 17 it gives 1.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from faultlens.core.engine.decision import DecisionRule
from faultlens.core.methods.proofs.graph import Graph

_RESOLUTION = 2.0**-20  # values of a softmax or sigmoid that differ by this share stay in order in float32
_EVEN_SHARE = 0.2  # of the odds go evenly to all rivals, since a change may favour another than the likeliest
_SATURATED = 13.0  # a sigmoid is then about twice that from 1
_USUAL_CEILING = 8.0
_UNDERFLOW = -80.0  # torch's sigmoid keeps its precision down to here


class Claims(NamedTuple):
    """R claims for each of B images: score `above` less score `below` exceeds `least`. Score number K stands for 0."""

    above: Tensor  # [B, R], as are the others
    below: Tensor
    least: Tensor

    @staticmethod
    def of_leads(labels: Tensor, classes: int) -> "Claims":
        """Claim that each true class leads each rival."""
        own = labels[:, None]
        others = torch.arange(classes - 1, device=labels.device)
        rivals = others + (others >= own)
        return Claims(own.expand_as(rivals), rivals, torch.zeros_like(rivals, dtype=torch.float64))

    def rows(self, classes: int, at_once: int) -> Iterator[Tensor]:
        """Yield the coefficients [B, at_once, K] of the scores. All of them together would take K² for each image."""
        for above, below in zip(self.above.split(at_once, 1), self.below.split(at_once, 1), strict=True):
            rows = self.least.new_zeros(*above.shape, classes + 1)
            yield rows.scatter_(2, above[..., None], 1.0).scatter_(2, below[..., None], -1.0)[..., :classes]

    def bounded(self, lowest: Callable[[Tensor], Tensor], classes: int, at_once: int) -> Tensor:
        """Return lower bounds [B, R] on how far each is met, given those on rows of coefficients."""
        # One tensor for all: a small one for each part pins the freed rows in the heap.
        found = -self.least
        for number, rows in enumerate(self.rows(classes, at_once)):
            found[:, number * at_once : (number + 1) * at_once] += lowest(rows)
        return found


def claims_for(
    graph: Graph, x: Tensor, labels: Tensor, margins: Tensor, rule: DecisionRule, *, is_external: bool
) -> Claims:
    """Return claims that make the answer right near images `x`, with leads of at least `margins` [B].

    An external runtime's sigmoid may be no more precise near 0 than near 1.
    """
    classes = graph.layers[-1].size
    leads = Claims.of_leads(labels, classes)
    least = margins[:, None].expand_as(leads.least)
    if graph.squash:
        least = least.clamp_min(_RESOLUTION * (1 + math.log(classes)))  # a log-softmax subtracts up to log K
    if rule.threshold is not None:  # which a model with several sigmoids has only for one of them
        return leads._replace(least=least + _leads_for_threshold(graph.logits(x), leads, rule))
    if graph.squash != "sigmoid":
        return leads._replace(least=least)

    scores = graph.logits(x)
    own = labels[:, None]
    ceilings = _ceiling_over(scores.gather(1, leads.below))
    least = least.maximum(_lead_that_shows(ceilings))
    floor = torch.full_like(ceilings[:, :1], _UNDERFLOW)
    if is_external:
        floor = -_ceiling_over(-scores.gather(1, own))
        least = least.maximum(_lead_that_shows(-floor))
    zero = torch.full_like(leads.below, classes)
    kinds = (leads._replace(least=least), Claims(zero, leads.below, -ceilings), Claims(own, zero[:, :1], floor))
    return Claims(*(torch.cat(parts, 1) for parts in zip(*kinds, strict=True)))


def _leads_for_threshold(scores: Tensor, leads: Claims, rule: DecisionRule) -> Tensor:
    """Return what each lead [B, R] must exceed, so that the positive class's probability is on its side.

    With two classes these are exact. With more they are sufficient: the positive class needs its odds against all the
    others together, so each rival gets a share of them; and any other class must hold the positive one down alone.
    """
    assert rule.threshold is not None and rule.positive is not None
    rounding = _RESOLUTION / (1 - rule.threshold)  # of a probability in float32, as log-odds
    rivals = scores.gather(1, leads.below).softmax(1)
    shares = (1 - _EVEN_SHARE) * rivals + _EVEN_SHARE / rivals.shape[1]
    if_positive = rule.log_odds - shares.log() + rounding
    otherwise = (leads.below == rule.positive).double() * (rounding - rule.log_odds)
    return torch.where(leads.above == rule.positive, if_positive, otherwise.to(if_positive))


def _ceiling_over(scores: Tensor) -> Tensor:
    """Choose what each score must stay under. A higher ceiling is easier to show, but needs a greater lead."""
    return ((scores + _SATURATED) / 2).clamp(_USUAL_CEILING, _SATURATED)


def _lead_that_shows(ceilings: Tensor) -> Tensor:
    """Return the lead that a sigmoid's output shows over any score up to a ceiling, where the sigmoid is flattest."""
    return (ceilings.sigmoid() + _RESOLUTION).logit() - ceilings
