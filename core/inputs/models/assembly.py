"""Makes a ModelSpec into a Classifier, and finds by trial what the network takes, returns and does."""

import math
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace

import torch
from torch import Tensor, nn

from faultlens.core.base import Caveat, Code, UserError, brief, limits
from faultlens.core.base.errors import is_out_of_memory
from faultlens.core.engine import Batch, Classifier, Context, Data, Samples, outputs
from faultlens.core.engine.classifier import SIXTEEN_BITS, ExternalRuntime, ModelInfo, clone
from faultlens.core.engine.copying import kept_apart
from faultlens.core.engine.decision import DecisionRule, predicted
from faultlens.core.engine.losses import input_gradient
from faultlens.core.engine.samples import few_enough
from faultlens.core.inputs.models.behaviour import find_behaviour, with_noise
from faultlens.core.inputs.models.function import FunctionModel
from faultlens.core.inputs.models.operating_point import tested_output, with_rule
from faultlens.core.inputs.models.saturation import saturation_notes
from faultlens.core.inputs.models.spec import ModelSpec

_CPU = torch.device("cpu")
_IMAGES_TO_CHOOSE_BY = 48
_IMAGES_TO_CHOOSE_BY_IF_ASKED = 8  # of a function, whose every answer may cost
_BATCH_TO_CHOOSE_BY = 8
_IMAGES_TO_COMPARE_ON = 4
_NOISE_TO_COMPARE_ON = 0.2

_FLATTENED = Caveat(
    Code.MODEL_NOTE, "The model takes flat rows, so each image was flattened channel by channel, as torch does."
)


def assemble(plan: ModelSpec, data: Data, named_by_user: bool = False) -> Classifier:
    """Return the model, on the CPU and known to fit `data`."""
    if plan.shape and plan.shape != data.shape:
        hint = f" Give --resize {plan.shape[1]}x{plan.shape[2]}." if plan.shape[0] == data.shape[0] else ""
        raise UserError(f"{plan.name} takes images of shape {plan.shape}, but the data has {data.shape}.{hint}")
    x = _spread(data.test, 2).x[[0, -1]]
    if plan.is_function:
        model = _around_function(plan, data)
        notes = [*plan.notes, *plan.class_notes]
    else:
        model = _running(plan, x, len(plan.classes or data.tags or data.classes))
        notes = [*plan.notes, *plan.class_notes, *plan.preprocessing_notes, *_choose_output(model, plan, data, x)]
    try:
        notes += [] if plan.is_function else find_behaviour(model, x)
        logits = model.logits(x)
    except Exception as error:
        raise _failure(error, data.shape) from error
    if logits.isnan().all():
        raise UserError("The model returns only NaN on these images. Are its weights sound?")
    info = tested_output(model, plan, data, x)
    model.info = info or replace(model.info, classes=_class_names(plan, data, logits.shape[1], named_by_user))
    notes += [] if plan.is_function else _find_gradients(model, data, x)
    notes += saturation_notes(model, (images for images, _ in _some_batches(data)))
    takes_rows = model.info.flat or (isinstance(model.network, ExternalRuntime) and model.network.takes_rows)
    if takes_rows and data.shape[0] > 1:
        notes.append(_FLATTENED)
    model.info = with_rule(replace(model.info, notes=tuple(notes)), plan.operating_point)
    return model


def _around_function(plan: ModelSpec, data: Data) -> Classifier:
    if plan.preprocessing.mean or plan.preprocessing.std:
        raise UserError(f"{plan.name} is a function, which gets 8-bit images. It takes neither --mean nor --std.")
    network = plan.build(data.shape, len(plan.classes or data.classes))
    assert isinstance(network, FunctionModel)
    info = ModelInfo(name=plan.name, source=plan.source, shape=data.shape, classes=(), preprocessing=plan.preprocessing)
    model = Classifier(network, replace(info, arguments=plan.arguments))
    x = torch.cat([_spread(data.test, 2).x, _spread(data.test, _IMAGES_TO_CHOOSE_BY_IF_ASKED).x])
    kind = network.find_kind(model.prepared(x), plan.classes or data.classes)
    rule = DecisionRule(has_scores=kind != "classes")
    model.info = replace(model.info, output=kind, rule=rule)
    return model


