"""The result of a comparison, as it is stored."""

from typing import NotRequired, TypedDict

from faultlens.core.base import Rate

CHANGES = "changes"  # the table of the images that were fixed or regressed
FLIPPED = "flipped"  # the table of the images whose prediction differs, laid out likewise
NO_PICTURE = -1  # in its column `picture`
NO_ANSWER = -1  # in its predictions, if the run kept none or the model gave NaN


class Change(TypedDict):
    """One measure. Over corruptions, the first three count variants, and the test is still over images."""

    fixed: int
    regressed: int
    total: int
    p_value: float
    beyond_chance: bool  # after Holm's correction among the main measures, or among the single corruptions
    before: Rate
    after: Rate
    images: int  # that both runs tested
    at_the_cost_of: NotRequired[list[str]]  # the guarded classes whose recall fell while this overall share rose


class Agreement(TypedDict):
    same: Rate  # of the images that get the same prediction
    largest_gap: float | None  # between the two models' probabilities; None if a run did not store them


class Side(TypedDict):
    run: str
    model: str


class Comparison(TypedDict):
    first: Side
    second: Side
    classes: list[str]
    measures: dict[str, Change]
    not_compared: dict[str, str]  # with the reason
    agreement: NotRequired[Agreement]  # if both runs stored their predictions
    shortcut: NotRequired[dict[str, float]]  # `before` and `after`, if both runs are audits and either found one
    no_pictures: NotRequired[str]  # why the regressed images could not be read


def pictures_name(measure: str) -> str:
    return f"regressed_{measure}"
