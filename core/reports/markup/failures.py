"""What a report shows of a run's stored failures."""

from collections.abc import Iterator

from faultlens.core.reports.markup import blocks, cards, tables
from faultlens.core.reports.text.after_review import dismissed_text
from faultlens.core.store.reviews import Reviews
from faultlens.core.store.run import Run

_EXAMPLES = 6


def section(run: Run, heading: str, note: str = "", *, commonest: bool = True) -> Iterator[str]:
    reviews = Reviews(run)
    stored = run.cases()
    cases = reviews.failures(stored)
    if not len(cases):
        yield blocks.text(f"No stored case is a failure after review: {dismissed_text(reviews.tally())}.", "note")
        return
    yield blocks.heading(heading)
    if note:
        yield blocks.text(note, "note")
    yield cards.case_cards(cases, cards.varied_rows(cases, _EXAMPLES))
    yield blocks.glossary(("ssim", "linf", "l2", "l0"))
    if len(cases) < len(stored):
        yield blocks.text(f"Left out here: {dismissed_text(reviews.tally())}.", "note")
    yield tables.validity(reviews.annotated(stored))
    if commonest:
        yield blocks.heading("The commonest faults")
        yield tables.confusions(cases)
