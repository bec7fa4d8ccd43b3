"""Does a class's prediction follow a cue into other images? If so, is that cue a shortcut, or the real evidence?"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from faultlens.core.engine import Batch, Classifier, Context
from faultlens.core.engine.decision import predicted
from faultlens.core.engine.inspection import cost
from faultlens.core.engine.samples import is_small
from faultlens.core.methods.cues import transplants, windows
from faultlens.core.results.shortcuts import Cue, Sign

MIN_PAIRS = 8
_WORTH_A_LOOK = 0.25  # carried, on the first few pairs
_CARRIES = 0.4  # beyond the control. Honest models stayed under 0.3
_CARRIES_APART = 0.3  # likewise, for a wide cue without the narrower ones
_AT_ONE_PLACE = 0.6  # of the windows
_SAME_PIXELS = 0.4  # of the error with which a block recurs by chance
_MOSTLY = 0.7
_MIN_SIDE = 10
_COARSE_SHARE = 0.25  # of an image's variance that a 3×3 blur leaves; of white noise it leaves a ninth
_STANDS_OUT = 7  # times the median, which white noise stays under


@dataclass(frozen=True)
class Carrier:
    """A cue that carries a class. Each tensor has a row for each pair of a donor and a recipient."""

    label: int
    cue: Cue
    sign: Sign
    donors: Tensor
    recipients: Batch
    windows: Tensor  # their masks
    images: Tensor  # the recipients with the cue
    logits: Tensor
    control: Tensor  # whether the same cue from an image of another class carries too

    @property
    def carried(self) -> Tensor:
        return predicted(self.logits) == self.label

    @property
    def alone(self) -> Tensor:
        return transplants.alone(self.cue, self.donors, self.windows)


class CueTest:
    def __init__(self, model: Classifier, ctx: Context, *, has_gradients: bool) -> None:
        self._model = model
        self._ctx = ctx
        self._has_gradients = has_gradients

    def is_worth_a_look(self, label: int, donors: Tensor, recipients: Tensor) -> bool:
        """Try a few pairs. Most classes have no cue, and end here."""
        if not _show_something(donors) and not _show_something(recipients):
            return False
        masks = windows.masks(self.windows_of(donors, label, recipients), donors)
        cues = list(Cue)
        at_once = cost.copies_for_free(self._model, recipients, self._ctx)
        for first in range(0, len(cues), at_once):
            tried = [transplants.moved(cue, donors, recipients, masks) for cue in cues[first : first + at_once]]
            said = self._says(label, torch.cat(tried)).chunk(len(tried))
            if any(_share(one) >= _WORTH_A_LOOK for one in said):
                return True
        return False

    def carrier(self, label: int, donors: Tensor, recipients: Batch) -> Carrier | None:
        """Return the cue that carries the class. One fault shows in several, so a wide one must carry by itself."""
        x = recipients.x
        corners = self.windows_of(donors, label, x)
        masks = windows.masks(corners, x)
        found: dict[Cue, tuple[float, Carrier]] = {}
        both = None
        for cue in Cue:
            images = transplants.moved(cue, donors, x, masks)
            logits = self._in_batches(self._model.logits, images)
            carried = predicted(logits) == label
            if _share(carried) < _CARRIES:
                continue
            control = self._says(label, transplants.moved(cue, x.roll(1, 0), x, masks))
            strength = _share(carried) - _share(control)
            if strength < _CARRIES:
                continue
            if cue is Cue.REGION:
                sign = _sign_of_region(donors[carried], corners[carried], x)
            else:
                # To cover the recipient's own evidence is no sign that the donor's cue counts.
                if both is None:
                    margin = windows.window_side(x) // 3
                    own = self.windows_of(x, recipients.y, donors)
                    both = windows.masks(corners, x, margin=margin) | windows.masks(own, x, margin=margin)
                apart = self._says(label, transplants.moved_apart_from(cue, donors, x, both))
                if _share(apart) - _share(control) < _CARRIES_APART:
                    continue
                sign = "everywhere"
            found[cue] = strength, Carrier(label, cue, sign, donors, recipients, masks, images, logits, control)
        # A region that carries beside a wide cue is a piece of it, unless it carries more.
        return max(reversed(found.values()), key=lambda one: (bool(one[1].sign), one[0]))[1] if found else None

    def windows_of(self, x: Tensor, label: Tensor | int, hosts: Tensor) -> Tensor:
        labels = torch.as_tensor(label, device=x.device).expand(len(x))
        hosts = hosts.roll(-1, 0)  # so that the window is then tried on another recipient
        if not self._has_gradients:
            return self._in_batches(partial(windows.by_queries, self._model), x, labels, hosts)
        corners = self._in_batches(partial(windows.by_gradient, self._model, ctx=self._ctx), x, labels)
        if isinstance(label, int) and not is_small(x.shape[1:]) and len(hosts) == len(x):
            return self._with_the_usual_place(corners, x, label, hosts)
        return corners

    def _with_the_usual_place(self, corners: Tensor, x: Tensor, label: int, hosts: Tensor) -> Tensor:
        """In a photograph the gradient often strays from a watermark. So try also where most of the windows lie."""
        gathered, share = windows.usual_place(corners, windows.window_side(x))
        if share < _WORTH_A_LOOK:
            return corners
        usual = gathered.median(0).values.expand_as(corners)
        own_carries, usual_carries = (
            self._says(label, transplants.moved(Cue.REGION, x, hosts, windows.masks(one, x)))
            for one in (corners, usual)
        )
        return torch.where((usual_carries & ~own_carries)[:, None], usual, corners)

    def _says(self, label: int, x: Tensor) -> Tensor:
        return self._in_batches(self._model.predict, x) == label

    def _in_batches(self, work: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
        self._ctx.check()
        return torch.cat(
            [work(*some) for some in zip(*(one.split(self._ctx.batch_size) for one in tensors), strict=True)]
        )


def without_mirror_images(carriers: Sequence[Carrier], guarded: Sequence[int]) -> list[Carrier]:
    """Where one class has a cue, its lack carries the others. Keep the cue: the stronger, narrower or more marked."""

    def rank(one: Carrier) -> tuple[bool, bool, int, bool, float]:
        has_own_colour = one.cue is Cue.COLOUR and one.label in guarded
        return (
            not one.sign,
            _share(one.carried) < _MOSTLY,
            list(Cue).index(one.cue),
            not has_own_colour,
            -_markedness(one),
        )

    kept: list[Carrier] = []
    for one in sorted(carriers, key=rank):
        with_cues = one.recipients.y.new_tensor([other.label for other in kept if other.sign])
        if _share(torch.isin(one.recipients.y[one.carried], with_cues)) < _MOSTLY:
            kept.append(one)
    return kept


def _show_something(x: Tensor) -> bool:
    """Say whether most hold more than a colour and white noise. If not, a cue is all the evidence that there is."""
    if min(x.shape[2:]) < _MIN_SIDE:
        return False
    centred = x - x.mean((2, 3), keepdim=True)
    coarse = F.avg_pool2d(centred, 3, stride=1).flatten(1)
    has_shapes = coarse.var(1) > _COARSE_SHARE * centred.flatten(1).var(1) + 1e-6
    has_a_mark = coarse.abs().amax(1) > _STANDS_OUT * coarse.abs().median(1).values + 1 / 255
    return _share(has_shapes | has_a_mark) > 0.5


def _markedness(carrier: Carrier) -> float:
    x = carrier.donors
    if carrier.cue is Cue.TEXTURE:
        return float(transplants.fine_detail(x).abs().mean())
    if carrier.cue is Cue.COLOUR:
        colours = x.mean((2, 3))
        return float((colours - colours.mean(1, keepdim=True)).abs().mean() if x.shape[1] > 1 else colours.mean())
    mask = carrier.windows if carrier.cue is Cue.REGION else transplants.border(x)
    return float((x - x.mean((2, 3), keepdim=True)).abs()[mask.expand_as(x)].mean())


def _sign_of_region(donors: Tensor, corners: Tensor, others: Tensor) -> Sign:
    """A scratch lies now here and now there, and no two are alike. A stamp is in one place, or always the same."""
    side = windows.window_side(donors)
    if windows.usual_place(corners, side)[1] >= _AT_ONE_PLACE:
        return "one place"
    if len(donors) < MIN_PAIRS:
        return ""
    in_donors, in_others, by_chance = windows.recurrence(donors, corners, others)
    return "same pixels" if in_donors < _SAME_PIXELS * min(by_chance, in_others) else ""


def _share(outcomes: Tensor) -> float:
    return float(outcomes.float().mean())
