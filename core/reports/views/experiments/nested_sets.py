"""What is said of a run of `study nested-sets`."""

from faultlens.core.reports.views.experiment_view import ExperimentView
from faultlens.core.results.experiments import SET_ACCURACY, SET_COVERAGE, SET_METRICS


class NestedSetsView(ExperimentView):
    order = 70
    claim = "CovTesting: no measure of a model's quality rises steadily with the coverage of its training set."
    figures = (SET_COVERAGE, SET_ACCURACY, SET_METRICS)


VIEW = NestedSetsView
