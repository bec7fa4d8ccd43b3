"""What the audit stores of images that are copies of one another."""

from collections import Counter
from collections.abc import Sequence
from enum import StrEnum

TABLE = "duplicates"
COLUMNS = {
    **dict.fromkeys(("image", "other", "other_split"), "str"),
    "similarity": "float64",
    "kind": "str",
    **dict.fromkeys(("label", "other_label"), "int64"),
}
SHOWN = "copies_shown"  # the rows of that table that have pictures, under the `subset` that also names those
CLEAN_SPLIT = "split_without_copies"
LEAKS, CONFLICTS, REPEATS = "copies_leaked", "copies_conflicting", "copies_repeated"
SUBSET_TITLES = {
    LEAKS: "Test images and their copies among the training images",
    CONFLICTS: "Copies whose labels disagree",
    REPEATS: "Copies within the audited images",
}
BY_CHANCE = 0.015  # of the images, the most that the search takes for near copies where there are none
_OF_ONE_CLASS_BY_CHANCE = 0.05
_FEW = 2


class Likeness(StrEnum):
    EXACT = "exact"
    NEAR = "near"
    GROUP = "group"  # another image of the same item


def are_beyond_chance(flagged: Sequence[int], labels: Sequence[int]) -> bool:
    """Say whether more images have near copies than look-alikes explain, in all or in one class. Both give labels."""
    sizes = Counter(labels)
    in_one_class = (count > max(_FEW, _OF_ONE_CLASS_BY_CHANCE * sizes[one]) for one, count in Counter(flagged).items())
    return len(flagged) > BY_CHANCE * len(labels) or any(in_one_class)
