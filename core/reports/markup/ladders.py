"""One image at every severity of a corruption, with the model's predictions."""

from collections.abc import Sequence

from faultlens.core.base.pictures import Picture
from faultlens.core.base.titles import method_title
from faultlens.core.reports.markup import blocks, cards
from faultlens.core.store.run import Run


def ladder(
    pictures: Sequence[Picture] | Picture,
    predictions: Sequence[int],
    confidences: Sequence[float],
    label: int,
    classes: Sequence[str],
) -> str:
    """Return the untouched image and then its five variants."""
    names = (*classes, "NaN")  # which a prediction of -1 stands for
    figures = []
    for severity, (pixels, said, confidence) in enumerate(zip(pictures, predictions, confidences, strict=True)):
        title = f"Severity {severity}" if severity else "Untouched"
        figures.append(cards.figure(pixels, title, *cards.answer(names[said], confidence, said == label)))
    return blocks.grid(figures, "six")


def stored(run: Run) -> str:
    """Return the ladders that a run has stored."""
    table = run.table("ladders")
    pictures = run.pictures("ladders")
    classes = run.env["model"]["classes"]
    label = int(table["label"].iloc[0])
    about = f"{table['image'].iloc[0]}, a typical image, under the changes that are hardest for the model."
    pieces = [blocks.text(about, "note")]
    for name, rows in table.groupby("corruption", sort=False):
        pieces.append(blocks.text(method_title(str(name)), "chart-title"))
        pieces.append(ladder(pictures[rows.index], list(rows["prediction"]), list(rows["confidence"]), label, classes))
    return "".join(pieces)
