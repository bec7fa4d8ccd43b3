"""Branching on ReLUs (Wang et al., β-CROWN), for one image, over all its rivals and many branches at once.

A branch is closed only by a bound in float64, and is otherwise replaced by two that together cover it. So the image is
proved when none is left.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from faultlens.core.engine.backends import backend_of
from faultlens.core.methods.proofs.reduced import Affine, Reduced
from faultlens.core.methods.proofs.relaxation import Choices, Relaxation

_STEPS = 12
_STEPS_AT_THE_END = 200  # for a branch in which no unit is left to split
_TRIES_AT_THE_END = 3
_LOWER_SIDE_SHARE = 0.3  # of its score that a unit has where its lower side is in use


class Branches(NamedTuple):
    rivals: Tensor  # [D]
    sides: Tensor  # [D, U]: 1 where a unit is held on, and −1 off
    units: Tensor  # [D, U], and
    corner: Tensor  # [D, d]: the choices of its best bound so far

    @property
    def choices(self) -> Choices:
        return Choices(self.units[None], self.corner[None])

    def take(self, rows: Tensor | slice) -> "Branches":
        return Branches(*(part[rows] for part in self))

    def split(self, units: Tensor) -> "Branches":
        """Return both halves of each, side by side, split at its entry of `units` [D]."""
        rivals, sides, chosen, corner = (part.repeat_interleave(2, 0) for part in self)
        places = units.repeat_interleave(2)[:, None]
        signs = 1 - 2 * (torch.arange(len(places), device=places.device) % 2)
        sides.scatter_(1, places, signs[:, None].to(sides.dtype))
        return Branches(rivals, sides, chosen.scatter_(1, places, 0), corner)


class Search:
    """Shows that every row of `leads` is above zero. `choices` has a row to start from for each of the `rivals`."""

    def __init__(self, network: Reduced, leads: Affine, rivals: Tensor, choices: Choices) -> None:
        self.network = network
        self.leads = leads
        self.rough = network.rough()
        self.rough_leads = leads.map(Tensor.float)
        self.open = Branches(rivals, torch.zeros_like(choices.units, dtype=torch.int8), *choices)
        self.visited = 0
        self.is_stuck = False
        self.suspect: Tensor | None = None  # the pixels [d] at which the last step found the lowest bound
        _, units, pixels = network.inputs.pixels.shape
        self.at_once = max(1, backend_of(rivals.device).values_at_once // (4 * (units + pixels)))

    @property
    def is_proved(self) -> bool:
        return len(self.open.rivals) == 0

    @property
    def nbytes(self) -> int:
        networks = sum(part.nbytes for part in (*self.network.inputs, *self.rough.inputs))
        envelopes = sum(one.envelope.nbytes for one in (self.network, self.rough) if one.envelope)
        return networks + envelopes + sum(part.nbytes for part in self.open)

    def step(self, check: Callable[[], None]) -> None:
        """Split the newest branches, which keeps few open. If `check` raises, nothing has changed."""
        parents = self.open.take(slice(-self.at_once, None))
        older = self.open.take(slice(None, -self.at_once))
        can_split = self._relaxed(parents).free[0].sum(1) > 0
        ends = parents.take(~can_split)
        for _ in range(_TRIES_AT_THE_END):
            ends = self._unproved(ends, _STEPS_AT_THE_END, check)
        if len(ends.rivals):
            self.is_stuck = True
            return
        parents = parents.take(can_split)
        children = parents.split(self._best_units(parents)) if len(parents.rivals) else parents
        left = self._unproved(children, _STEPS, check)
        self.visited += len(children.rivals)
        self.open = Branches(*(torch.cat(parts) for parts in zip(older, left, strict=True)))

    def _relaxed(self, branches: Branches) -> Relaxation:
        return Relaxation(self.rough, branches.sides[None])

    def _unproved(self, branches: Branches, steps: int, check: Callable[[], None]) -> Branches:
        if not len(branches.rivals):
            return branches
        goal = self.rough_leads.rows(branches.rivals[None])
        relaxed = self._relaxed(branches)
        guess, choices = relaxed.optimised(goal, branches.choices, steps, check)
        branches = branches._replace(units=choices.units[0], corner=choices.corner[0])
        proved = guess[0] > 0
        hopeful = branches.take(proved)
        exact = Relaxation(self.network, hopeful.sides[None]).bound(
            self.leads.rows(hopeful.rivals[None]), hopeful.choices
        )
        proved[proved.clone()] = (exact[0] > 0) & exact[0].isfinite()
        worst = guess[0].argmin()[None]
        weakest = branches.take(worst)
        pixels = self._relaxed(weakest).guess(goal.rows(worst[None]), weakest.choices).pixels
        self.suspect = self.rough.region.centre[0] + self.rough.region.lowest_at(pixels)[1][0, 0]
        return branches.take(~proved)

    def _best_units(self, branches: Branches) -> Tensor:
        """Choose the free unit [D] in each whose chord costs most. Trying several first took longer and proved less."""
        relaxed = self._relaxed(branches)
        weights = relaxed.guess(self.rough_leads.rows(branches.rivals[None]), branches.choices).weights
        costs = (weights.neg().relu() + _LOWER_SIDE_SHARE * weights.abs()) * relaxed.gap
        return costs.nan_to_num(0).where(relaxed.free > 0, -1)[0].argmax(1)
