"""Data leakage: test images that trained the model, or that have a copy among its training images."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from faultlens.core.base import Caveat, Code, UserError
from faultlens.core.base.caveats import NO_MEASURE
from faultlens.core.base.phrases import counts
from faultlens.core.engine import Context
from faultlens.core.evaluation.cases import as_samples
from faultlens.core.evaluation.copies import find_copies
from faultlens.core.evaluation.leaks import among
from faultlens.core.results.copies import Likeness, are_beyond_chance
from faultlens.core.results.measures import LEAKED, REPLAYED, SHORTCUT
from faultlens.core.results.requirements import meets
from faultlens.core.results.rules import Rule
from faultlens.core.studies.runner.subject import DataSubject, SampledSubject, TrainingSubject

_NOT_FLATTERED = (REPLAYED.name, LEAKED.name, SHORTCUT.name)  # a suite has images of its own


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


def with_copies(subject: SampledSubject, rules: Sequence[Rule], ctx: Context) -> SampledSubject:
    """Return it with near copies found too. The few that may be mere look-alikes count as leaked only for a gate."""
    split = subject.request.split
    train = subject.resources.reference if split == "test" else None
    leaked = frozenset[str]()
    if split == "test":
        leaked = subject.leaked_among(subject.samples, train, decode=False)  # the search below compares the pixels
    if split == "test" and subject.request.reference is not None:
        leaked |= subject.leaked_among(subject.samples, subject.data.train, decode=True)
    in_full = bool(leaked) or any(rule.about == LEAKED for rule in rules)
    copies = find_copies(subject.samples, split, train, ctx, in_full=in_full)
    pairs = copies.table[copies.table["other_split"] != split]
    leaked |= frozenset(pairs.loc[pairs["kind"] != Likeness.NEAR, "image"])
    near = pairs[~pairs["image"].isin(leaked)].drop_duplicates("image")
    may_be_chance = not leaked and not are_beyond_chance(near["label"].tolist(), subject.samples.labels.tolist())
    if rules or not may_be_chance:
        leaked |= frozenset(near["image"])
    return replace(subject, leaked=leaked, leaks_may_be_chance=may_be_chance, copies=copies)


def leak_caveats(
    subject: SampledSubject, measures: Sequence[str], others: Mapping[str, Any], rules: Sequence[Rule]
) -> Iterator[Caveat]:
    """`measures` are the run's figures, and `others` those that the images which are not leaked give."""
    if subject.leaks_may_be_chance:  # so they are worth a word only where they decide a rule
        measures = [one.measure for one in rules if one.measure in others and not meets(one, others[one.measure])]
    flattered = tuple(name for name in measures if name not in _NOT_FLATTERED)
    if subject.leaks_may_be_chance and not flattered:
        return
    text = _how_many(subject.leaked, len(subject.samples))
    if subject.copies and (subject.copies.table.query("other_split == 'train'")["kind"] == Likeness.NEAR).any():
        text += " That counts near copies, which an audit shows side by side."
    if "clean" in others:
        text += f" Without them, {counts(others['clean'])} are right. A rule must hold without them too."
    if subject.spec.trained_on:
        text += " `evaluate` leaves out those that trained this model with --set held_out=true."
    yield Caveat(Code.LEAKED_IMAGES, text, only=flattered)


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
