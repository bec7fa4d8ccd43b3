"""Accuracy under corruptions as a run stores it: cases, tables, and one image to show."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from faultlens.core.base import Rate, rate, share
from faultlens.core.base.rates import clustered_rate
from faultlens.core.engine import Classifier, Context, Corruption, Samples
from faultlens.core.engine.balls import Unbounded
from faultlens.core.engine.decision import predicted
from faultlens.core.engine.judge.variants import Variants, judge_variants
from faultlens.core.engine.kinds.corruption import SEVERITIES
from faultlens.core.engine.pixels import to_bytes
from faultlens.core.evaluation.cases import storing
from faultlens.core.results.per_image import variant_column
from faultlens.core.store.writer import RunWriter

_CORRUPTIONS_SHOWN = 3


def measure_corruptions(
    model: Classifier,
    samples: Samples,
    corruptions: Sequence[Corruption],
    severities: Sequence[int],
    ctx: Context,
    folder: Path,
    **about: Any,
) -> Variants:
    """Judge every variant, and store the mildest failing one of each image and corruption in `folder`."""
    with storing(model, Unbounded(), ctx, folder, **about) as sink:
        return judge_variants(model, samples, corruptions, severities, ctx, sink)


def by_corruption(variants: Variants) -> dict[str, list[Rate]]:
    """Return five rates for each corruption. That of a severity which was not tried is 0 of 0."""
    tested = int(variants.tested.sum())
    right = variants.right[variants.tested].sum(0).tolist()
    found = {}
    for corruption, counts in zip(variants.corruptions, right, strict=True):
        tried = {severity: rate(count, tested) for severity, count in zip(variants.severities, counts, strict=True)}
        found[corruption.name] = [tried.get(severity, rate(0, 0)) for severity in SEVERITIES]
    return found


def variant_table(variants: Variants, samples: Samples, values: Tensor) -> pd.DataFrame:
    """Return `values` [N, corruptions, severities] of the tested images, with a column for each variant."""
    names = [variant_column(one.name, severity) for one in variants.corruptions for severity in variants.severities]
    table = pd.DataFrame(values[variants.tested].flatten(1).numpy(), columns=names)
    table.insert(0, "image", pd.Series(samples.take(variants.tested).ids, dtype="str"))
    return table


def store_tables(variants: Variants, model: Classifier, samples: Samples, ctx: Context, out: RunWriter) -> None:
    """Store `variants`, `by_severity`, `corrupted_by_class`, and `ladders` with its pictures."""
    tested = samples.take(variants.tested)
    right = variants.right[variants.tested]
    out.table("variants", variant_table(variants, samples, variants.right))
    out.table("by_severity", pd.DataFrame(_by_severity(variants)))
    classes = _by_class(tested.labels, variants.clean[variants.tested], right, model.info.classes)
    out.table("corrupted_by_class", pd.DataFrame(classes))
    _store_ladders(variants, model, samples, ctx, out)


def ladder(model: Classifier, x: Tensor, corruption: Corruption, ctx: Context) -> tuple[Tensor, Tensor]:
    """Return one image [1, C, H, W] as it is and at each severity, and the logits for all six."""
    images = torch.cat([x, *(corruption.render(x, severity, ctx) for severity in SEVERITIES)])
    return images, torch.cat([model.logits(some) for some in images.split(ctx.batch_size)])


def _by_severity(variants: Variants) -> Iterator[dict[str, Any]]:
    for name, rates in by_corruption(variants).items():
        for severity in variants.severities:
            yield {"corruption": name, "severity": severity, **rates[severity - 1]}


def _by_class(labels: Tensor, clean: Tensor, right: Tensor, names: Sequence[str]) -> Iterator[dict[str, Any]]:
    right_variants = right.sum((1, 2))
    for label in labels.unique().tolist():
        own = labels == label
        rates = {
            "clean": rate(int(clean[own].sum()), int(own.sum())),
            "corrupted": clustered_rate(right_variants[own].tolist(), right[0].numel()),
        }
        for measure, value in rates.items():
            yield {"label": label, "name": names[label], "measure": measure, **value}


def _store_ladders(variants: Variants, model: Classifier, samples: Samples, ctx: Context, out: RunWriter) -> None:
    """Store a typical image under the worst corruptions: of those that are right, the one of median accuracy."""
    places = (variants.tested & variants.clean).nonzero()[:, 0]
    if len(places) == 0:
        return
    ranked = places[variants.right[places].sum((1, 2)).argsort(stable=True)]
    image = samples.load(ranked[len(ranked) // 2, None], ctx.device)
    worst_first = sorted(variants.corruptions, key=lambda one: share(variants.rate([one.name])) or 0)
    pictures = []
    rows = []
    for corruption in worst_first[:_CORRUPTIONS_SHOWN]:
        images, logits = ladder(model, image.x, corruption, ctx.for_images(image.ids))
        pictures.append(to_bytes(images).cpu())
        said = {"prediction": predicted(logits).tolist(), "confidence": model.rule.confidence(logits).tolist()}
        about = {"image": image.ids[0], "label": int(image.y), "corruption": corruption.name}
        rows.append(pd.DataFrame({**about, "severity": (0, *SEVERITIES), **said}))
    out.pictures("ladders", torch.cat(pictures).numpy())
    out.table("ladders", pd.concat(rows, ignore_index=True))