def channels_taken(plan: ModelSpec, shape: tuple[int, ...]) -> int:
    """Return the data's own number of channels, unless the model takes only the other of grey and colour."""
    own = shape[0]
    if own not in (1, 3):
        return own
    if not plan.channels_guessed:
        return plan.channels if plan.channels in (1, 3) else own
    other = 3 if own == 1 else 1
    for channels in (own, other):
        with suppress(UserError):
            _running(plan, torch.zeros(2, channels, *shape[1:]), 2)
            return channels
    return own


def count_outputs(plan: ModelSpec, shape: tuple[int, ...], count: int) -> int:
    """Return the model's number of classes, for data of this shape that has `count`."""
    if plan.is_function:
        return len(plan.classes or ()) or count
    x = torch.zeros(2, channels_taken(plan, shape), *shape[1:])
    model = _running(plan, x, count)
    with torch.no_grad():
        widths = [table.shape[1] for table in outputs.score_tables(model.raw(x), len(x)).values()]
    if not widths:
        return model.logits(x).shape[1]
    nearest = min(widths, key=lambda width: abs(width - count))
    return max(2, nearest)  # a single score stands for two classes


def _spread(samples: Samples, count: int) -> Batch:
    count = min(len(samples), few_enough(count, samples.shape))
    return samples.load(torch.linspace(0, len(samples) - 1, count, dtype=torch.float64).long(), _CPU)


