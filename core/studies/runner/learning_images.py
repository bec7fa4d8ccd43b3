"""Images for a generator to learn on, none of which is in the figure that it is then scored by."""

from dataclasses import dataclass

import torch

from faultlens.core.base import UserError
from faultlens.core.engine import Context, Samples
from faultlens.core.studies.runner.subject import SampledSubject


@dataclass(frozen=True)
class LearningImages:
    images: Samples
    split: str  # that they are from
    taken_from_sample: int  # how many would otherwise have been scored


def set_aside(subject: SampledSubject, most: int) -> tuple[LearningImages, Samples]:
    """Return up to `most` images to learn on, and those of the sample that are left to be scored.

    Training images serve if there are any, and otherwise those that `--limit` left out. Where those are too few, the
    sample gives up some, but keeps half of all.
    """
    ctx = Context(seed=subject.request.seed).child("learning images")
    scored = subject.samples
    split = subject.request.split
    if split == "test" and subject.data.train is not None:
        split = "train"
        learning, _ = subject.data.train.split(most, ctx.rng("spare"))
    else:
        whole = subject.whole_split()
        spare = whole.without(set(scored.ids))
        learning, _ = spare.split(most, ctx.rng("spare"))
        lacking = min(most, len(whole) // 2) - len(learning)
        if lacking > 0:
            given_up, scored = scored.split(lacking, ctx.rng("sample"))
            learning = learning + given_up if len(learning) else given_up

    copies = set(scored.digests())  # the same picture may stand under two names
    learning = learning.take(torch.tensor([digest not in copies for digest in learning.digests()], dtype=torch.bool))
    if len(learning) == 0:
        raise UserError(
            f"One change for all images is learnt on some and scored on others, but {subject.data.name} has no "
            "different image left to learn on. Give more images."
        )
    return LearningImages(learning, split, len(subject.samples) - len(scored)), scored
