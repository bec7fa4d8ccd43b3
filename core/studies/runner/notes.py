"""Warnings that follow from how the model and the data were read."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from faultlens.core.base import Caveat, Code
from faultlens.core.base.caveats import NO_MEASURE
from faultlens.core.engine import Data
from faultlens.core.inputs.models.function import FunctionModel
from faultlens.core.inputs.models.operating_point import operating_point_of
from faultlens.core.inputs.models.spec import OperatingPoint
from faultlens.core.studies.runner.subject import DataSubject, ModelSubject, TrainingSubject

SKIPPED_SHARE_ALLOWED = 0.02
_OUTPUT_NOTES = {
    "softmax": "The model ends in a softmax. Its own output gives every answer, and attacks use the scores before it.",
    "sigmoid": "The model ends in a sigmoid. Its own output gives every answer, and attacks use the scores before it.",
    "log-probabilities": "The model returns log-probabilities (log-softmax), which serve as logits. Nothing to fix.",
    "probabilities": "The model returns probabilities. They give every answer, and attacks use their logarithms.",
}


def data_notes(subject: DataSubject, *, makes_model: bool, max_skipped: float) -> Iterator[Caveat]:
    data = subject.data
    yield from data.notes
    if data.skipped:
        yield _skipped(data, "test" if makes_model else subject.request.split, max_skipped)
    if data.only_training and subject.request.split == "test" and not makes_model:
        yield Caveat(
            Code.TRAINING_IMAGES,
            f"{data.name} has training images only, so its training images are measured. If those are meant, give "
            "--split train.",
        )


def _skipped(data: Data, split: str, max_skipped: float) -> Caveat:
    text = f"1 file was skipped: {data.skipped[0]}."
    if len(data.skipped) > 1:
        text = f"{len(data.skipped):,} files were skipped, such as {data.skipped[0]}. `check` lists them all."
    lost, files = data.lost_from(split)
    if lost / files <= max_skipped:
        return Caveat(Code.SKIPPED_IMAGES, text, only=NO_MEASURE)
    return Caveat(
        Code.SKIPPED_IMAGES,
        f"{text} So {lost:,} of the {files:,} images were skipped, and a gate allows {100 * max_skipped:g}%. Mend "
        "them, or allow more with --set max_skipped=SHARE.",
    )


def case_notes(subject: TrainingSubject) -> Iterator[Caveat]:
    if subject.cases is not None and (words := subject.cases.about["threat"].get("words")):
        yield Caveat(
            Code.TRAINING_NOTE,
            f"These cases were made with {words}, and no figure here measures that change. To see whether training "
            "helped against it, make such cases from test images again, for the new model.",
        )


def model_notes(subject: ModelSubject) -> Iterator[Caveat]:
    data = subject.data
    info = subject.model.info
    yield from info.notes
    if not data.labelled and not subject.loader.reads_new_images:
        yield Caveat(
            Code.NO_LABELS,
            "These images have no labels, so the model's own predictions stand in for them. The figures count changed "
            "predictions, not accuracy.",
        )
    names_fewer = 0 < len(data.written_labels) < len(info.classes)
    if names_fewer and not subject.spec.classes and not data.classes[0].isdigit():
        yield Caveat(
            Code.GUESSED_CLASSES,
            f"The data names {len(data.classes)} classes and the model has {len(info.classes)}, so the alphabetical "
            "order may not be the model's. Give all names as --classes.",
        )
    if info.output_column is not None:
        text = f"Of the model's {len(info.output_names)} outputs only {info.classes[1]} is tested, as yes or no."
        yield Caveat(Code.MODEL_NOTE, text)
    if not info.rule.has_scores:
        text = "The model returns only classes. It has no confidence to show, and attacks have no score to follow."
        yield Caveat(Code.MODEL_NOTE, text)
    if info.output in _OUTPUT_NOTES and subject.model.capabilities.float_input:
        yield Caveat(Code.MODEL_NOTE, _OUTPUT_NOTES[info.output])


def about_the_model(subject: ModelSubject) -> dict[str, Any]:
    """Return its decision rule and guarded classes where it has any, and how many images a function was sent."""
    found: dict[str, Any] = {}
    if (point := operating_point_of(subject.model.info)) != OperatingPoint():
        found["decision"] = asdict(point)
    if guarded := subject.guarded_keys:
        found["guarded"] = guarded
    if isinstance(subject.model.network, FunctionModel):
        found["queries"] = subject.model.network.queries
    return found
