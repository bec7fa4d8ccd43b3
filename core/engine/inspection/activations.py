"""Neuron values of any model. It records the operations that run, so it matters not how the model is written."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import compress

import torch
from torch import Tensor

from faultlens.core.base import UserError
from faultlens.core.engine.classifier import Classifier
from faultlens.core.engine.decision import predicted
from faultlens.core.engine.inspection.operations import (
    LAYER_KINDS,
    Recording,
    Survey,
    batch_axes,
    extremes_of,
    module_path,
)
from faultlens.core.engine.outputs import logits_of
from faultlens.core.engine.speed.tuning import SAME_LAYERS, tuned_copy

_USUAL_KINDS = frozenset({"activation", "pooling", "output"})
_NAMES_SUGGESTED = 12


@dataclass(frozen=True)
class Layer:
    name: str
    kind: str
    size: int  # of neurons

    def matches(self, pattern: str) -> bool:
        return pattern == self.kind or fnmatchcase(self.name, pattern)


@dataclass(frozen=True)
class Trace:
    """The neurons of a batch of images, layer after layer."""

    values: Tensor  # [N, neurons]: a dense unit, or a channel's mean over positions or tokens
    sizes: tuple[int, ...]
    logits: Tensor  # [N, K]
    hidden: int  # the place of the last layer before the logits
    extremes: Tensor | None = None  # [N, layers, 2]: least and greatest of each layer's whole output

    @cached_property
    def layers(self) -> tuple[Tensor, ...]:
        return tuple(self.values.split(list(self.sizes), 1))

    @property
    def predictions(self) -> Tensor:
        return predicted(self.logits).clamp_min(0)

    def detach(self) -> "Trace":
        return replace(self, values=self.values.detach(), logits=self.logits.detach())


class Recorder:
    """Reads a model's neurons. By default: every activation's and pooling's output, the logits and the softmax.

    `patterns` choose other layers, by kind or by name with wildcards.
    """

    def __init__(
        self, model: Classifier, x: Tensor, patterns: Sequence[str] | None = None, *, extremes: bool = False
    ) -> None:
        self.original = model
        self._extremes = extremes
        visible = model.in_torch()
        self._axes = batch_axes(visible, x)
        with torch.no_grad(), module_path(visible.network) as path, Survey(2, self._axes, path) as survey:
            classes = logits_of(visible.raw, x[[0, 0]], model.info.output).shape[1]
        inner = [
            Layer(name, kind, values.shape[1])
            for name, kind, values in zip(survey.names, survey.kinds, survey.values, strict=True)
        ]
        if model.info.output == "sigmoid":  # the last one stands in for the softmax
            inner = inner[:-1]
        self.offered = [*inner, Layer("logits", "output", classes), Layer("softmax", "output", classes)]

        chosen = _matching(self.offered, patterns)
        self.layers = list(compress(self.offered, chosen))
        self.weights = list(compress(survey.weights, chosen[: len(inner)]))
        self._outputs_chosen = chosen[len(inner) :]

        # Folding batch norm keeps every activation and pooling as it is, so those are counted among themselves.
        only_usual = all(layer.kind in _USUAL_KINDS for layer in self.layers)
        self.model = tuned_copy(model, x, SAME_LAYERS) if only_usual else visible
        self._recorded_kinds = _USUAL_KINDS if only_usual else LAYER_KINDS
        recorded = [place for place, layer in enumerate(inner) if layer.kind in self._recorded_kinds]
        self._places = [turn for turn, place in enumerate(recorded) if chosen[place]]  # among those recorded

    @property
    def neurons(self) -> int:
        return sum(layer.size for layer in self.layers)

    def __call__(self, x: Tensor) -> Trace:
        """Return the trace of images [N, C, H, W]. Gradients flow through it."""
        with Recording(len(x), self._axes, self._recorded_kinds, extremes=self._extremes) as seen:
            logits = self.model.in_one_call(x)
        inner = [seen.values[place] for place in self._places if place < len(seen.values)]
        outputs = list(compress((logits, logits.softmax(1)), self._outputs_chosen))
        values = inner + outputs
        sizes = tuple(part.shape[1] for part in values)
        if sizes != tuple(layer.size for layer in self.layers):
            raise UserError("The model runs other layers for other images, so it has no fixed set of neurons.")
        extremes = None
        if self._extremes:
            of_inner = [seen.extremes[place] for place in self._places]
            of_outputs = [extremes_of(part) for part in outputs]
            extremes = torch.stack(of_inner + of_outputs, 1)
        last_hidden = max(0, len(self._places) - 1)
        return Trace(torch.cat(values, 1), sizes, logits, last_hidden, extremes)


def _matching(layers: list[Layer], patterns: Sequence[str] | None) -> list[bool]:
    """Say of each layer whether a pattern chooses it. Without patterns, the usual kinds are chosen."""
    chosen = [any(map(layer.matches, patterns or _USUAL_KINDS)) for layer in layers]
    if not any(chosen):
        names = ", ".join(layer.name for layer in layers[:_NAMES_SUGGESTED])
        raise UserError(f"No layer matches {', '.join(patterns or ())}. Give kinds, or names such as {names}.")
    return chosen
