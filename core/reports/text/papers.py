"""What each figure of a study shows, and what its paper found. These are hypotheses, not our results."""

from typing import NamedTuple


class Figure(NamedTuple):
    title: str
    y: str
    x: str | None = None  # bars if there is none
    control: str | None = None  # the group that the others are compared with; otherwise the best


FIGURES = {
    "R1": Figure("The three models", "Accuracy", control="Original"),
    "R2": Figure("Accuracy against share selected", "Accuracy", "Share selected", "random"),
    "R2b": Figure("Retrained on attack cases, tested on fuzzers' findings", "Accuracy", control="random"),
    "R3 cases": Figure("Findings at equal time", "Count", "Seconds"),
    "R3": Figure("After retraining on those findings", "Accuracy", "Seconds"),
    "C1 coverage": Figure("Coverage of each training set", "Coverage", "Set", "random"),
    "C1": Figure("The model retrained on each set", "Accuracy", "Set", "random"),
    "C1 metrics": Figure("PGD's metrics against each", "Value", "Set", "random"),
    "C2": Figure("DeepHunter against PGD", "Value"),
    "C2a": Figure("Images that add no coverage", "Share of images", control="clean"),
    "C3": Figure("Hardened one way, tested another", "Accuracy", control="Original"),
    "G1": Figure("Trained from scratch on a tiny set, plus each source", "Clean accuracy", control="Noise"),
    "G2": Figure("Errors from one case per seed", "Value"),
    "G3": Figure("Before and after retraining", "Accuracy"),
    "G3 epochs": Figure("By epoch, each with its own cases", "Accuracy", "Epoch"),
    "G3 equal": Figure("By epoch, with equally many cases", "Accuracy", "Epoch"),
    "Open": Figure(
        "Hardening at equal compute", "Accuracy", "Compute, as a share of the default", "Plain adversarial training"
    ),
}

CLAIMS = {
    "fol-distribution": "RobOT: more robust models, and stronger attacks, give cases with a lower FOL.",
    "selection": (
        "RobOT: picking by FOL (BE-ST, KM-ST) raises robustness far more than DeepGini does. It has no random control, "
        "and its robustness is what we call replayed accuracy."
    ),
    "fuzzers": (
        "RobOT: FOL-Fuzz finds fewer cases than ADAPT in equal time, but they help more. CovTesting: PGD fools a "
        "model far more often than DeepHunter, with far smaller changes. CAGFuzz: it finds more errors than FGSM, "
        "DeepHunter or DeepXplore."
    ),
    "cross-robustness": (
        "RobOT: cases picked by FOL also protect against fuzzers' findings. CovTesting: retraining on DeepHunter's "
        "cases gives no protection against PGD."
    ),
    "correlation": (
        "DRTest and CovTesting: coverage says little about robustness, and a gain in one little about a gain in the "
        "other. The criteria mostly agree with each other."
    ),
    "growth": "CovTesting: the ratios level off early, and TKNP grows almost linearly, for PGD cases and "
    "clean images alike.",
    "nested-sets": "CovTesting: no measure of a model's quality rises steadily with the coverage of its training set.",
    "transfer": "CAGFuzz: its cases help every model about as much as that model's own FGSM cases, or more.",
    "augmentation": "CAGFuzz: accuracy falls when generated cases join the test set, and retraining on "
    "others wins it back.",
    "fresh-selection": "None of the four papers asks this. RobOT picks its cases once, against the original weights.",
}
