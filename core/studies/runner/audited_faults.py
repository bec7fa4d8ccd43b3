"""Turns what an audit found on test images into what a repair can train against on other images."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import pandas as pd
import torch

from faultlens.core.base import Caveat, Code, UserError
from faultlens.core.base.method import UNCHANGED
from faultlens.core.checks.clean_pass import classify
from faultlens.core.checks.columns import by_columns
from faultlens.core.checks.groupings import Grouping, by_features, by_qualities
from faultlens.core.checks.label_file import decimal_mark, other_columns
from faultlens.core.checks.label_noise import rules_out
from faultlens.core.engine import Context, Corruption, Samples
from faultlens.core.engine.inspection import sanity
from faultlens.core.engine.judge import driver
from faultlens.core.engine.kinds import registry
from faultlens.core.engine.kinds.trainer import Faults
from faultlens.core.engine.samples import is_small
from faultlens.core.evaluation.shortcuts import MIN_PAIRS, CueTest
from faultlens.core.inputs.data.identity import content_digests
from faultlens.core.methods.cues.slots import Slot
from faultlens.core.results.audit import Slice, SliceKind
from faultlens.core.results.copies import TABLE as DUPLICATES
from faultlens.core.results.measures import class_keys, class_measure
from faultlens.core.results.migrations import upgraded_audit
from faultlens.core.results.shortcuts import CarriedCue, Cue
from faultlens.core.store import cue_verdicts
from faultlens.core.store.reviews import Reviews
from faultlens.core.store.run import Run
from faultlens.core.studies.runner.subject import ModelSubject, TrainingSubject

_MIN_TRAINING_IMAGES = 10
_DONORS_OF_THUMBNAILS = 256
_DONORS_OF_PHOTOGRAPHS = 48
_MAX_SLICES = 4
_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Found:
    """The findings that are to be repaired."""

    cues: list[CarriedCue]
    slices: dict[str, Slice | int]  # by name; a number is a whole class
    corruptions: tuple[Corruption, ...]
    has_wrong_labels: bool


@dataclass(frozen=True, kw_only=True)
class RepairSubject(TrainingSubject):
    audit: Run
    found: Found


def split_for_repair(subject: ModelSubject, against: Collection[str]) -> RepairSubject:
    """The training images hold no audited image, nor a copy of one. The test images have the reviewers' labels."""
    if subject.request.cases is None:
        raise UserError("A repair trains against what an audit found. Give that audit's run as --cases.")
    audit = subject.loader.workspace.find(subject.request.cases)
    if audit.study != "audit" or not audit.is_done or not audit.summary.get("labelled", True):
        raise UserError(f"Run {audit.id} is no finished audit of labelled images, which is what a repair takes.")
    if tuple(audit.summary["classes"]) != tuple(subject.model.info.classes):
        raise UserError(f"The audit {audit.id} is of a model with other classes.")
    if not (subject.data.labelled and subject.resources.reference_data.labelled):
        raise UserError("A repair needs labels for the training images and for the test images.")
    digests = audit.table("images").set_index("image")["digest"]
    pairs = audit.table(DUPLICATES).query("other_split == 'train'") if DUPLICATES in audit.table_names() else None
    if not any(one["code"] == Code.LEAKED_IMAGES.word for one in audit.summary.get("caveats", ())):
        pairs = None  # they are no more than look-alikes explain
    given = subject.resources.reference
    pool = given or subject.data.test
    is_audited = torch.tensor(pd.Index(content_digests(pool)).isin(digests))
    if given is None and pool.groups is not None:
        is_audited = torch.isin(pool.groups, pool.groups[is_audited])
    train = pool.take(~is_audited).without(set() if pairs is None else set(pairs["other"]))
    if len(train) < _MIN_TRAINING_IMAGES:
        raise UserError(
            f"A repair never trains on the audited images, and {subject.data.name} has only {len(train):,} others. "
            "Audit the test split of data that has a training split too, or give training images as --reference."
        )
    test = subject.data.test if given else pool.take(is_audited)
    leaked = subject.leaked_among(test, given, decode=False) | set(() if pairs is None else pairs["image"])
    corrections = _corrections(audit, digests)
    labels = [corrections.get(*pair) for pair in zip(content_digests(test), test.labels.tolist(), strict=True)]
    test = replace(test, labels=torch.tensor(labels))
    unseen = test.without(leaked) or test
    reported = subject.limited(unseen, "test")
    return RepairSubject(
        **vars(subject),
        train=train,
        test=reported,
        all_test=unseen,
        leaked=leaked.intersection(test.ids),
        cases=None,
        case_samples=None,
        audit=audit,
        found=_found(audit, against, has_wrong_labels=bool(corrections)),
    )


