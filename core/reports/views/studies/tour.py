"""What is said of a run of `study tour`."""

from collections.abc import Iterator

from faultlens.core.reports.markup import blocks
from faultlens.core.reports.text.facts import Fact, before_and_after_lines, rate_facts
from faultlens.core.reports.text.findings import Finding
from faultlens.core.reports.views.lookup import findings_of
from faultlens.core.reports.views.study_view import StudyView
from faultlens.core.results.studies import TourResult
from faultlens.core.store.run import Run

_BY_IMPORTANCE = ("hardened", "attack", "picks", "comparison", "coverage")


class TourView(StudyView[TourResult]):
    def findings(self) -> Iterator[Finding]:
        parts = self.run.parts()
        for key in _BY_IMPORTANCE:
            yield from findings_of(parts[key])[:1]

    def tiles(self) -> str:
        return blocks.before_and_after(self.result["before"], self.result["after"])

    def facts(self) -> Iterator[Fact]:
        return rate_facts({"Clean accuracy": self.result["clean"], "Broken": self.result["broken"]})

    def text_blocks(self) -> Iterator[list[str]]:
        yield before_and_after_lines(self.result["before"], self.result["after"])

    def report_parts(self) -> list[Run]:
        return list(self.run.parts().values())


VIEW = TourView
