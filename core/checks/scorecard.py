"""The scores of an audit as its parts hand them in."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from faultlens.core.base.rates import Rate


@dataclass
class Scorecard:
    """Its fields are those of `AuditResult`."""

    images: int
    scores: dict[str, Rate] = field(default_factory=dict)
    not_measured: dict[str, str] = field(default_factory=dict)
    sampled: dict[str, int] = field(default_factory=dict)
    sample_clean: dict[str, Rate] = field(default_factory=dict)
    without_leaks: dict[str, Rate] = field(default_factory=dict)
    worst: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def score(self, measure: str, value: Rate, *, sample: int | None = None) -> None:
        self.scores[measure] = value
        if sample is not None and sample < self.images:
            self.sampled[measure] = sample

    def leave_out(self, measures: Iterable[str], reason: str) -> None:
        self.not_measured |= dict.fromkeys(measures, reason)
