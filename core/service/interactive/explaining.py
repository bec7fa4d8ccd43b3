"""Why the model says what it does of one image: where it looks, and which training images are nearest."""

from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from faultlens.core.base import UserError
from faultlens.core.base.method import UNCHANGED
from faultlens.core.checks.clean_pass import classify
from faultlens.core.engine import Classifier, Context, Samples
from faultlens.core.engine.inspection import cost
from faultlens.core.engine.losses import input_gradient, log_odds
from faultlens.core.engine.pixels import to_bytes, to_levels, to_unit
from faultlens.core.engine.samples import InMemory
from faultlens.core.evaluation.cases import as_samples
from faultlens.core.evaluation.feature_map import FEATURES, FeatureMap
from faultlens.core.results.feature_map import LANDMARKS
from faultlens.core.results.monitoring import MAP_FEATURES
from faultlens.core.store.run import Run
from faultlens.core.studies.runner.subject import ModelSubject

_NEIGHBOURS = 8
_SEARCHED = {cost.SMALL: 60_000, cost.MEDIUM: 5000, np.inf: 300}  # training images, by what a pass costs
_NOISY_COPIES = 8
_NOISE = 0.03
_CELLS = 7  # along each side, that are covered in turn where there is no gradient
_MAX_CASES_PLACED = 500
_CPU = torch.device("cpu")


def explained(subject: ModelSubject, ctx: Context, pixels: NDArray[np.uint8], image: str = "") -> dict[str, Any]:
    """`image` names one of the data's images, where `pixels` are only its thumbnail."""
    model = subject.model
    if image and pixels.shape != model.info.shape:
        split = next((one for one in (subject.data.test, subject.data.train) if one and image in one.ids), None)
        if split is None:
            raise UserError(f"The data {subject.data.name} no longer has the image {image}.")
        pixels = to_bytes(split.load(torch.tensor([split.ids.index(image)]), _CPU).x)[0].numpy()
    if pixels.shape != model.info.shape:
        raise UserError(f"{model.info.name} takes images of another size than this picture has.")
    one = Samples.of(InMemory(torch.tensor(pixels)[None]), torch.zeros(1, dtype=torch.long), "picture")
    seen = classify(model, one, ctx, features=FEATURES)
    names = (*model.info.classes, "NaN")
    x = to_unit(torch.tensor(pixels)[None]).to(ctx.device)
    found = {
        "pixels": pixels,
        "prediction": names[seen.predictions[0]],
        "confidence": float(seen.confidence[0]),
        "saliency": _saliency(model, x, max(0, int(seen.predictions[0])), ctx).cpu().numpy(),
    }
    return found | _nearest(subject, torch.from_numpy(seen.features[0]), ctx)


def placed_cases(subject: ModelSubject, ctx: Context, map_run: str, run: str) -> pd.DataFrame:
    """Return where on a map some of a run's cases lie, and where their originals do."""
    workspace = subject.loader.workspace
    explored, cases = workspace.find(map_run), workspace.find(run).cases()
    if tuple(cases.about["shape"]) != subject.model.info.shape:
        raise UserError("Those cases are of another size than the map's images.")
    changed = np.flatnonzero(cases.table["method"] != UNCHANGED)
    rows = torch.tensor(changed[:: -(-len(changed) // _MAX_CASES_PLACED) or 1])
    found = pd.DataFrame({"row": rows.numpy(), "of": len(changed)})
    if len(rows) == 0:
        raise UserError("That run has only clean mistakes. Colour the map by mistake to see those.")
    feature_map = FeatureMap.from_table(explored.table(LANDMARKS))
    own = Context(device=ctx.device, batch_size=ctx.batch_size, seed=explored.request.seed)  # for the same projection
    for columns, seeds in ((["x", "y"], False), (["from_x", "from_y"], True)):
        samples = as_samples(cases, seeds=seeds).take(rows)
        samples = Samples(samples.source, samples.rows, torch.zeros_like(rows), samples.ids)
        found[columns] = feature_map.place(classify(subject.model, samples, own, features=FEATURES).features)
    return found


def map_of_new_images(run: Run) -> pd.DataFrame:
    """Return the places of a monitor's sample of both sets. Both shape the map, so that strange images lie apart."""
    features = run.table(MAP_FEATURES).drop(columns="image").to_numpy(np.float32)
    return pd.DataFrame(FeatureMap.of(features, run.request.seed).place(features), columns=["x", "y"])


def _nearest(subject: ModelSubject, features: Tensor, ctx: Context) -> dict[str, Any]:
    training = subject.resources.reference
    if training is None:
        return {"searched": 0}
    operations = (
        cost.operations(subject.model, training.first(ctx.device)) if subject.model.capabilities.layers else 1e30
    )
    count = next(count for most, count in _SEARCHED.items() if operations < most)
    searched = training.split(count, ctx.rng("neighbours"))[0]
    blank = Samples(searched.source, searched.rows, torch.zeros_like(searched.labels), searched.ids)

    def compute() -> dict[str, Tensor]:
        return {"features": torch.from_numpy(classify(subject.model, blank, ctx, features=FEATURES).features)}

    known = subject.resources.cached(f"features of {count}", subject.model, compute)["features"]
    cosines, places = (known @ features).topk(min(_NEIGHBOURS, len(known)))
    batch = searched.load(places, _CPU)
    data = subject.resources.reference_data
    names = data.classes if data is not subject.data else subject.model.info.classes
    return {
        "searched": len(searched),
        "training": len(training),
        "neighbours": to_bytes(batch.x).numpy(),
        "ids": batch.ids,
        "labels": [names[label] if data.labelled else "" for label in batch.y.tolist()],
        "cosines": cosines.tolist(),
    }


def _saliency(model: Classifier, x: Tensor, label: int, ctx: Context) -> Tensor:
    """Return [H, W] from 0 to 1: SmoothGrad's mean gradient, or else what covering each part of the image does."""
    noisy = x + _NOISE * ctx.noise(torch.randn, (_NOISY_COPIES, *x.shape[1:]), "saliency")
    found = torch.zeros_like(x[:, :1])
    if model.capabilities.gradients:
        gradients = input_gradient(model, noisy, torch.full((len(noisy),), label, device=x.device), ctx)[1]
        found = gradients.abs().mean((0, 1), keepdim=True)
    if not found.any():
        cells = torch.eye(_CELLS**2, device=x.device).view(-1, 1, _CELLS, _CELLS)
        covered = to_levels(torch.where(F.interpolate(cells, x.shape[2:]) > 0, x.mean((2, 3), keepdim=True), x))
        logits = torch.cat([model.logits(some) for some in torch.cat([x, covered]).split(ctx.batch_size)])
        against = log_odds(logits, torch.full((len(logits),), label, device=x.device)).nan_to_num(0)
        found = F.interpolate((against[1:] - against[0]).clamp_min(0).view(1, 1, _CELLS, _CELLS), x.shape[2:])
    reach = max(1, min(x.shape[2:]) // 32)
    found = F.avg_pool2d(found, 2 * reach + 1, stride=1, padding=reach, count_include_pad=False)[0, 0]
    return found / found.max().clamp_min(1e-30)
