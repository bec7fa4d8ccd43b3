"""Cases as single pictures in a row, where their originals would only take room."""

from collections.abc import Sequence

import pandas as pd

from faultlens.core.reports.markup import blocks, cards
from faultlens.core.store.cases import CaseSet, Pixels
from faultlens.core.store.reviews import VERDICTS, Verdict


def case_strip(cases: CaseSet, rows: Sequence[int]) -> str:
    """Return each case between its label and the model's prediction. `cases` has its verdicts, which are shown too."""
    names = cases.about["classes"]
    figures = []
    for pixels, case in zip(cases.images(rows), cases.table.iloc[list(rows)].to_dict("records"), strict=True):
        is_right = case["label"] == case["prediction"]  # as it is once relabelled
        caption, tone = cards.answer(names[case["prediction"]], case["confidence"], is_right)
        if case["review"]:
            caption += f" · {VERDICTS[case['review']].lower()}"
        if case["review"] == Verdict.INVALID:
            tone = "plain"
        figures.append(cards.figure(pixels, names[case["label"]], caption, tone))
    return blocks.grid(figures, "eight")


def image_strip(pictures: Pixels, images: pd.DataFrame, classes: Sequence[str]) -> str:
    """Return clean images between label and prediction. `images` has their rows of a run's table of that name."""
    names = (*classes, "NaN")
    figures = [
        cards.figure(
            pixels, names[row["label"]], *cards.answer(names[row["prediction"]], row["confidence"], row["clean"])
        )
        for pixels, row in zip(pictures, images.to_dict("records"), strict=True)
    ]
    return blocks.grid(figures, "eight")


def suite_strip(pictures: Pixels, replay: pd.DataFrame) -> str:
    """`pictures` are those of the first cases that the table `replay` has as not fixed."""
    failing = replay[~replay["fixed"]].head(len(pictures)).to_dict("records")
    figures = [
        cards.figure(pixels, case["label_name"], f"✗ {case['prediction_name']}", "wrong")
        for pixels, case in zip(pictures, failing, strict=True)
    ]
    return blocks.grid(figures, "eight")
