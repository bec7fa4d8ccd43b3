"""Gives a model the decision rule of `--positive`, `--threshold` and `--unsure`."""

from dataclasses import replace

from torch import Tensor

from faultlens.core.base import UserError
from faultlens.core.base.class_lookup import class_index
from faultlens.core.engine import Classifier, Data, outputs
from faultlens.core.engine.classifier import ModelInfo
from faultlens.core.engine.data import yes_and_no
from faultlens.core.inputs.models.spec import ModelSpec, OperatingPoint


def tested_output(model: Classifier, plan: ModelSpec, data: Data, x: Tensor) -> ModelInfo | None:
    """Return the model as a question of yes or no, if it has an output for each of several labels."""
    positive = plan.operating_point.positive
    kind = model.info.output
    width = outputs.logits_and_output(model.raw, x, kind)[1].shape[1]
    if positive is None or width == 1:
        return None
    is_yes_or_no = len(data.classes) == 2 and data.classes == yes_and_no(data.classes[1])
    names = plan.classes or data.tags or data.classes
    if kind != "sigmoid" and not data.tags and not (is_yes_or_no and (width, names) != (2, data.classes)):
        return None
    if len(names) != width:
        raise UserError(
            f"{plan.name} has {width:,} outputs, and {len(names):,} labels are named, starting with {names[0]!r}. Give "
            "the name of each output, in the model's order, as --classes."
        )
    if kind not in ("sigmoid", "logits"):
        raise UserError(
            f"The images have several labels each, but {plan.name} returns probabilities that add up to 1. It needs a "
            "sigmoid output, or a logit, for each label."
        )
    column = class_index(positive, names, "positive class")
    if kind == "logits" and model.capabilities.float_input:  # they may be sigmoids that could not be undone
        kind = outputs.kind_of(lambda images: outputs.logits_of(model.raw, images, "logits")[:, column, None], x)
    return replace(model.info, output=kind, output_column=column, output_names=names, classes=yes_and_no(names[column]))


def with_rule(info: ModelInfo, point: OperatingPoint) -> ModelInfo:
    if point.threshold is not None and point.positive is None:
        raise UserError("--threshold is a probability of one class. Name that class with --positive.")
    if not info.rule.has_scores and (point.threshold is not None or point.unsure):
        raise UserError(
            f"{info.name} returns only classes, so there is no probability for --threshold or --unsure. Have it "
            "return its scores, or leave these out."
        )
    positive = None
    if point.positive is not None:
        positive = 1 if info.output_column is not None else class_index(point.positive, info.classes, "positive class")
    unsure = (point.unsure[0], point.unsure[1]) if point.unsure else None
    return replace(info, rule=replace(info.rule, positive=positive, threshold=point.threshold, unsure=unsure))


def operating_point_of(info: ModelInfo) -> OperatingPoint:
    """Return the flags that give this model its rule again."""
    rule = info.rule
    name = None if rule.positive is None else info.classes[rule.positive]
    if name is not None and info.classes.count(name) > 1:
        name = str(rule.positive)
    return OperatingPoint(positive=name, threshold=rule.threshold, unsure=rule.unsure)
