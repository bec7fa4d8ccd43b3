"""A run's figures once its reviewers' verdicts are counted. The figures as found are never replaced."""

from typing import TYPE_CHECKING

from faultlens.core.base import Rate, rate
from faultlens.core.base.phrases import counts, percent, plural

if TYPE_CHECKING:
    from faultlens.core.store.reviews import Tally


def still_broken(broken: Rate, tally: "Tally") -> Rate:
    """An image stays broken while any of its cases counts, or if none of them could be stored and reviewed."""
    return rate(broken["count"] - tally.cleared_seeds, broken["total"])


def dismissed_text(tally: "Tally") -> str:
    """Say why cases no longer count."""
    reasons = {"judged not valid": tally.invalid, "relabelled as the model's prediction": tally.answered_rightly}
    return " and ".join(f"{count:,} {reason}" for reason, count in reasons.items() if count)


def cases_sentence(tally: "Tally") -> str:
    start = f"After review ({tally.judged:,} judged)"
    if tally.failures == tally.stored:
        return f"{start}, none of the {plural(tally.stored, 'case')} is ruled out."
    return f"{start}, {tally.failures:,} of the {plural(tally.stored, 'case')} remain: {dismissed_text(tally)}."


def broken_sentence(broken: Rate, tally: "Tally") -> str:
    left = still_broken(broken, tally)
    return f"That leaves {counts(left)} images broken ({percent(left)}), against {broken['count']:,} as found."
