"""What is said of a run of `select`."""

from collections.abc import Iterator

from faultlens.core.base.titles import method_title
from faultlens.core.reports.text.after_review import cases_sentence
from faultlens.core.reports.text.findings import Finding
from faultlens.core.reports.views.study_view import Drawers, StudyView
from faultlens.core.results.studies import SelectResult


class SelectView(StudyView[SelectResult]):
    has_own_failures = True

    def title(self) -> str:
        return f"{method_title(self.run.request.options['method'])} picks for {self.model_name}"

    def findings(self) -> Iterator[Finding]:
        result = self.result
        yield Finding(f"{method_title(result['method'])} picked {result['selected']:,} of {result['pool']:,} cases.")
        if self.tally:
            yield Finding(cases_sentence(self.tally))

    def drawers(self) -> Drawers:
        from faultlens.core.reports.charts import score_charts

        return {"pool": score_charts.picks}


VIEW = SelectView
