"""What is said of a run of `study cross-robustness`."""

from faultlens.core.reports.text.figures import Figure
from faultlens.core.reports.views.experiment_view import ExperimentView

TESTED_ON_FUZZERS = Figure(key="R2b", title="Retrained on attack cases, tested on fuzzers' findings", control="random")
TESTED_ANOTHER_WAY = Figure(key="C3", title="Hardened one way, tested another", control="Original")


class CrossRobustnessView(ExperimentView):
    order = 40
    claim = (
        "RobOT: cases picked by FOL also protect against fuzzers' findings. CovTesting: retraining on DeepHunter's "
        "cases gives no protection against PGD."
    )
    figures = (TESTED_ON_FUZZERS, TESTED_ANOTHER_WAY)


VIEW = CrossRobustnessView
