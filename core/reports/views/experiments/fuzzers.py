"""What is said of a run of `study fuzzers`."""

from faultlens.core.reports.views.experiment_view import ExperimentView
from faultlens.core.reports.views.study_view import Drawers
from faultlens.core.results.experiments import (
    DEEPHUNTER_AND_PGD,
    ERRORS_AT_EQUAL_DISTORTION,
    ERRORS_PER_SEED,
    FINDINGS_BY_TIME,
    RETRAINED_ON_FINDINGS,
)


class FuzzersView(ExperimentView):
    order = 30
    claim = (
        "RobOT: FOL-Fuzz finds fewer cases than ADAPT in equal time, but they help more. CovTesting: PGD fools a "
        "model far more often than DeepHunter, with far smaller changes. CAGFuzz: it finds more errors than FGSM, "
        "DeepHunter or DeepXplore."
    )
    figures = (FINDINGS_BY_TIME, RETRAINED_ON_FINDINGS, DEEPHUNTER_AND_PGD, ERRORS_PER_SEED, ERRORS_AT_EQUAL_DISTORTION)

    def drawers(self) -> Drawers:
        from faultlens.core.reports.charts import result_charts

        return {"attacks": result_charts.attacks, **super().drawers()}


VIEW = FuzzersView
