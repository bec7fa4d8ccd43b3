"""Data leakage: test images that trained the model, or that have a copy among its training images."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from faultlens.core.base import Caveat, Code, UserError
from faultlens.core.base.caveats import NO_MEASURE
from faultlens.core.base.phrases import counts
from faultlens.core.evaluation.cases import as_samples
from faultlens.core.evaluation.leaks import among
from faultlens.core.studies.runner.subject import DataSubject, SampledSubject, TrainingSubject


def training_digests(subject: TrainingSubject) -> set[bytes]:
    """Return those that a model trained on this subject will have seen."""
    found = set(subject.spec.trained_on)
    if subject.data.train is None:
        found.update(subject.train.digests())
    if subject.cases is not None and subject.cases.about.get("split") == "test":
        found.update(as_samples(subject.cases, seeds=True).digests())
    return found


def without_training_images(subject: DataSubject) -> DataSubject:
    """Take them out of the test split, before `--limit` draws from it."""
    test = subject.data.test
    unseen = test.take(~among(test.digests(), subject.spec.trained_on))
    if len(unseen) == 0:
        raise UserError("The model was trained on every one of these images, so none is left to test it on.")
    return subject.with_data(replace(subject.data, test=unseen))


def with_leaks(subject: SampledSubject, *, thorough: bool) -> SampledSubject:
    """Return it with its `leaked` images known. Only a `thorough` search decodes files, and reads `--reference`."""
    if subject.request.split != "test" or not subject.data.labelled:
        return subject
    leaked = subject.leaked_among(subject.samples, subject.data.train, decode=thorough)
    if thorough and subject.request.reference is not None:
        leaked |= subject.leaked_among(subject.samples, subject.resources.reference, decode=True)
    return replace(subject, leaked=leaked)


def leak_caveats(subject: SampledSubject, measures: Sequence[str], others: Mapping[str, Any]) -> Iterator[Caveat]:
    """`measures` are the run's figures, and `others` those that the images which are not leaked give."""
    if not subject.leaked:
        return
    text = _how_many(subject.leaked, len(subject.samples))
    if "clean" in others:
        text += f" Without them, {counts(others['clean'])} are right. A rule must hold without them too."
    if subject.spec.trained_on:
        text += " `evaluate` leaves out those that trained this model with --set held_out=true."
    is_measured_on_them = tuple(name for name in measures if name != "replayed")  # a suite has images of its own
    yield Caveat(Code.LEAKED_IMAGES, text, only=is_measured_on_them)


def training_leak_caveats(subject: TrainingSubject) -> Iterator[Caveat]:
    if not subject.leaked:
        return
    if subject.leaked.issuperset(subject.test.ids):
        yield Caveat(Code.LEAKED_IMAGES, f"{_how_many(subject.leaked, len(subject.test))} Give other test images.")
    else:
        text = _how_many(subject.leaked, len(subject.leaked) + len(subject.test))
        yield Caveat(Code.LEAKED_IMAGES, f"{text} They are left out of every figure.", only=NO_MEASURE)


def _how_many(leaked: frozenset[str], images: int) -> str:
    verb = "is" if len(leaked) == 1 else "are"
    return f"{len(leaked):,} of the {images:,} test images {verb} also in the training set, such as {min(leaked)}."
