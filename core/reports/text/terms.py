"""A line of explanation for every term that a result uses."""

from typing import NamedTuple

from faultlens.core.base.phrases import number_text
from faultlens.core.results.studies import Metrics

MEASURES = {"clean": "Clean", "replayed": "Replayed", "fresh": "Fresh attack"}


class Term(NamedTuple):
    title: str
    help: str


TERMS = {
    "clean": Term("Clean", "Accuracy on untouched test images."),
    "replayed": Term("Replayed", "The share of the original model's stored failures that are now correct."),
    "fresh": Term("Fresh attack", "Accuracy under PGD-40, run anew against this very model. This is robustness."),
    "corrupted": Term("Corrupted", "Accuracy over every corruption and severity tried."),
    "unseen": Term(
        "Unseen corruptions", "Accuracy under corruptions that training never showed it. This is robustness."
    ),
    "seen": Term("Corruptions trained on", "Accuracy under the corruptions that it trained on, which says less."),
    "kept": Term("Prediction kept", "How often a corruption leaves the model's prediction as it was."),
    "broken": Term(
        "Broken", "Successfully attacked: images that were classified correctly, and are misclassified after a change."
    ),
    "cases": Term("Cases stored", "Failures saved as 8-bit images, each checked again after rounding."),
    "interval": Term(
        "95% interval", "The confidence interval (Wilson's): where the rate for all such images very likely lies."
    ),
    "eps": Term(
        "Budget", "The threat model's limit on the perturbation. Pixels run from 0 to 1, so 8/255 is 8 grey levels."
    ),
    "linf": Term("L∞", "The largest change to any one pixel value. Lower is less visible."),
    "l2": Term("L2", "The straight-line distance between the two images. Lower is less visible."),
    "l0": Term("L0", "The share of pixel values that changed. Lower is less visible."),
    "ssim": Term("SSIM", "How alike the two images look: 1 is identical. Higher is less visible."),
    "confidence": Term("Confidence", "The probability that the model gives its wrong prediction."),
    "zol": Term("Loss", "How wrong the model is on the case: the cross-entropy, which RobOT calls ZOL."),
    "fol": Term("FOL", "First-order loss: how much more loss an attack could still gain here. Zero means converged."),
    "deepgini": Term("DeepGini", "How unsure the model is: 0 is certain of its prediction."),
    "robust": Term("Robust", "Accuracy when each image has had the worst adversarial perturbation that was found."),
    "proved": Term("Proved", "Certified accuracy: images that no perturbation within the budget can break."),
    "unbroken": Term("Unbroken", "Images that no attack broke. The true figure is at most this."),
    "open": Term("Open", "Images that are neither proved nor broken."),
    "median_change": Term("Median change", "The least budget found to break half of the correctly classified images."),
    "lsa": Term(
        "LSA", "How unlikely the case is, inside the model, beside training images. Higher is more surprising."
    ),
    "dsa": Term(
        "DSA", "How far the case is from its predicted class, against other classes. Higher is more surprising."
    ),
    "mr": Term("MR", "The share of all attacked images that end up wrong. Lower is better for the model."),
    "acac": Term("ACAC", "The probability given to the wrong prediction. Lower is better for the model."),
    "actc": Term("ACTC", "The probability left to the true class. Higher is better for the model."),
    "ald_l0": Term("ALD-L0", "The share of pixel values changed. Higher is better for the model: it took more."),
    "ald_l2": Term("ALD-L2", "The L2 size of the change. Higher is better for the model: it took more."),
    "ald_linf": Term("ALD-L∞", "The largest change to one value. Higher is better for the model: it took more."),
    "ass": Term("ASS", "The mean SSIM of the failures. Lower is better for the model: the change shows."),
    "psd": Term("PSD", "The change, counting more where the image is flat. Higher is better for the model."),
    "nte": Term("NTE", "The wrong prediction's lead over the next class. Lower is better for the model."),
    "rgb": Term("RGB", "The share of failures that survive a slight blur. Lower is better for the model."),
    "ric": Term("RIC", "The share of failures that survive JPEG at quality 90. Lower is better for the model."),
    "cc": Term("CC", "Seconds of attack per image. Lower is a cheaper attack."),
    "cav": Term("CAV", "Clean accuracy after, minus before. Higher is better."),
    "crr": Term("CRR", "The share of clean images that were misclassified and are now correct. Higher is better."),
    "csr": Term("CSR", "The share of clean images that were correct and are now misclassified. Lower is better."),
    "ccv": Term("CCV", "How far the true class's probability moved, where both models are correct. Lower is better."),
    "cos": Term("COS", "How far all probabilities moved (Jensen–Shannon), where both are correct. Lower is better."),
    "lipschitz_log10": Term(
        "Lipschitz (log₁₀)",
        "A bound on how fast the logits can change. Lower is better. It is very loose, and mostly reflects depth.",
    ),
    **{
        f"clever_{norm}": Term(
            f"CLEVER {title}",
            f"An estimate, not a proof, of the least {title} change that alters a prediction. Higher is better.",
        )
        for norm, title in (("l1", "L1"), ("l2", "L2"), ("linf", "L∞"))
    },
    "nc": Term("NC", "The share of neurons that at least one image makes active."),
    "kmnc": Term("KMNC", "The share of sections of the neurons' training ranges that are hit."),
    "nbc": Term("NBC", "The share of the ends of the neurons' training ranges that are overstepped."),
    "snac": Term("SNAC", "The share of neurons driven above their training range."),
    "tknc": Term("TKNC", "The share of neurons that were ever among the top of their layer."),
    "tknp": Term("TKNP", "The number of different patterns of top neurons."),
    "lsc": Term("LSC", "The share of buckets of likelihood-based surprise that hold an image."),
    "dsc": Term("DSC", "The share of buckets of distance-based surprise that hold an image."),
}


def metric_texts(metrics: Metrics) -> dict[str, str]:
    """Return each metric that has an explanation, as text."""
    return {name: number_text(value) for name, value in metrics.items() if name in TERMS}


STATUSES = ("proved", "open", "broken", "wrong")
_STEP_TITLES = {"crown": "linear bounds", "slopes": "optimised slopes"}


def step_title(step: str) -> str:
    return _STEP_TITLES.get(step, step)
