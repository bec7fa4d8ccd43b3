"""What is said of a run of `select`."""

from collections.abc import Iterable, Iterator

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
        if self.run.is_for_labelling:
            yield from self._of_new_images()
            return
        yield Finding(f"{method_title(result['method'])} picked {result['selected']:,} of {result['pool']:,} cases.")
        if self.tally:
            yield Finding(cases_sentence(self.tally))

    def _of_new_images(self) -> Iterator[Finding]:
        from faultlens.core.store import labelling  # only here, since it loads pandas

        result = self.result
        picked = f"{method_title(result['method'])} picked {result['selected']:,} of {result['pool']:,} new images"
        yield Finding(f"{picked}. Label them on the dashboard's Review page.")
        if len(judged := labelling.labels_in(self.run).query("review != ''")):
            wrong = int((judged["label"] != judged["prediction"]).sum())
            yield Finding(f"Of the {len(judged):,} with a verdict, {wrong:,} are not shown to be right.")
        yield Finding("They are ranked picks, so they never count towards the accuracy.")

    def report_failures(self) -> Iterable[str]:
        return () if self.run.is_for_labelling else super().report_failures()

    def drawers(self) -> Drawers:
        from faultlens.core.reports.charts import score_charts

        return {"pool": score_charts.picks}


VIEW = SelectView