def _corrections(audit: Run, digests: "pd.Series[str]") -> dict[str, int]:
    cases = Reviews(audit).annotated(audit.cases())
    moved = cases[(cases["method"] == UNCHANGED) & (cases["label"] != cases["seed_label"])]
    return dict(zip(digests[moved["seed"]], moved["label"].tolist(), strict=True))


def _found(audit: Run, against: Collection[str], *, has_wrong_labels: bool) -> Found:
    result = upgraded_audit(audit.summary)
    cues = [
        cue
        for cue in result["shortcuts"] + result["shown_regions"]
        if cue_verdicts.is_shortcut(audit, cue["number"], bool(cue["sign"]))
    ]
    cues = cues if "shortcuts" in against else []
    weak = [one for one in result["weak_slices"] if not one["explained_by"]]
    keys = class_keys(result["classes"])
    labels = [int(audit.table("slices")["code"][one["number"]]) for one in weak if one["kind"] == SliceKind.CLASS]
    for key in result.get("guarded", ()):  # its misses are a finding, whether or not they are beyond chance
        if (recall := result["scores"].get(class_measure("recall", key))) and recall["count"] < recall["total"]:
            labels.insert(0, keys.index(key))
    labels = [label for label in dict.fromkeys(labels) if label not in (cue["label"] for cue in cues)]
    slices: dict[str, Slice | int] = {one["name"]: one for one in weak if one["kind"] == SliceKind.COLUMN}
    slices |= {f"class {keys[label]}": label for label in labels}
    slices |= {one["name"]: one for one in weak if one["kind"] in (SliceKind.QUALITY, SliceKind.CLUSTER)}
    named = [one["hardening"].get("corruptions", "") for one in result["findings"] if one["hardening"]]
    names = next(filter(None, named), "").split(",")
    corruptions = tuple(kind() for kind in registry.classes() if issubclass(kind, Corruption) and kind.name in names)
    found = Found(
        cues=cues,
        slices=dict(list(slices.items())[:_MAX_SLICES]) if "slices" in against else {},
        corruptions=corruptions if "corruptions" in against else (),
        has_wrong_labels=has_wrong_labels and "labels" in against,
    )
    if not any(vars(found).values()):
        raise UserError(
            f"The audit {audit.id} has nothing to repair among: {', '.join(against)}. A dismissed cue does not count, "
            "and labels count once they have been corrected in Review."
        )
    return found


def faults_of(subject: RepairSubject, ctx: Context) -> tuple[Faults, Faults]:
    """Return the faults among the training images, and the same among the test images."""
    found = subject.found
    cue_test = CueTest(subject.model, ctx, has_gradients=sanity.has_gradients(subject.model, subject.train, ctx))
    slots = [_slot(cue, subject, cue_test, ctx) for cue in found.cues]
    slices = [_members(weak, subject, ctx) for weak in found.slices.values()]
    for name, (like, _) in zip(found.slices, slices, strict=True):
        text = f"No training image is like those of {name}, so no training can repair it. Collect some."
        ctx.warn(Caveat(Code.TRAINING_NOTE, text), when=not like)
    doubted = _doubted(subject, ctx) if found.has_wrong_labels else frozenset[str]()
    training, testing = (
        Faults(
            cues=[_located(slot, images, subject, cue_test, ctx) for slot in slots],
            slices=[sides[side] for sides in slices],
            corruptions=found.corruptions,
            doubted=doubted,
        )
        for side, images in enumerate((subject.train, subject.all_test))
    )
    return training, testing


