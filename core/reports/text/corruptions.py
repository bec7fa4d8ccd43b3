"""Corruptions and their results as words."""

from collections.abc import Iterator, Mapping, Sequence

from faultlens.core.base import Rate, rate, share
from faultlens.core.base.phrases import percent
from faultlens.core.base.titles import method_title
from faultlens.core.reports.text.facts import columns
from faultlens.core.reports.text.findings import Finding

ByCorruption = Mapping[str, Sequence[Rate]]  # a rate for each of the five severities
_WORST_NAMED = 3


def pooled(rates: Sequence[Rate]) -> Rate:
    """Return the rate over the severities, with no interval: they are the same images."""
    count = sum(one["count"] for one in rates)
    return rate(count, sum(one["total"] for one in rates)) | {"low": None, "high": None}


def worst_first(by_corruption: ByCorruption) -> list[str]:
    return sorted(by_corruption, key=lambda name: share(pooled(by_corruption[name])) or 0)


def worst_finding(by_corruption: ByCorruption, clean: Rate) -> Iterator[Finding]:
    """Name the corruptions that cost most, if there is a choice and any costs something."""
    means = {name: pooled(by_corruption[name]) for name in worst_first(by_corruption)}
    harmful = [name for name, mean in means.items() if (share(mean) or 0) < (share(clean) or 0)]
    if len(means) > 1 and harmful:
        named = harmful[: min(_WORST_NAMED, len(means) - 1)]
        listed = ", ".join(f"{method_title(name)} ({percent(means[name])})" for name in named)
        yield Finding(f"Hardest for it, over all severities tried: {listed}.")


def severity_lines(by_corruption: ByCorruption, severities: Sequence[int]) -> list[str]:
    rows = [["Severity", *map(str, severities), "All"]]
    for name in worst_first(by_corruption):
        rates = by_corruption[name]
        rows.append([name, *(percent(rates[severity - 1]) for severity in severities), percent(pooled(rates))])
    return columns(rows)
