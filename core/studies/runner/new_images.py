"""What `monitor`, and the commands that go on from it, know of the new images and their reference."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import pandas as pd
import torch

from faultlens.core.base import UserError
from faultlens.core.base.method import UNCHANGED
from faultlens.core.base.phrases import plural
from faultlens.core.engine import Context, Data, Samples
from faultlens.core.engine.pixels import to_bytes
from faultlens.core.inputs.data.groups import with_groups
from faultlens.core.inputs.data.identity import content_digests
from faultlens.core.inputs.models.operating_point import operating_point_of
from faultlens.core.store.case_writer import CaseWriter
from faultlens.core.store.run import Run
from faultlens.core.store.writer import RunWriter
from faultlens.core.studies.runner.subject import ModelSubject

_CPU = torch.device("cpu")
_STORED_AT_ONCE = 32


def labelled_reference(subject: ModelSubject) -> Data:
    """Return the images of `--reference`, labelled as the model is asked."""
    reference = subject.resources.reference_data
    info = subject.model.info
    if info.output_column is not None and reference.classes != info.classes:
        reference = reference.as_yes_or_no(info.output_column, info.classes[1])
    if reference.labels_needed > len(info.classes):
        raise UserError(f"The reference has {reference.labels_needed} classes, but the model has {len(info.classes)}.")
    if group := subject.request.group:
        try:
            return with_groups(reference, group)
        except UserError:  # only the new images come in groups
            return reference
    return reference


def images_of(monitor: Run, subject: ModelSubject) -> Samples:
    """Return the images of an earlier run, in its order. They must be as they were, or its labels would be others'."""
    table = monitor.table("images")
    every = subject.data.test
    places = pd.Index(every.ids).get_indexer(pd.Index(table["image"]))
    samples = every.take(torch.tensor(places[places >= 0]))
    changed = int((places < 0).sum()) + int((table["digest"][places >= 0] != content_digests(samples)).sum())
    if changed:
        raise UserError(
            f"{plural(changed, 'image')} of run {monitor.id} changed or went missing in {subject.data.name} since. "
            "Put them back, or monitor the images again."
        )
    return samples


def store_for_labelling(
    subject: ModelSubject, samples: Samples, table: pd.DataFrame, ctx: Context, out: RunWriter
) -> None:
    """Store new images as cases, in this order. `table` has their predictions, and any scores."""
    model = subject.model
    info = model.info
    about: dict[str, Any] = {"model": info.name, "classes": info.classes, "shape": info.shape, "unlabelled": True}
    about |= {"threat": subject.threat.describe(), "weights_sha256": model.fingerprint()}
    about |= {"data": subject.data.name, "split": subject.request.split}
    if info.rule.threshold is not None:
        about["decision"] = asdict(operating_point_of(info))
    scores = table.reindex(columns=["confidence", "deepgini", "zol", "fol", "fol_exact"]).reset_index(drop=True)
    predictions = table["prediction"].to_numpy()
    names: Sequence[str] = samples.ids
    cases = pd.DataFrame({"case": names, "seed": names, "method": UNCHANGED, "chain": ""}).join(scores)
    cases = cases.assign(label=predictions, prediction=predictions, seed_confidence=scores["confidence"])
    cases = cases.assign(l0=0.0, l2=0.0, linf=0.0, ssim=1.0, repaired=False)
    with CaseWriter(out.cases_folder(), about) as writer:
        for batch in samples.batches(_STORED_AT_ONCE, _CPU):
            ctx.check()
            pixels = to_bytes(batch.x).numpy()
            writer.add(pixels, pixels, cases.iloc[batch.places.numpy()])


def with_labels(samples: Samples, labels: "pd.Series[int]") -> Samples:
    """Return the images that `labels` names, under those labels."""
    chosen = samples.take(torch.tensor(pd.Index(samples.ids).get_indexer(labels.index), dtype=torch.long))
    return replace(chosen, labels=torch.tensor(labels.tolist(), dtype=torch.long))