def _slot(cue: CarriedCue, subject: RepairSubject, cue_test: CueTest, ctx: Context) -> Slot:
    train, label = subject.train, cue["label"]
    count = _DONORS_OF_THUMBNAILS if is_small(train.shape) else _DONORS_OF_PHOTOGRAPHS
    own, others = (
        train.take(mask).split(count, ctx.rng("donors"))[0] for mask in (train.labels == label, train.labels != label)
    )
    own = own.take(driver.predict(subject.model, own, ctx.without_progress()) == label)
    if min(len(own), len(others)) < MIN_PAIRS:
        raise UserError(
            f"A repair learns the cue from {MIN_PAIRS} training images of {cue['class']} that the model has "
            "correct, and as many others. There are fewer."
        )
    with_cue, plain = (some.load(torch.arange(len(some)), _CPU).x for some in (own, others))
    corners = torch.zeros(len(own), 2, dtype=torch.long)
    if cue["cue"] == Cue.REGION:
        corners = _corners(own, label, plain, cue_test, ctx)
    return Slot.of(label, cue["cue"], with_cue, plain, corners, at_one_place=cue["sign"] == "one place")


def _located(slot: Slot, images: Samples, subject: RepairSubject, cue_test: CueTest, ctx: Context) -> Slot:
    """Find a region that may lie anywhere in each image of its class. One that the model misses has no cue."""
    if slot.swap:
        return slot
    own = images.take(images.labels == slot.label)
    own = own.take(driver.predict(subject.model, own, ctx.without_progress()) == slot.label)
    if len(own) == 0:
        return slot
    corners = _corners(own, slot.label, slot.plain, cue_test, ctx)
    return replace(slot, own_corners=dict(zip(own.ids, corners, strict=True)))


def _corners(images: Samples, label: int, plain: torch.Tensor, cue_test: CueTest, ctx: Context) -> torch.Tensor:
    batches = images.batches(len(plain), ctx.device)
    return torch.cat([cue_test.windows_of(one.x, label, plain[: len(one.x)].to(ctx.device)).cpu() for one in batches])


def _members(weak: Slice | int, subject: RepairSubject, ctx: Context) -> tuple[frozenset[str], frozenset[str]]:
    """Return the ids of the training images that are like the slice, and of the test images that are in it."""
    train, test = subject.train, subject.all_test
    if isinstance(weak, int):
        return frozenset(train.take(train.labels == weak).ids), frozenset(test.take(test.labels == weak).ids)
    row = subject.audit.table("slices").iloc[weak["number"]]
    digests = subject.audit.table("images")["digest"]
    own_digests = pd.Series(content_digests(test))
    is_member = own_digests.isin(digests[subject.audit.table("slice_members")[row["grouping"]] == row["code"]])
    # Both sets are divided anew, and a training image belongs where most of the audited ones beside it do.
    is_like = torch.zeros(len(train), dtype=torch.bool)
    for grouping in _groupings(row["kind"], row["source"], subject, ctx):
        codes = pd.Series(grouping.codes)
        shares = is_member[own_digests.isin(digests)].groupby(codes[: len(test)]).mean()
        is_like |= torch.tensor(codes[len(test) :].isin(shares.index[shares >= 0.5]).to_numpy())
    is_in = torch.tensor(is_member.to_numpy())
    if (within := row.get("within", -1)) >= 0:
        is_like, is_in = is_like & (train.labels == within), is_in & (test.labels == within)
    return frozenset(train.take(is_like).ids), frozenset(test.take(is_in).ids)


def _groupings(kind: str, source: str, subject: RepairSubject, ctx: Context) -> list[Grouping]:
    """Divide the test images and then the training images, as the audit divided its own."""
    both = subject.all_test + subject.train
    if kind == SliceKind.COLUMN:
        sides = ((subject.data, subject.all_test), (subject.resources.reference_data, subject.train))
        cells = pd.concat([other_columns(*side) for side in sides], ignore_index=True).reindex(columns=[source])
        return list(by_columns(cells.fillna(""), both.labels.numpy(), None, decimal_mark(subject.data)))
    seen = classify(subject.model, both, ctx.without_progress())
    if kind == SliceKind.QUALITY:
        return [grouping for grouping in by_qualities(seen) if grouping.source == source]
    return list(by_features(seen.features, ctx.derive("clusters")))


def _doubted(subject: RepairSubject, ctx: Context) -> frozenset[str]:
    """A person found wrong labels among the test images, so training images whose label the model rules out go."""
    train = subject.train
    seen = classify(subject.model, train, ctx.without_progress())
    is_doubted = torch.tensor(rules_out(seen.label_probability, len(subject.model.info.classes)))
    return frozenset(train.take(is_doubted & ~torch.isin(train.labels, torch.tensor(subject.guarded).long())).ids)
