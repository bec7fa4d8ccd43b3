"""What is said of a run of `study fresh-selection`."""

from faultlens.core.reports.views.experiment_view import ExperimentView
from faultlens.core.results.experiments import BY_COMPUTE


class FreshSelectionView(ExperimentView):
    order = 100
    claim = "None of the four papers asks this. RobOT picks its cases once, against the original weights."
    figures = (BY_COMPUTE,)


VIEW = FreshSelectionView
