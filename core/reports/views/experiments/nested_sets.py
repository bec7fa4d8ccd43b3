"""What is said of a run of `study nested-sets`."""

from faultlens.core.reports.text.figures import Figure
from faultlens.core.reports.views.experiment_view import ExperimentView

SET_COVERAGE = Figure(key="C1 coverage", title="Coverage of each training set", y="Coverage", x="Set", control="random")
SET_ACCURACY = Figure(key="C1", title="The model retrained on each set", x="Set", control="random")
SET_METRICS = Figure(
    key="C1 metrics", title="PGD's metrics against each", y="Value", x="Set", control="random", is_worded=False
)


class NestedSetsView(ExperimentView):
    order = 70
    claim = "CovTesting: no measure of a model's quality rises steadily with the coverage of its training set."
    figures = (SET_COVERAGE, SET_ACCURACY, SET_METRICS)


VIEW = NestedSetsView
