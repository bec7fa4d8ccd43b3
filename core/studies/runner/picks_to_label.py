"""`select` on a run of `monitor`: the new images that are most worth a label."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch

from faultlens.core.base import Caveat, Code, UserError
from faultlens.core.engine import Context, Samples
from faultlens.core.engine.inspection import sanity
from faultlens.core.engine.kinds.selector import Selector
from faultlens.core.evaluation.ranking import OF_SURPRISE, OF_THE_LOSS, scores_at_prediction, spread_picks
from faultlens.core.methods.selection.strategies import Random
from faultlens.core.results.studies import SelectResult
from faultlens.core.store import labelling
from faultlens.core.store.run import Run
from faultlens.core.store.writer import RunWriter
from faultlens.core.studies.runner.loader import Loader
from faultlens.core.studies.runner.new_images import images_of, store_for_labelling
from faultlens.core.studies.runner.subject import ModelSubject


@dataclass(frozen=True, kw_only=True)
class PickingSubject(ModelSubject):
    pool: pd.DataFrame  # rows of the monitor's table `images`
    predicted: Samples  # the same images, under the model's predictions
    judged: frozenset[str]  # those that have a verdict already


def load_pool(loader: Loader, monitor: Run, selector: Selector) -> PickingSubject:
    """The pool has one image of each item or file."""
    subject = ModelSubject.load(loader)
    if subject.model.fingerprint() != monitor.env["model"]["weights_sha256"] and not subject.spec.is_function:
        raise UserError(f"Run {monitor.id} holds the predictions of another model. Monitor the images with this one.")
    images = monitor.table("images")
    _require_score(selector, images, subject)
    samples = images_of(monitor, subject)
    pool = (
        images[images["prediction"] >= 0]
        .sort_values("priority", ascending=False, kind="stable")
        .drop_duplicates("digest")
    )
    if samples.groups is not None:
        pool = pool[~pd.Series(samples.groups.numpy()[pool.index]).duplicated().to_numpy()]
    judged = frozenset(labelling.every_label(monitor)["image"])
    if judged.issuperset(pool["image"]):
        raise UserError(f"Every image of run {monitor.id} has a verdict already.")
    pool = pool.sort_index()
    predicted = replace(
        samples.take(torch.tensor(pool.index.to_numpy())), labels=torch.tensor(pool["prediction"].to_numpy())
    )
    return PickingSubject(**vars(subject), pool=pool.reset_index(drop=True), predicted=predicted, judged=judged)


def pick_to_label(
    subject: PickingSubject, selector: Selector, count: int, ctx: Context, out: RunWriter
) -> SelectResult:
    pool = subject.pool.assign(case=subject.pool["image"])
    if isinstance(selector, Random):
        pool[selector.score] = np.nan
    elif selector.score not in pool:
        scoring = ctx.phase(0, 0.9, "Scoring the images")
        if selector.score.startswith("fol") and not sanity.has_gradients(subject.model, subject.predicted, ctx):
            raise UserError(f"{selector.title} ranks by FOL, and the model gives no gradients. Try --method deepgini.")
        scores = scores_at_prediction(subject.model, subject.predicted, [selector.score], subject.threat, scoring)
        pool[scores.columns] = scores
    own = set(out.run.cases().table["seed"] if out.run.has_cases else ())  # an earlier attempt's may have labels
    kept = pool[pool["image"].isin(own)]
    pool = pool[~pool["image"].isin([*subject.judged, *own])]
    left = len(kept) + len(pool)
    ctx.warn(
        Caveat(Code.RUN_NOTE, f"{count:,} images were asked for, but only {left:,} are left to label."),
        when=count > left,
    )
    picks = pd.concat([kept, pool.iloc[spread_picks(selector, pool, min(count, left) - len(kept), ctx)]])
    picks = picks.sort_values("priority", ascending=False, kind="stable")
    store_for_labelling(
        subject, subject.predicted.take(torch.tensor(picks.index.to_numpy())), picks, ctx.phase(0.9, 1), out
    )
    out.table(
        "picks", picks[list(dict.fromkeys(["image", "prediction", "confidence", "priority", "kind", selector.score]))]
    )
    return SelectResult(selected=len(picks), pool=left, method=selector.name)


def _require_score(selector: Selector, images: pd.DataFrame, subject: ModelSubject) -> None:
    if isinstance(selector, Random):
        return
    if selector.score not in (*images.select_dtypes("number"), *OF_THE_LOSS, *OF_SURPRISE):
        raise UserError(f"{selector.title} ranks by {selector.score}, which an image without a label does not have.")
    if selector.score in ("deepgini", *OF_THE_LOSS) and not subject.model.rule.has_scores:
        raise UserError(f"{selector.title} needs scores, and the model returns only classes. Try --method random.")
