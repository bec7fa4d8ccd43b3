"""A class is named by its name, however it is spelt, or by its number."""

import pytest

from faultlens.core.base.class_lookup import class_index
from faultlens.core.base.errors import UserError

CLASSES = ("crane", "sea_lion", "Crane", "maillot", "maillot", "1")


@pytest.mark.parametrize(("typed", "index"), [("Crane", 2), ("crane", 0), ("Sea lion", 1), ("4", 4), ("1", 5)])
def test_the_strictest_spelling_that_fits_one_class_decides(typed, index):
    assert class_index(typed, CLASSES, "class") == index


@pytest.mark.parametrize(("typed", "numbers"), [("maillot", "3, 4"), ("CRANE", "0, 2")])
def test_a_name_that_several_classes_have_is_refused_with_their_numbers(typed, numbers):
    with pytest.raises(UserError, match=f"The classes {numbers} all have the name"):
        class_index(typed, CLASSES, "class")
