"""Turning and shifting images, and the threat that allows it."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from faultlens.core.engine.pixels import to_levels
from faultlens.core.engine.threat import ParametricThreat

_MILD_DEGREES = 30  # past it, a 6 is on its way to a 9


def turn_and_shift(x: Tensor, degrees: Tensor, right: Tensor, down: Tensor, *, repeat_edges: bool = False) -> Tensor:
    """Return images [N, C, H, W] turned anticlockwise about their centres, and then shifted, in 8-bit levels.

    `degrees`, and `right` and `down` in pixels, are [N]. Sampling is bilinear. What comes into view is black, or with
    `repeat_edges` the nearest pixel of the image.
    """
    height, width = x.shape[2:]
    half_width = (width - 1) / 2
    half_height = (height - 1) / 2
    angle = degrees.deg2rad().view(-1, 1, 1)
    across = torch.arange(width, device=x.device).view(1, 1, -1) - half_width - right.view(-1, 1, 1)
    along = torch.arange(height, device=x.device).view(1, -1, 1) - half_height - down.view(-1, 1, 1)
    source_across = across * angle.cos() - along * angle.sin()
    source_along = across * angle.sin() + along * angle.cos()
    if repeat_edges:
        source_across = source_across.clamp(-half_width, half_width)
        source_along = source_along.clamp(-half_height, half_height)
    grid = torch.stack([source_across * 2 / width, source_along * 2 / height], 3)
    return to_levels(F.grid_sample(x, grid, align_corners=False).clamp(0, 1))


def pixels_text(count: int) -> str:
    return "1 pixel" if count == 1 else f"{count} pixels"


@dataclass(frozen=True)
class TurnsAndShifts(ParametricThreat):
    """A turn, then a shift by whole pixels along each axis. The parameters [N, 3] are degrees, right and down."""

    degrees: float
    pixels: int
    repeat_edges: bool = False
    shifts_far: bool = False  # for the size of the images

    @property
    def words(self) -> str:
        allowed = []
        if self.degrees:
            allowed.append(f"turns of up to {self.degrees:g}°")
        if self.pixels:
            allowed.append(f"shifts of up to {pixels_text(self.pixels)}")
        return " and ".join(allowed) + (" (edges repeated)" if self.repeat_edges else "")

    @property
    def is_loose(self) -> bool:
        return self.degrees > _MILD_DEGREES or self.shifts_far

    def enforce(self, x: Tensor, around: Tensor) -> Tensor:
        turn, shift = x.split([1, 2], 1)
        return torch.cat([turn.clamp(-self.degrees, self.degrees), shift.round().clamp(-self.pixels, self.pixels)], 1)

    def render(self, x: Tensor, around: Tensor) -> Tensor:
        degrees, right, down = x.unbind(1)
        return turn_and_shift(around, degrees, right, down, repeat_edges=self.repeat_edges)

    def details(self, x: Tensor) -> dict[str, list[Any]]:
        rows = [(degrees, int(right), int(down)) for degrees, right, down in x.tolist()]
        return {
            "chain": [move_text(*row) for row in rows],
            "degrees": [degrees for degrees, _, _ in rows],
            "shift_right": [right for _, right, _ in rows],
            "shift_down": [down for _, _, down in rows],
        }


def move_text(degrees: float, right: int, down: int) -> str:
    """Say what was done, such as "turned 10° clockwise, shifted 2 pixels left"."""
    shifts = []
    if right:
        shifts.append(f"{pixels_text(abs(right))} {'right' if right > 0 else 'left'}")
    if down:
        shifts.append(f"{pixels_text(abs(down))} {'down' if down > 0 else 'up'}")
    done = []
    if degrees:
        done.append(f"turned {abs(degrees):.4g}° {'anticlockwise' if degrees > 0 else 'clockwise'}")
    if shifts:
        done.append(f"shifted {' and '.join(shifts)}")
    return ", ".join(done) or "neither turned nor shifted"
