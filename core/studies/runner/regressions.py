"""Stores which images a run had, and those that changed since an earlier run."""

import re
from collections.abc import Callable

import pandas as pd
import torch

from faultlens.core.base import Caveat, Code, UserError
from faultlens.core.engine import Context, Samples
from faultlens.core.engine.pixels import to_bytes
from faultlens.core.engine.samples import few_enough
from faultlens.core.inputs.data.identity import content_digests
from faultlens.core.results.comparison import CHANGES, FLIPPED, NO_PICTURE, Comparison, pictures_name
from faultlens.core.results.labels import decision_text
from faultlens.core.results.measures import paired_measure
from faultlens.core.results.per_image import CONTENTS, Images, PerImageResults
from faultlens.core.store.writer import RunWriter

ImagesOf = Callable[[str], Samples]  # the images behind a measure; it raises UserError if they cannot be had

_MAX_THUMBNAILS = 240  # for each measure
_MEASURES_AT_MOST = 4


def store_changes(comparison: Comparison, changes: pd.DataFrame, images_of: ImagesOf, out: RunWriter) -> None:
    """Store the table, and pictures of the worst regressions, so that a report needs neither run nor the data."""
    changes = changes.assign(picture=NO_PICTURE)
    for measure, rows in changes[changes["after"] < changes["before"]].groupby("measure", sort=False):
        try:
            samples = images_of(str(measure))
            channels, height, width = samples.shape
            shown = rows.head(few_enough(_MAX_THUMBNAILS, (_MEASURES_AT_MOST * channels, height, width)))
            pixels = _pixels(samples, shown)
        except UserError as error:
            comparison["no_pictures"] = str(error)
            continue
        out.pictures(pictures_name(str(measure)), pixels.numpy())
        changes.loc[shown.index, "picture"] = range(len(shown))
    changes = changes.drop(columns="digest")
    is_flip = changes["measure"] == FLIPPED
    out.table(CHANGES, changes[~is_flip])
    if is_flip.any():
        out.table(FLIPPED, changes[is_flip])


def warn_of_gaps(comparison: Comparison, first: PerImageResults, second: PerImageResults, ctx: Context) -> None:
    for measure, reason in comparison["not_compared"].items():
        ctx.warn(Caveat(Code.COMPARISON_NOTE, f"{paired_measure(measure).title} was not compared. {reason}"))
    if first.decision != second.decision:
        rules = f"the earlier {decision_text(first.decision)}, and the later {decision_text(second.decision)}"
        ctx.warn(Caveat(Code.COMPARISON_NOTE, f"The two models decide differently: {rules}."))
    is_same_size = first.conditions.shape == second.conditions.shape
    if is_same_size and first.resizing and second.resizing and _spelt(first.resizing) != _spelt(second.resizing):
        ctx.warn(
            Caveat(
                Code.COMPARISON_NOTE,
                f"The two models did not see quite the same pixels: the earlier had {first.resizing}, and the later "
                f"{second.resizing}. That alone can change answers. If it is not meant, give both the same.",
            )
        )
    for sheet in (first, second):
        for measure in comparison["measures"]:
            for doubt in sheet.doubts.get(measure, ()):
                ctx.warn(Caveat(Code.COMPARISON_NOTE, f"Of {sheet.model}, in run {sheet.run[-6:]}: {doubt}"))


def _pixels(samples: Samples, rows: pd.DataFrame) -> torch.Tensor:
    places = {image: place for place, image in enumerate(samples.ids)}
    chosen = samples.take(torch.tensor([places[image] for image in rows["image"] if image in places], dtype=torch.long))
    if content_digests(chosen) != rows["digest"].tolist():
        raise UserError("The images have changed since the run was made.")
    return to_bytes(chosen.load(torch.arange(len(chosen)), torch.device("cpu")).x)


def images_of(samples: Samples) -> Images:
    return Images(ids=list(samples.ids), labels=samples.labels.tolist(), digests=content_digests(samples))


def store_contents(samples: Samples, out: RunWriter) -> None:
    """Store it, if the run's table `images` says which are right. That is all that `compare` asks of a study."""
    names = out.run.table_names()
    if CONTENTS in names or "images" not in names:
        return
    stored = out.run.table("images")
    if "clean" in stored:
        is_hashed = "digest" in stored and tuple(stored["image"]) == samples.ids
        digests = stored["digest"] if is_hashed else content_digests(samples)
        contents = pd.DataFrame({"image": samples.ids, "label": samples.labels.numpy(), "digest": digests})
        out.table(CONTENTS, contents if samples.groups is None else contents.assign(group=samples.groups.numpy()))


def _spelt(resizing: str) -> str:
    """Spell these flags in one way: a crop of 224 is one of 224x224, and bilinear is the usual filter."""
    return re.sub(r"--crop (\d+)x\1\b", r"--crop \1", resizing).replace(" --interpolation bilinear", "")
