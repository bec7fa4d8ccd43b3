"""The parts of a chart that lead somewhere. A drawn point carries its mark's `key` first in its `customdata`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import plotly.graph_objects as go

UNSEEN = "rgba(0,0,0,0)"


class Mark(Protocol):
    @property
    def key(self) -> str:
        """What names the mark in a URL."""


MarkT = TypeVar("MarkT", bound=Mark)


@dataclass(frozen=True)
class ConfusionCell:
    label: int
    prediction: int
    count: int

    @property
    def key(self) -> str:
        return f"cell_{self.label}_{self.prediction}"


@dataclass(frozen=True)
class WeakClass:
    label: int
    name: str

    @property
    def key(self) -> str:
        return f"class_{self.label}"


@dataclass(frozen=True)
class SliceBar:
    number: int  # its row in the table `slices`

    @property
    def key(self) -> str:
        return f"slice_{self.number}"


@dataclass(frozen=True)
class FolBar:
    number: int
    low: float
    high: float
    count: int  # in all groups together

    @property
    def key(self) -> str:
        return f"bar_{self.number}_{self.high:.4g}"  # with an edge, since other cases give other bins


@dataclass(frozen=True)
class GrowthPoint:
    source: str
    criterion: str
    images: int
    value: float

    @property
    def key(self) -> str:
        return f"point_{self.criterion}_{self.source}_{self.images}"


@dataclass(frozen=True)
class CorrelationCell:
    row: str
    column: str
    scope: str

    @property
    def key(self) -> str:
        return f"pair_{self.row}_{self.column}_{self.scope}".removesuffix("_")


@dataclass(frozen=True)
class CorruptionCell:
    corruption: str
    severity: int
    right: int
    total: int

    @property
    def key(self) -> str:
        return f"change_{self.corruption}_{self.severity}"


def by_key(marks: Iterable[MarkT]) -> Mapping[str, MarkT]:
    return {mark.key: mark for mark in marks}


def add_columns(figure: go.Figure, marks: Sequence[Mark], words: Sequence[str], **shape: Any) -> None:
    """Lay an unseen column of full height over each mark, so that the lowest bar is as easy to hit as the tallest."""
    figure.update_traces(hoverinfo="skip")
    figure.add_bar(
        y=[1] * len(marks),
        yaxis="y2",
        customdata=[[mark.key] for mark in marks],
        hovertext=words,
        hoverinfo="text",
        marker={"color": UNSEEN, "line_width": 0},
        showlegend=False,
        **shape,
    )
    figure.update_layout(yaxis2={"overlaying": "y", "range": [0, 1], "visible": False})
