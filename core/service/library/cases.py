"""A run's cases as the library hands them out: with class names, as PIL images, and drawn in a notebook."""

from collections.abc import Sequence
from functools import cached_property

import pandas as pd
from PIL import Image

from faultlens.core.base.phrases import plural
from faultlens.core.base.pictures import as_image
from faultlens.core.reports.markup import notebook
from faultlens.core.store.cases import CaseSet

_NO_ANSWER = "NaN"  # of a model that gave one, which is stored as the prediction -1


def with_class_names(table: pd.DataFrame, classes: Sequence[str]) -> pd.DataFrame:
    """Add `label_name` and `prediction_name` after the stored columns, unless a label file brought such a column."""
    names = {-1: _NO_ANSWER, **dict(enumerate(classes))}
    indices = [column for column in ("label", "prediction") if column in table and f"{column}_name" not in table]
    return table.assign(**{f"{column}_name": table[column].map(names).astype("str") for column in indices})


class Cases(CaseSet):
    """Changed images that the model gets wrong, and the originals that they were made from.

    A row is a position in `table`. `images(rows)` and `seeds(rows)` give many at once, as uint8 arrays [N, C, H, W].
    """

    def __repr__(self) -> str:
        return f"<Cases: {plural(len(self), 'case')}>"

    def _repr_html_(self) -> str:
        return notebook.some_cases(self)

    @cached_property
    def table(self) -> pd.DataFrame:
        """One row for each case, as it was found. `label_name` and `prediction_name` name its classes."""
        return with_class_names(self._joined(None), self.about["classes"])

    def image(self, row: int) -> Image.Image:
        """Return the changed image of the case in this row, exactly as the model got it wrong."""
        return as_image(self.images([row])[0])

    def seed(self, row: int) -> Image.Image:
        """Return the original image of the case in this row."""
        return as_image(self.seeds([row])[0])
