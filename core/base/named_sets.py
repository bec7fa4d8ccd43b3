"""What is known about the data sets that have a name."""

from dataclasses import dataclass

from faultlens.core.base.norms import Norm

_DIGITS = tuple("0123456789")
_GARMENTS = ("T-shirt", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")
_PARTS = ("ok", "defect")
_OBJECTS = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")


@dataclass(frozen=True)
class NamedSet:
    family: str  # the full data set; shipped weights and presets go by it
    title: str
    classes: tuple[str, ...]
    linf: float  # default budgets
    l2: float
    mirror_safe: bool = True  # whether training may flip its images left to right
    is_download: bool = False


NAMED_SETS = {
    "fashion-mini": NamedSet("fashion-mnist", "Clothes: 10,000 training and 2,000 test images", _GARMENTS, 0.1, 1.0),
    "mnist-mini": NamedSet("mnist", "Digits: 4,000 training and 1,000 test images", _DIGITS, 0.3, 2.0),
    "washers": NamedSet("washers", "Synthetic inspected parts, 8% of them defective", _PARTS, 2 / 255, 0.25),
    "washers-night": NamedSet("washers", "400 new parts from a dimmer camera, unlabelled", _PARTS, 2 / 255, 0.25),
    "fashion-mnist": NamedSet(
        "fashion-mnist", "All of Fashion-MNIST, downloaded once", _GARMENTS, 0.1, 1.0, is_download=True
    ),
    "mnist": NamedSet("mnist", "All of MNIST, downloaded once", _DIGITS, 0.3, 2.0, is_download=True),
    "cifar10": NamedSet(
        "cifar10", "CIFAR-10: colour objects, downloaded once", _OBJECTS, 8 / 255, 0.5, is_download=True
    ),
    "svhn": NamedSet(
        "svhn",
        "SVHN: colour house numbers, downloaded once",
        _DIGITS,
        8 / 255,
        0.5,
        mirror_safe=False,
        is_download=True,
    ),
    "photos": NamedSet("photos", "Five photographs from scikit-image, unlabelled", (), 4 / 255, 3.0),
}


def default_eps(data: str, norm: str) -> float:
    """Return the usual budget for this data."""
    named = NAMED_SETS.get(data)
    if norm == Norm.LINF:
        return named.linf if named else 8 / 255
    return named.l2 if named else 0.5
