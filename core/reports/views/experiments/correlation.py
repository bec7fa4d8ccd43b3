"""What is said of a run of `study correlation`."""

from faultlens.core.reports.views.experiment_view import ExperimentView
from faultlens.core.results.experiments import Heatmap

_COVERAGE = ("coverage",)
_ROBUSTNESS = ("robustness",)
AGAINST_ROBUSTNESS = Heatmap(
    title="Coverage against robustness", table="models", rows=_ROBUSTNESS, columns=_COVERAGE, is_answer=True
)


class CorrelationView(ExperimentView):
    order = 50
    claim = (
        "DRTest and CovTesting: coverage says little about robustness, and a gain in one little about a gain in the "
        "other. The criteria mostly agree with each other."
    )
    heatmaps = (
        AGAINST_ROBUSTNESS,
        Heatmap(
            title="Gain against gain", table="gains", rows=_ROBUSTNESS, columns=_COVERAGE, of_gains=True, is_answer=True
        ),
        Heatmap(
            title="Attack and defence metrics against gains",
            table="gains",
            rows=_ROBUSTNESS + _COVERAGE,
            columns=("defence", "attack"),
            of_gains=True,
        ),
        Heatmap(title="Coverage against attack metrics", table="adversarial", rows=_COVERAGE, columns=("attack",)),
        Heatmap(title="Criteria against criteria", table="adversarial", rows=_COVERAGE, columns=_COVERAGE),
        Heatmap(
            title="All pairs, on clean images",
            table="models",
            rows=_COVERAGE + _ROBUSTNESS,
            columns=_COVERAGE + _ROBUSTNESS,
            is_worded=False,
        ),
    )


VIEW = CorrelationView
