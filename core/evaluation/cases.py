"""Stores failures as cases with their scores, and reads them back as images."""

import hashlib
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from faultlens.core.engine import Classifier, Context, Generator, Samples, Threat
from faultlens.core.engine.decision import predicted
from faultlens.core.engine.judge import driver
from faultlens.core.engine.judge.outcome import Outcome
from faultlens.core.engine.judge.rounding import Failures
from faultlens.core.engine.pixels import to_bytes
from faultlens.core.engine.runtime.checkpoints import CheckpointFolder
from faultlens.core.engine.speed.tuning import tuned_copy
from faultlens.core.inputs.models.operating_point import operating_point_of
from faultlens.core.methods.metrics.case_scores import deepgini, distances, loss_scores
from faultlens.core.methods.metrics.ssim import ssim, window_size
from faultlens.core.store.case_writer import CaseWriter
from faultlens.core.store.cases import CaseSet


def collect(
    model: Classifier,
    generator: Generator,
    samples: Samples,
    threat: Threat,
    ctx: Context,
    folder: Path,
    **about: Any,
) -> tuple[Outcome, CaseSet]:
    """Run `generator`, and store every failure in `folder` with its scores and distances."""
    seeds = hashlib.sha256(repr(samples.ids).encode()).hexdigest()  # cases of other seeds are not this work's
    with storing(model, threat, ctx, folder, seeds_sha256=seeds, **about) as sink:
        outcome = driver.generate(model, generator, samples, threat, ctx, sink)
    return outcome, CaseSet(folder)


@contextmanager
def storing(
    model: Classifier, threat: Threat, ctx: Context, folder: Path, **about: Any
) -> Iterator[driver.FailureSink]:
    """Yield what the driver hands its failures to."""
    info = model.info
    about = {"model": info.name, "classes": info.classes, "shape": info.shape, "threat": threat.describe(), **about}
    about |= {"weights_sha256": model.fingerprint(), "ssim_window": window_size(*info.shape[1:])}
    if info.rule.threshold is not None:
        about["decision"] = asdict(operating_point_of(info))
    score = partial(_scores, threat)
    with CaseWriter(folder, about, go_on=True) as writer, _Scribe(is_beside=ctx.backend.is_accelerator) as scribe:

        def keep(failures: Failures) -> None:
            images, seeds = (to_bytes(x).cpu().numpy() for x in (failures.images, failures.seeds))
            table = _table(failures, failures.scores or score(model, failures, ctx))
            scribe.do(partial(writer.add, images, seeds, table))

        def before_checkpoint() -> None:
            scribe.wait()
            writer.before_checkpoint()

        yield driver.FailureSink(keep, CheckpointFolder(writer.checkpoints, before_checkpoint), score)


class _Scribe:
    """Writes one thing at a time: in a thread beside the search, where that does not need the CPU itself."""

    def __init__(self, *, is_beside: bool) -> None:
        self._thread = ThreadPoolExecutor(1) if is_beside else None
        self._writing: Future[None] | None = None

    def __enter__(self) -> "_Scribe":
        return self

    def __exit__(self, *_: object) -> None:
        if self._thread:
            self._thread.shutdown()
        self.wait()

    def do(self, write: Callable[[], None]) -> None:
        self.wait()
        if self._thread:
            self._writing = self._thread.submit(write)
        else:
            write()

    def wait(self) -> None:
        """Raise whatever the last write did, such as a full disk."""
        if self._writing:
            self._writing.result()
            self._writing = None


def as_samples(cases: CaseSet, *, seeds: bool = False) -> Samples:
    """Return the stored cases, or else their seeds, under the true labels and in the order of the case table."""
    table = cases.columns("case", "label")
    labels = torch.tensor(table["label"].to_numpy(dtype=np.int64))
    return Samples(_StoredImages(cases, seeds), torch.arange(len(table)), labels, tuple(table["case"].tolist()))


def for_training(cases: CaseSet, rows: NDArray[np.int64] | None = None) -> Samples:
    """Return these rows, or all, ordered by id: training must not depend on the batch size that made them."""
    samples = as_samples(cases)
    chosen = range(len(samples)) if rows is None else rows.tolist()
    return samples.take(torch.tensor(sorted(chosen, key=samples.ids.__getitem__), dtype=torch.long))


@dataclass(frozen=True)
class _StoredImages:
    cases: CaseSet
    seeds: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.cases.about["shape"])

    def read(self, rows: Tensor) -> Tensor:
        read = self.cases.seeds if self.seeds else self.cases.images
        return torch.from_numpy(read(rows.numpy()))


def _scores(threat: Threat, model: Classifier, failures: Failures, ctx: Context) -> dict[str, Tensor]:
    """Predictions and confidences are the judge's. Only the loss and its gradient come from the tuned copy."""
    tuned = tuned_copy(model, failures.seeds)
    images = failures.images
    seeds = failures.seeds
    return {
        "label": failures.labels,
        "prediction": predicted(failures.logits),
        "confidence": tuned.rule.confidence(failures.logits),
        "seed_confidence": tuned.rule.confidence(failures.seed_logits),
        **distances(images, seeds),
        "ssim": ssim(images, seeds),
        **loss_scores(tuned, images, seeds, failures.labels, threat, ctx),
        "deepgini": deepgini(tuned.rule.scores(failures.logits)),
        "repaired": failures.repaired,
    }


def _table(failures: Failures, scores: dict[str, Tensor]) -> pd.DataFrame:
    names = {"case": failures.names, "seed": failures.seed_ids, "chain": failures.chains or ""}
    arrays = {name: values.cpu().numpy() for name, values in scores.items()}
    return pd.DataFrame({**names, "method": failures.method, **arrays, **failures.details})