def _some_batches(data: Data) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield images and labels, in batches of about one size, since some models take no batch of one."""
    few = _spread(data.test, _IMAGES_TO_CHOOSE_BY)
    count = math.ceil(len(few.y) / _BATCH_TO_CHOOSE_BY)
    yield from zip(few.x.tensor_split(count), few.y.tensor_split(count), strict=True)


def _running(plan: ModelSpec, x: Tensor, count: int) -> Classifier:
    """Return the model in the first form that gives scores for `x`."""
    shape = tuple(x.shape[1:])
    plan.preprocessing.require_channels(shape[0])
    info = ModelInfo(
        name=plan.name,
        source=plan.source,
        arguments=plan.arguments,
        shape=shape,
        classes=(),
        preprocessing=plan.preprocessing,
    )
    errors = []
    for network, flat in _forms(plan.build(shape, count).cpu()):
        model = Classifier(network, replace(info, flat=flat))
        try:
            with torch.no_grad(), nullcontext() if plan.original is None else kept_apart(network, plan.original):
                output = model.raw(x)
            if not outputs.score_tables(output, len(x)):
                _as_logits(output, x)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            errors.append(error)
        else:
            return model
    raise _failure(errors[0], shape) from errors[0]


def _forms(network: nn.Module) -> Iterator[tuple[nn.Module, bool]]:
    """Yield the network with whether to give it each image as a row. One in 16 bits keeps them, if it runs so."""
    if any(weight.dtype in SIXTEEN_BITS for weight in network.parameters()):
        yield from ((network, False), (network, True))
        network = clone(network)
    yield network.float(), False
    if not isinstance(network, ExternalRuntime):
        yield network, True


def _as_logits(output: object, x: Tensor) -> Tensor:
    """Return what the network gave for `x` as logits, or raise if it holds no scores."""
    return outputs.logits_of(lambda _: output, x, "logits")


def _failure(error: Exception, shape: tuple[int, ...]) -> Exception:
    if isinstance(error, UserError):
        return UserError(str(error))
    if is_out_of_memory(error):
        return MemoryError(str(error))
    return UserError(
        f"The model failed on images of shape {shape}. If it takes another size, give --resize. {brief(error)}"
    )


@torch.no_grad()
def _choose_output(model: Classifier, plan: ModelSpec, data: Data, x: Tensor) -> Iterator[Caveat]:
    """Of several outputs, take the one that scores the classes. Of two alike, the first: never the luckier."""
    tables = outputs.score_tables(model.raw(x), len(x))
    by_width = {max(2, table.shape[1]): place for place, table in reversed(tables.items())}
    right = dict.fromkeys(by_width, 0)
    if len(by_width) > 1 and data.labelled:
        for images, labels in _some_batches(data):
            output = model.raw(images)
            for width, place in by_width.items():
                logits = _as_logits(output[place], images)
                right[width] += int((predicted(logits) == labels).sum())

    def likelihood(width: int) -> tuple[bool, int, bool, int]:
        return width == len(plan.classes or ()), right[width], width == len(data.classes), -by_width[width]

    if by_width:
        width = max(by_width, key=likelihood)
        if len(tables) > 1:
            yield _several_outputs_note(model, data, by_width[width], width)
        model.info = replace(model.info, output_place=by_width[width])


def _several_outputs_note(model: Classifier, data: Data, place: int, width: int) -> Caveat:
    """It is a guess only if another output has as many scores, and gives other answers."""
    taken = f"The model returns several outputs. Number {place + 1}, with {width:,} scores, was taken for the classes."
    for images, _ in _some_batches(data):
        tables = outputs.score_tables(model.raw(images), len(images))
        alike = [_as_logits(table, images) for table in tables.values() if max(2, table.shape[1]) == width]
        if len(alike) == 1:
            break
        if any(not torch.equal(predicted(other), predicted(alike[0])) for other in alike):
            advice = "Another has as many, and gives other answers. Return only the one meant, or name it 'logits'."
            return Caveat(Code.GUESSED_OUTPUT, f"{taken} {advice}")
    return Caveat(Code.MODEL_NOTE, taken)


def _find_gradients(model: Classifier, data: Data, x: Tensor) -> Iterator[Caveat]:
    """Make sure that asking for a gradient does no harm, and say where gradients come from if not from the model."""
    if isinstance(model.network, ExternalRuntime):
        few = _spread(data.test, _IMAGES_TO_COMPARE_ON).x
        trial_images = torch.cat([few, with_noise(few, _NOISE_TO_COMPARE_ON)])
        if cause := model.network.find_surrogate(model.prepared(trial_images)):
            yield Caveat(
                Code.NO_GRADIENTS,
                f"{model.info.name} gives no gradients: {cause}. Only the attacks that need none (square, secant) "
                "apply, and coverage sees only its outputs.",
            )
    try:
        input_gradient(model, x, torch.zeros(len(x), dtype=torch.long), Context())
    except Exception as error:
        if is_out_of_memory(error):
            raise
        model.info = replace(model.info, detached=True)
        note = f"The model fails when it is asked for a gradient, so it is used without. {brief(error, 150)}"
        yield Caveat(Code.NO_GRADIENTS, note)


def _class_names(plan: ModelSpec, data: Data, count: int, named_by_user: bool) -> tuple[str, ...]:
    if count > limits.CLASSES:
        raise UserError(f"The model has {count:,} outputs, and the limit is {limits.CLASSES:,} classes.")
    names = plan.classes or data.classes
    if named_by_user and len(names) != count:
        raise UserError(
            f"The class list has {len(names):,} names, starting with {names[0]!r}, but the model has {count:,} "
            "outputs. Give one name on each line, and nothing else."
        )
    if plan.classes and len(names) != count:
        raise UserError(
            f"{plan.name} names {len(names):,} classes, starting with {names[0]!r}, but has {count:,} outputs. Give "
            "one name for each output as --classes."
        )
    if data.labels_needed > count:
        from_one = data.labels_needed == count + 1 and int(data.test.labels.min()) > 0
        hint = f" If the labels count from 1, give a class list of 1 to {count} as --classes." if from_one else ""
        raise UserError(
            f"The data has labels up to {data.labels_needed - 1}, but the model's {count} classes run from 0 "
            f"to {count - 1}.{hint}"
        )
    return names[:count] + tuple(map(str, range(len(names), count)))
