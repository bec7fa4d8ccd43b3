"""What is said of a run of `study fuzzers`."""

from faultlens.core.reports.text.figures import Figure
from faultlens.core.reports.views.experiment_view import ExperimentView
from faultlens.core.reports.views.study_view import Drawers

FINDINGS_BY_TIME = Figure(key="R3 cases", title="Findings at equal time", y="Count", x="Seconds")
RETRAINED_ON_FINDINGS = Figure(key="R3", title="After retraining on those findings", x="Seconds")
DEEPHUNTER_AND_PGD = Figure(key="C2", title="DeepHunter against PGD", y="Value")
ERRORS_PER_SEED = Figure(key="G2", title="Errors from one case per seed", y="Value")
ERRORS_AT_EQUAL_DISTORTION = Figure(
    key="G2 equal",
    title="Errors at equal distortion",
    y="Share of cases",
    x="L2 length that each change is scaled to",
    short_x="L2",
    control="Noise",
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
