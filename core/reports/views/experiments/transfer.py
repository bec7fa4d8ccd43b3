"""What is said of a run of `study transfer`."""

from faultlens.core.reports.text.figures import Figure
from faultlens.core.reports.views.experiment_view import ExperimentView

BY_SOURCE = Figure(
    key="G1", title="Trained from scratch on a tiny set, plus each source", y="Clean accuracy", control="Noise"
)


class TransferView(ExperimentView):
    order = 80
    claim = "CAGFuzz: its cases help every model about as much as that model's own FGSM cases, or more."
    figures = (BY_SOURCE,)


VIEW = TransferView
