"""What is said of a run of `study cross-robustness`."""

from faultlens.core.reports.views.experiment_view import ExperimentView
from faultlens.core.results.experiments import TESTED_ANOTHER_WAY, TESTED_ON_FUZZERS


class CrossRobustnessView(ExperimentView):
    order = 40
    claim = (
        "RobOT: cases picked by FOL also protect against fuzzers' findings. CovTesting: retraining on DeepHunter's "
        "cases gives no protection against PGD."
    )
    figures = (TESTED_ON_FUZZERS, TESTED_ANOTHER_WAY)


VIEW = CrossRobustnessView
