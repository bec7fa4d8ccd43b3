"""What is said of a run of `study augmentation`."""

from faultlens.core.reports.text.figures import Figure
from faultlens.core.reports.views.experiment_view import ExperimentView

NOTHING_ADDED = "Nothing added"
BEFORE_AND_AFTER = Figure(key="G3", title="Before and after retraining")
OWN_CASES_BY_EPOCH = Figure(key="G3 epochs", title="By epoch, each with its own cases", x="Epoch", is_worded=False)
EQUAL_CASES_BY_EPOCH = Figure(
    key="G3 equal", title="With equally many cases, tested on every method's", x="Epoch", control=NOTHING_ADDED
)


class AugmentationView(ExperimentView):
    order = 90
    claim = (
        "CAGFuzz: accuracy falls when generated cases join the test set (for LeNet-5, from 98.6% to 93.0%), and "
        "retraining on others wins it back."
    )
    figures = (BEFORE_AND_AFTER, OWN_CASES_BY_EPOCH, EQUAL_CASES_BY_EPOCH)


VIEW = AugmentationView
