"""An inverted-file index: codes are filed by k-means cell, and a query is compared with a few cells' codes only."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

_MIN_TO_DIVIDE = 500
_FITTED_PER_CELL = 30
_ROUNDS = 4
_FILED_IN = 3  # cells for each code, since a query may fall just across a boundary
_ROWS_AT_ONCE = 2048


class Cells:
    def __init__(self, codes: Tensor, rng: torch.Generator) -> None:
        """`codes` [N, D] have length 1."""
        self._codes = codes
        self._mean = codes.mean(0)
        count = 1 if len(codes) < _MIN_TO_DIVIDE else round(2 * math.sqrt(len(codes)))
        fitted = codes[torch.randperm(len(codes), generator=rng)[: count * _FITTED_PER_CELL]]
        self._centres = fitted[:count]
        for _ in range(_ROUNDS):
            sums = torch.zeros_like(self._centres).index_add(0, self._nearest(fitted, 1)[:, 0], fitted)
            self._centres = F.normalize(sums)
        filed = self._nearest(codes, min(_FILED_IN, count))
        self._members = [places // filed.shape[1] for places in self._by_cell(filed.flatten())]

    def best(self, queries: Tensor, but: Tensor) -> tuple[Tensor, Tensor]:
        """Return each query's highest cosine [N] and the code that has it, which is never the one in `but` [N]."""
        cosines = torch.full((len(queries),), -1.0)
        found = torch.zeros(len(queries), dtype=torch.long)
        for members, rows in zip(self._members, self._by_cell(self._nearest(queries, 1)[:, 0]), strict=True):
            for some in rows.split(_ROWS_AT_ONCE) if len(members) and len(rows) else ():
                table = queries[some] @ self._codes[members].T
                own = torch.searchsorted(members, but[some]).clamp_max(len(members) - 1)
                is_there = (members[own] == but[some]).nonzero()[:, 0]
                table[is_there, own[is_there]] = -1
                columns = torch.from_numpy(table.numpy().argmax(1))  # several times as fast as torch's
                cosines[some], found[some] = table.gather(1, columns[:, None])[:, 0], members[columns]
        return cosines, found

    def _nearest(self, codes: Tensor, count: int) -> Tensor:
        # One tensor for all: a small one for each part would pin the freed tables in the heap.
        found = torch.empty(len(codes), count, dtype=torch.long)
        for some, into in zip(codes.split(_ROWS_AT_ONCE), found.split(_ROWS_AT_ONCE), strict=True):
            table = some @ self._centres.T
            into.copy_(table.topk(count).indices if count > 1 else torch.from_numpy(table.numpy().argmax(1))[:, None])
        return found

    def _by_cell(self, cells: Tensor) -> tuple[Tensor, ...]:
        return torch.split(cells.argsort(stable=True), cells.bincount(minlength=len(self._centres)).tolist())
