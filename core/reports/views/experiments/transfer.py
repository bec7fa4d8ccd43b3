"""What is said of a run of `study transfer`."""

from faultlens.core.reports.views.experiment_view import ExperimentView
from faultlens.core.results.experiments import BY_SOURCE


class TransferView(ExperimentView):
    order = 80
    claim = "CAGFuzz: its cases help every model about as much as that model's own FGSM cases, or more."
    figures = (BY_SOURCE,)


VIEW = TransferView
