"""What is said of a run of `audit`."""

from collections.abc import Iterator

from faultlens.core.reports.markup import blocks
from faultlens.core.reports.text.facts import Fact, rate_facts
from faultlens.core.reports.text.findings import Finding, clean_finding
from faultlens.core.reports.text.sentences import counts
from faultlens.core.reports.views.audit_records import AuditResult
from faultlens.core.reports.views.study_view import StudyView


class AuditView(StudyView[AuditResult]):
    has_own_failures = True

    @staticmethod
    def cases_stored(result: AuditResult) -> int:
        return result["cases"]

    def findings(self) -> Iterator[Finding]:
        if self.labelled:
            yield clean_finding(self.result["scores"]["clean"])
        for weak in self.result["weak_slices"]:
            yield Finding(f"It is weak on {weak['name']}, with {counts(weak['clean'])} right.")

    def tiles(self) -> str:
        scores = self.result["scores"]
        return blocks.rate_tiles({name: scores[name] for name in ("clean", "corrupted", "robust") if name in scores})

    def facts(self) -> Iterator[Fact]:
        yield from rate_facts(self.result["scores"])
        for measure, reason in self.result["not_measured"].items():
            yield measure, f"not measured. {reason}"


VIEW = AuditView
