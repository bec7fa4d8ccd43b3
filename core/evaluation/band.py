"""Between which budgets each image breaks: the largest that is proved, and the smallest change found to break it."""

import math
from collections.abc import Iterator
from contextlib import suppress

import torch
from torch import Tensor

from faultlens.core.base.errors import BudgetSpent
from faultlens.core.engine import Context
from faultlens.core.engine.inspection import sanity
from faultlens.core.engine.judge import driver
from faultlens.core.evaluation import smallest_change
from faultlens.core.evaluation.ensemble import EnsembleResult
from faultlens.core.evaluation.worst_case import without_caveats
from faultlens.core.methods.proofs.prover import Prover

_SCALES = (0.125, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0)  # the budgets, as multiples of the run's own
_MAX_HALVINGS = 6  # below the first of those
_ENOUGH_PROVED = 0.5  # of the right images, by intervals: no smaller budget is then tried


class Band:
    """Two sizes for each image [N]. A proof holds for every smaller budget, and a failure for every larger one.

    `own` is the prover at the run's budget.
    """

    def __init__(self, own: Prover, right: Tensor) -> None:
        self.own = own
        self.right = right
        self.proved_up_to = torch.full((len(right),), -torch.inf, dtype=torch.double)
        self.broken_from = torch.where(right, torch.inf, 0).double()
        self.budgets: list[float] = []  # those that were tried
        self.cut_short = False

    def proved_at(self, eps: float) -> Tensor:
        return self.proved_up_to >= eps

    def broken_at(self, eps: float) -> Tensor:
        """Say which images are wrong somewhere within `eps`, if only as they are."""
        return self.broken_from <= eps

    @property
    def contradicted(self) -> Tensor:
        return self.proved_up_to >= self.broken_from

    def add_proofs(self, proved: Tensor, eps: float) -> None:
        self.proved_up_to[proved] = self.proved_up_to[proved].clamp_min(eps)

    def add_failures(self, broken: Tensor, eps: float) -> None:
        self.broken_from[broken] = self.broken_from[broken].clamp_max(eps)

    def explore(self, ctx: Context, sink: driver.FailureSink | None) -> None:
        """Try other budgets for as long as `ctx` allows. A new failure within the run's own goes to `sink`."""
        with suppress(BudgetSpent):
            ctx.check()
            self._attack(ctx.phase(0, 0.2), sink)
            provers = self._prove_by_intervals(ctx.without_progress())
            self._prove_by_crown(provers, ctx.phase(0.2, 1))
        self.cut_short = ctx.is_out_of_time

    def rows(self) -> list[dict[str, object]]:
        """Return the counts at each budget that was tried, and at none. With no other budget there are no rows."""
        if not self.budgets:
            return []
        own = self.own.threat.eps
        rows: list[dict[str, object]] = []
        for eps in sorted({0.0, own, *self.budgets}):
            proved = self.proved_at(eps) if eps else self.right
            counts = {"proved": int(proved.sum()), "robust": int((~self.broken_at(eps)).sum())}
            rows.append({"eps": eps, "headline": eps == own, **counts, "total": len(self.right)})
        return rows

    def _attack(self, ctx: Context, sink: driver.FailureSink | None) -> None:
        """Look for the nearest failure of every image, also of the proved: that is where a false proof would show."""
        own = self.own
        result = EnsembleResult.of(self.right)
        result.broken = self.right & self.broken_at(own.threat.eps)
        result.gradients = sanity.has_gradients(own.model, own.samples, ctx)
        ctx = without_caveats(ctx)
        try:
            sizes = smallest_change.smallest_changes(own.model, result, own.samples, own.threat, ctx, sink)
        finally:  # those have been stored, even if time ran out afterwards
            self.add_failures(result.broken, own.threat.eps)
        self.broken_from = self.broken_from.minimum(sizes)

    def _prove_by_intervals(self, ctx: Context) -> list[Prover]:
        """Return a prover for each other budget, the smallest first."""
        own = self.own
        provers = []
        for eps in self._other_budgets():
            ctx.check()
            prover = Prover(own.model, own.graph, own.samples, own.threat.with_eps(eps))
            # Also on broken images, where a fault in the bounds would show.
            prover.run("intervals", self.right & ~self.proved_at(eps), ctx)
            self.add_proofs(prover.proved, eps)
            self.budgets.append(eps)
            provers.append(prover)
        return sorted(provers, key=lambda prover: prover.threat.eps)

    def _other_budgets(self) -> Iterator[float]:
        """Yield the usual ones, and then halve the least for as long as little is proved at it."""
        threat = self.own.threat
        widest = threat.diameter(self.own.samples.shape)
        for scale in _SCALES:
            if scale != 1 and scale * threat.eps <= widest:
                yield scale * threat.eps
        eps = _SCALES[0] * threat.eps
        for _ in range(_MAX_HALVINGS):
            if int(self.proved_at(eps).sum()) >= math.ceil(_ENOUGH_PROVED * int(self.right.sum())):
                return
            eps /= 2
            yield eps

    def _prove_by_crown(self, provers: list[Prover], ctx: Context) -> None:
        """Take each image up the budgets until it fails. The small ones cost least, and prove most."""
        own = self.own.threat.eps
        failed = torch.zeros_like(self.right)
        for number, prover in enumerate(provers):
            ctx.check()
            eps = prover.threat.eps
            if eps > own:
                failed |= ~self.proved_at(own)
            among = ~failed & ~self.proved_at(eps) & ~self.broken_at(eps)
            prover.run("crown", among, ctx.phase(number / len(provers), (number + 1) / len(provers)))
            self.add_proofs(prover.proved, eps)
            failed |= among & ~prover.proved
