"""Pairs images with their near copies: a quick search by short codes, and then a close look at the best few."""

import torch
import torch.nn.functional as F
from torch import Tensor

from faultlens.core.engine import Context
from faultlens.core.methods.copies import views
from faultlens.core.methods.copies.alignment import unexplained
from faultlens.core.methods.copies.cells import Cells

_NEIGHBOURS = 8
_LOOK_ALIKE = 5  # the place among them of the one that shows how near a mere look-alike comes
# A copy is so many times as near as that look-alike. A bare distance would flag every image from a fixed camera.
_BY_CODE = 0.55
_WHEN_ALIGNED = 0.13
_MAX_UNEXPLAINED = 0.03
_IMAGES_AT_ONCE = 700


def near_copies(images: Tensor, others: Tensor, side: int, ctx: Context) -> tuple[Tensor, Tensor, Tensor]:
    """Return the pairs [P] of an image and its copy, and their similarity, from 0 to 1.

    Both hold thumbnails of images whose shorter side is `side`. A copy is numbered among `images`, and then `others`.
    """
    coders = views.coders(side)
    codes = torch.empty(len(images) + len(others), coders.shape[2])
    for small, own in ((images, codes[: len(images)]), (others, codes[len(images) :])):
        for start in range(0, len(small), _IMAGES_AT_ONCE):
            part = slice(start, start + _IMAGES_AT_ONCE)
            own[part] = F.normalize(views.coarse(small[part]) @ coders[0])
    cells = Cells(codes, ctx.rng("cells"))
    found = []
    for rows in torch.arange(len(images)).split(_IMAGES_AT_ONCE):
        ctx.check()
        coded = F.normalize((views.coarse(images[rows]) @ coders.transpose(0, 1).flatten(1)).view(-1, codes.shape[1]))
        best = cells.best(coded, but=rows.repeat_interleave(len(coders)))
        cosines, neighbours, chosen = _nearest_distinct(*(one.view(len(rows), -1) for one in best))
        kept = 1 - cosines[:, 0] < _BY_CODE * (1 - cosines[:, -1])
        rows, cosines, neighbours, chosen = rows[kept], cosines[kept], neighbours[kept], chosen[kept]
        left = torch.ones(cosines.shape)
        rows = rows[:, None].expand_as(neighbours)
        if (is_there := cosines > -1).any():
            maps = views.views(side)[chosen[is_there]]
            left[is_there] = unexplained(
                images[rows[is_there]], _among_both(images, others, neighbours[is_there]), maps
            )
        is_copy = left < (_WHEN_ALIGNED * left.sort().values[:, _LOOK_ALIKE, None]).clamp_max(_MAX_UNEXPLAINED)
        found.append((rows[is_copy], neighbours[is_copy], 1 - left[is_copy]))
        ctx.progress(len(found) * _IMAGES_AT_ONCE, len(images))
    first, second, similarity = map(torch.cat, zip(*found, strict=True))
    return first, second, similarity


def _among_both(images: Tensor, others: Tensor, places: Tensor) -> Tensor:
    found = images[places.clamp_max(len(images) - 1)]
    is_other = places >= len(images)
    found[is_other] = others[places[is_other] - len(images)]
    return found


def _nearest_distinct(cosines: Tensor, neighbours: Tensor) -> tuple[Tensor, ...]:
    """From each view's best match [N, V], return the cosine, image and view [N, K] of the best distinct ones."""
    found = []
    for _ in range(_NEIGHBOURS):
        highest, view = cosines.max(1, keepdim=True)
        neighbour = neighbours.gather(1, view)
        cosines = cosines.masked_fill(neighbours == neighbour, -1)
        found.append((highest, neighbour, view))
    return tuple(torch.cat(column, 1) for column in zip(*found, strict=True))
