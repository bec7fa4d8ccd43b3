"""What is said of a run of `study fresh-selection`."""

from faultlens.core.reports.text.figures import Figure
from faultlens.core.reports.views.experiment_view import ExperimentView

BY_COMPUTE = Figure(
    key="Open",
    title="Hardening at equal compute",
    x="Compute, as a share of the default",
    x_is_share=True,
    short_x="compute",
    control="Plain adversarial training",
)


class FreshSelectionView(ExperimentView):
    order = 100
    claim = "None of the four papers asks this. RobOT picks its cases once, against the original weights."
    figures = (BY_COMPUTE,)


VIEW = FreshSelectionView
