"""The worst of a grid of turns and shifts."""

import math
from itertools import product

import torch
from torch import Tensor

from faultlens.core.base import UserError, option
from faultlens.core.engine import Classifier, Context, LpBall, Threat, register
from faultlens.core.engine.turns import TurnsAndShifts
from faultlens.core.methods.attacks.parametric import BestTries, ParametricAttack

_USUAL_SHIFT = 2 / 32  # of the shorter side
_FAR_SHIFT = 1 / 5  # likewise; past it, much of an object may leave the image
_FORWARD_ONLY = 0.4  # of a forward and backward pass


@register
class Spatial(ParametricAttack):
    """Tries a grid of small turns and shifts on each image, as a camera that is held differently would make them."""

    name = "spatial"
    title = "Spatial"
    paper = "Engstrom et al., Exploring the Landscape of Spatial Robustness"
    needs_gradients = False
    caveat = "Only a grid of turns and shifts was tried. A finer one (more angles and offsets) may break more."
    degrees: float = option(10.0, low=0, high=180, title="Turn (degrees)", help="The largest turn, either way.")
    shift: int | None = option(
        None, low=0, title="Shift (pixels)", help="The largest shift along each axis. Auto: 2 for every 32 pixels."
    )
    angles: int = option(5, low=2, high=361, help="How many turns to try, evenly spread.")
    offsets: int = option(3, low=2, high=33, help="How many shifts to try along each axis, evenly spread.")
    fill: str = option("black", choices=("black", "edge"), help="What comes into view: black, or the nearest pixel.")

    def threat_for(self, shape: tuple[int, ...], budget: LpBall) -> TurnsAndShifts:
        side = min(shape[1:])
        pixels = max(1, round(_USUAL_SHIFT * side)) if self.shift is None else self.shift
        if pixels >= side:
            raise UserError(
                f"A shift of {pixels} pixels would leave nothing of an image of {shape[1]}×{shape[2]} pixels. "
                f"Give a shift below {side}."
            )
        if not pixels and not self.degrees:
            raise UserError("With no turn and no shift there is nothing to try. Give degrees or shift above 0.")
        return TurnsAndShifts(self.degrees, pixels, self.fill == "edge", shifts_far=pixels > _FAR_SHIFT * side)

    def passes(self, shape: tuple[int, ...]) -> float:
        turns = self.angles if self.degrees else 1
        shifts = 1 if self.shift == 0 else self.offsets**2
        return _FORWARD_ONLY * turns * shifts

    def grid(self, threat: TurnsAndShifts) -> list[tuple[float, float, float]]:
        """Return every turn and shift to try: those of coarser grids first, and among them the boldest."""
        turns = _spread(threat.degrees, self.angles, whole=False)
        shifts = _spread(threat.pixels, self.offsets, whole=True)

        def order(move: tuple[float, float, float]) -> tuple[int, float, float]:
            degrees, right, down = move
            return max(turns[degrees], shifts[right], shifts[down]), -abs(degrees), -math.hypot(right, down)

        return sorted((move for move in product(turns, shifts, shifts) if any(move)), key=order)

    def search(self, model: Classifier, x: Tensor, y: Tensor, threat: Threat, ctx: Context) -> Tensor:
        assert isinstance(threat, TurnsAndShifts)
        grid = torch.tensor(self.grid(threat), device=x.device)
        best = BestTries(y, self.goal(model, y, ctx), grid.shape[1])
        for move in grid:
            ctx.check()
            moves = move.expand(len(best.rows), -1)
            best.offer(moves, model.logits(threat.render(moves, x[best.rows])))
            if best.all_met:
                break
        return best.parameters


def _spread(most: float, count: int, *, whole: bool) -> dict[float, int]:
    """Return values from -`most` to `most`, each with the intervals of the coarsest even grid that has it."""
    intervals = count - 1
    values: dict[float, int] = {}
    for step in range(count):
        value = most * (2 * step - intervals) / intervals
        value = float(round(value)) if whole else value + 0.0  # and not -0.0
        fineness = intervals // math.gcd(step, intervals)
        values[value] = min(fineness, values.get(value, fineness))
    return values
