"""The studies that are commands of their own, and their flags. Any other runs as `faultlens study NAME`."""

from dataclasses import dataclass, field

Flags = dict[str, tuple[str | None, str]]  # name: (placeholder, help); one without a placeholder is a switch


@dataclass(frozen=True)
class Command:
    purpose: str
    flags: Flags = field(default_factory=dict)  # beside those that every study has
    runs: dict[str, str] = field(default_factory=dict)  # the runs that it takes as arguments: the setting, and its help
    loads_model: bool = True  # if not, the flags for a model and its images do not apply
    suite_beside_data: bool = False  # its `--suite` is replayed as well as the data is measured, and not instead


LAST_RUN = "last"  # in place of the newest run's id
REPEATED_FLAGS = ("set", "model_arg", "require", "slice_by", "accept")  # each use adds to a list
_ACCEPT = ("CODE", "let the gate pass in spite of the caveat with this code, and say so; repeatable")
_RAY = ("ADDRESS", "shard the images over Ray: local, or a cluster's address")
STUDY_COMMANDS = {
    "check": Command("do the preprocessing and the label map match this model?"),
    "audit": Command(
        "one scorecard: mistakes, weak slices, suspect labels, corruptions and attacks",
        {
            "slice_by": ("COLUMN", "a column of the label file to slice by; repeatable (default: all of them)"),
            "suite": ("DIR", "an export to replay as well"),
            "require": ("RULE", "exit with status 1 unless this holds: 'clean>=0.9', 'regressed<=5'; repeatable"),
            "baseline": ("RUN", "the last accepted run, or the .json file that `report` made of it"),
            "accept": _ACCEPT,
            "ray": _RAY,
        },
        suite_beside_data=True,
    ),
    "monitor": Command(
        "have new images drifted from the labelled ones of --reference, and how bad is it?",
        {
            "slice_by": ("COLUMN", "a column to follow, such as a date or a camera; repeatable (default: all of them)"),
            "require": ("RULE", "exit with status 1 unless this holds: 'drift<=0', 'outliers<=0.05'; repeatable"),
            "cases": ("RUN", "an earlier run of monitor, whose images were labelled; it brings its model and data"),
            "accept": _ACCEPT,
            "ray": _RAY,
        },
    ),
    "generate": Command(
        "make test cases with an attack or a fuzzer",
        {
            "method": ("NAME", "pgd (default), or another attack or fuzzer of `faultlens methods`"),
            "preset": ("NAME", "a paper's settings: robot, covtesting or drtest"),
        },
    ),
    "evaluate": Command(
        "worst-case accuracy within the budget",
        {
            "preset": ("NAME", "adaptive (default); exhaustive: that and a fixed ensemble; or quick for exploring"),
            "suite": ("DIR", "replay an export instead of attacking"),
            "fail_under": ("SHARE", "exit with status 1 unless the accuracy reaches this, such as 0.6"),
            "accept": _ACCEPT,
            "ray": _RAY,
        },
    ),
    "certify": Command(
        "prove images robust: a lower bound beside the attacks' upper bound",
        {
            "fail_under": ("SHARE", "exit with status 1 unless this share of the images is proved, such as 0.5"),
            "accept": _ACCEPT,
        },
    ),
    "corrupt": Command(
        "accuracy under corruptions: noise, blur, weather, compression",
        {
            "fail_under": ("SHARE", "exit with status 1 unless the accuracy under them reaches this, such as 0.7"),
            "accept": _ACCEPT,
            "ray": _RAY,
        },
    ),
    "compare": Command(
        "what a new model fixed and what regressed, image by image",
        runs={
            "baseline": "the earlier model's run of audit, check, corrupt or evaluate; or a baseline file",
            "candidate": "the new model's run",
        },
        loads_model=False,
    ),
    "coverage": Command(
        "coverage of the test images, plus a run's cases",
        {"cases": ("RUN", "cases to add to the test images; they bring their model and data")},
    ),
    "select": Command(
        "pick cases from a run, or new images to label",
        {
            "method": ("NAME", "be-st (default), km-st, deepgini (default for new images), zol, lsa, dsa or random"),
            "count": ("N", "how many to pick (default: a tenth)"),
        },
        runs={"cases": "the run to pick from"},
    ),
    "harden": Command(
        "make a more robust model",
        {
            "method": ("NAME", "adversarial (default), adapt, augment, certified, repair, retrain or robot"),
            "cases": ("RUN", "cases to train on, an audit to repair, or new images to adapt to; with model and data"),
            "target": ("SHARE", "exit with status 1 unless fresh accuracy (unseen, for augment) reaches this"),
            "accept": _ACCEPT,
        },
    ),
    "train": Command("train a built-in architecture", {"method": ("NAME", "standard (default) or adversarial")}),
}
