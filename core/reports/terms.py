"""A line of explanation for every term that a result uses."""

from typing import NamedTuple


class Term(NamedTuple):
    title: str
    help: str


TERMS = {
    "clean": Term("Clean", "Accuracy on untouched test images."),
    "replayed": Term("Replayed", "The share of the original model's stored failures that are now right."),
    "fresh": Term("Fresh attack", "Accuracy under PGD-40, run anew against this very model. This is robustness."),
    "broken": Term("Broken", "Images that the model had right, and got wrong after a change."),
    "cases": Term("Cases stored", "Failures saved as 8-bit images, each checked again after rounding."),
    "interval": Term("95% interval", "Where the rate for all such images very likely lies (Wilson's interval)."),
    "eps": Term("Budget", "The most that an image may change. Pixels run from 0 to 1, so 8/255 is eight grey levels."),
    "linf": Term("L∞", "The largest change to any one pixel value. Lower is less visible."),
    "l2": Term("L2", "The straight-line distance between the two images. Lower is less visible."),
    "l0": Term("L0", "The share of pixel values that changed. Lower is less visible."),
    "ssim": Term("SSIM", "How alike the two images look: 1 is identical. Higher is less visible."),
    "confidence": Term("Confidence", "The probability that the model gives its wrong answer."),
    "zol": Term("Loss", "How wrong the model is on the case: the cross-entropy, which RobOT calls ZOL."),
    "fol": Term("FOL", "First-order loss: how much more loss an attack could still gain here. Zero means converged."),
    "deepgini": Term("DeepGini", "How unsure the model is: 0 is certain of its answer."),
}


def title_of(name: str) -> str:
    return TERMS[name].title if name in TERMS else name.replace("_", " ").capitalize()
