"""One thing that a run found, and the findings that several studies share."""

from collections.abc import Iterator
from dataclasses import dataclass

from faultlens.core.base.rates import Rate, share
from faultlens.core.base.results import Gate
from faultlens.core.reports.text.sentences import counts, percent


@dataclass(frozen=True)
class Finding:
    text: str
    measure: str | None = None  # set if it is about just one, such as `replayed`
    is_detail: bool = False  # a page may fold it away


NOTHING_TESTED = Finding("No image was tested to the end, so this run shows nothing about robustness.")


def clean_finding(clean: Rate) -> Finding:
    return Finding(f"The model gets {counts(clean)} images right ({percent(clean)}).")


def gate_findings(gate: Gate | None, reached: Rate, untested: int = 0) -> Iterator[Finding]:
    if gate is None:
        return
    if gate["passed"]:
        stands = "meets"
    elif (share(reached) or 0) < gate["target"] and not untested:
        stands = "is below"
    else:
        stands = "is not shown to meet"
    measure = gate["measure"].capitalize()
    yield Finding(f"{measure} accuracy ({percent(reached)}) {stands} the target of {100 * gate['target']:g}%.")
    for doubt in gate.get("doubts", ()):
        yield Finding(f"The gate fails: {doubt[0].lower()}{doubt[1:]}")
