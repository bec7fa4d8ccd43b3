"""What a report shows of a run's stored failures."""

from collections.abc import Iterator

from faultlens.core.reports.markup import blocks, cards, tables
from faultlens.core.reports.text.sentences import plural
from faultlens.core.store.reviews import Reviews
from faultlens.core.store.run import Run

_EXAMPLES = 6


def section(run: Run, heading: str, note: str = "", *, commonest: bool = True) -> Iterator[str]:
    reviews = Reviews(run)
    stored = run.cases()
    cases = reviews.usable(stored)
    if not len(cases):
        yield blocks.text(f"All {len(stored):,} stored cases were judged not valid.", "note")
        return
    yield blocks.heading(heading)
    if note:
        yield blocks.text(note, "note")
    yield cards.case_cards(cases, cards.varied_rows(cases, _EXAMPLES))
    yield blocks.glossary(("ssim", "linf", "l2", "l0"))
    if rejected := len(stored) - len(cases):
        left_out = "judged not valid in review: left out here, but counted in the figures above."
        yield blocks.text(f"{plural(rejected, 'case')} {left_out}", "note")
    yield tables.validity(reviews.annotated(stored))
    if commonest:
        yield blocks.heading("The commonest faults")
        yield tables.confusions(cases)
