"""One thing that a run found, and the findings that several studies share."""

from dataclasses import dataclass

from faultlens.core.base import Rate
from faultlens.core.base.phrases import counts, percent


@dataclass(frozen=True)
class Finding:
    text: str
    measure: str | None = None  # set if it is about just one, such as `replayed`
    is_detail: bool = False  # a page may fold it away


NOTHING_TESTED = Finding("No image was tested to the end, so this run shows nothing about robustness.")


def clean_finding(clean: Rate) -> Finding:
    return Finding(f"The model classifies {counts(clean)} images correctly ({percent(clean)}).")
