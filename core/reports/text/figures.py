"""What an experiment's figures and heatmaps show. Each experiment's view declares its own."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Figure:
    key: str  # in the column `figure` of the stored table `results`, so it never changes
    title: str
    y: str = "Accuracy"
    x: str | None = None  # bars if there is none
    x_is_share: bool = False
    short_x: str | None = None  # in a sentence, where `x` is too long
    control: str | None = None  # the group that the others are compared with; otherwise the best
    is_worded: bool = True  # among the findings, as well as drawn


@dataclass(frozen=True, kw_only=True)
class Heatmap:
    title: str
    table: str
    rows: tuple[str, ...]  # groups of columns, as in `coverage:nc`
    columns: tuple[str, ...]
    of_gains: bool = False
    is_answer: bool = False  # to the experiment's own question
    is_worded: bool = True  # among the findings, as well as drawn
