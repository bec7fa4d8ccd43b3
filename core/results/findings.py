"""What a check of the audit says is wrong."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypedDict, get_args

from faultlens.core.base import UserError

Severity = Literal["high", "medium", "low"]
SEVERITIES_OF_FINDINGS = get_args(Severity)
Fault = Literal["shortcuts", "slices", "corruptions", "labels"]  # what `harden --method repair` can train against
FAULTS: tuple[str, ...] = get_args(Fault)


@dataclass(frozen=True)
class Finding:
    """Something that is wrong with a model.

    Args:
        sentence: What is wrong, with the figure that shows it.
        advice: What to do about it.
        images: The ids of the images that show it, the clearest first.
        severity: "high", "medium" or "low". The most severe findings come first.
    """

    sentence: str
    advice: str = ""
    images: Iterable[str] = ()
    severity: Severity = "medium"
    subset: str = ""  # in place of `images`, the key of some stored cases, as `audit_subsets` takes it
    hardening: dict[str, str] | None = None  # the options of `harden` that train against it

    def __post_init__(self) -> None:
        if self.severity not in SEVERITIES_OF_FINDINGS:
            raise UserError(f"A finding's severity is high, medium or low, not {self.severity!r}.")

    def record(self, check: str) -> "FindingRecord":
        return FindingRecord(
            check=check,
            severity=self.severity,
            sentence=str(self.sentence),
            advice=str(self.advice),
            subset=self.subset,
            hardening=self.hardening,
        )


class FindingRecord(TypedDict):
    check: str
    severity: str
    sentence: str
    advice: str
    subset: str  # the key of its images; empty if it has none
    hardening: dict[str, str] | None


def repair_of(fault: Fault) -> dict[str, str]:
    return {"method": "repair", "against": fault}
