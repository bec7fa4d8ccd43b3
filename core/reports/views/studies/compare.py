"""What is said of a run of `compare`."""

from collections.abc import Iterator

from faultlens.core.reports.markup import gating
from faultlens.core.reports.text import changes
from faultlens.core.reports.text.facts import Table
from faultlens.core.reports.text.findings import Finding
from faultlens.core.reports.views.study_view import Drawers, StudyView
from faultlens.core.results.comparison import CHANGES, FLIPPED, Comparison


class CompareView(StudyView[Comparison]):
    uses_given_model = False

    def title(self) -> str:
        # It loads no model, so only its result knows the name of a Python object.
        return f"Comparison of {self.result['second']['model'] if self.run.is_done else self.model_name}"

    def findings(self) -> Iterator[Finding]:
        yield changes.headline(self.result, *changes.side_names(self.result))
        yield from changes.measure_findings(self.result)
        yield from changes.agreement_finding(self.result)

    def tiles(self) -> str:
        return gating.change_tiles(self.result)

    def text_tables(self) -> Iterator[Table]:
        yield from changes.measures_table(self.result, "Each measure", main=True)
        yield from changes.measures_table(self.result, "Each corruption", main=False)
        yield from changes.regressed_table(self.result, self.run.table(CHANGES))
        if FLIPPED in self.run.table_names():
            yield changes.flipped_table(self.result, self.run.table(FLIPPED))

    def drawers(self) -> Drawers:
        from faultlens.core.reports.charts.score_charts import versions

        return {"versions": versions}

    def report_opening(self) -> Iterator[str]:
        if self.run.is_done:
            yield from gating.report_section(self.run, self.result)


VIEW = CompareView
