"""The types that every method and study works with, and the judge. The commonest are imported from here."""

from faultlens.core.engine.balls import LpBall
from faultlens.core.engine.classifier import Classifier
from faultlens.core.engine.data import Data
from faultlens.core.engine.kinds.corruption import Corruption
from faultlens.core.engine.kinds.generators import Attack, Generator
from faultlens.core.engine.kinds.registry import register
from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.samples import Batch, Samples
from faultlens.core.engine.threat import Threat

__all__ = [
    "Attack",
    "Batch",
    "Classifier",
    "Context",
    "Corruption",
    "Data",
    "Generator",
    "LpBall",
    "Samples",
    "Threat",
    "register",
]
