"""`faultlens study prioritisation`: the use that the papers' scores may really have."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from faultlens.core.base import option, rate
from faultlens.core.checks.clean_pass import classify
from faultlens.core.checks.groupings import by_features
from faultlens.core.engine import Context, Corruption, Samples, register
from faultlens.core.engine.kinds.selector import Selector
from faultlens.core.engine.samples import InMemory
from faultlens.core.evaluation.picking import pick
from faultlens.core.evaluation.ranking import scores_at_prediction, spread_picks
from faultlens.core.methods.corruptions.sets import BUILT_IN
from faultlens.core.methods.metrics.case_scores import deepgini
from faultlens.core.results.experiments import APFD, FIRST_TENTH, MISTAKES_FOUND
from faultlens.core.studies.experiments.framework.experiment import Experiment
from faultlens.core.studies.experiments.framework.task import Row, Task, TaskResult, points
from faultlens.core.studies.experiments.framework.testbed import Testbed
from faultlens.core.studies.runner.subject import TrainingSubject

_QUICK_TEST = 1500
_STEPS = 100  # in which a strategy orders the images
_SHARES = (0.05, 0.1, 0.2, 0.3, 0.5, 0.75)
_SEVERITY = 3
_PASSES_PER_IMAGE = 3
_SETS = {"Clean images": False, "Corrupted images": True}


@register
class Prioritisation(Experiment):
    """Which strategy finds a model's mistakes soonest, among images that have no label?"""

    name = "prioritisation"
    title = "What to label first"
    paper = "Feng et al., DeepGini; Kim et al., Surprise Adequacy"
    strategies: tuple[Selector, ...] = option((), help="The strategies to compare.")
    repeats: int = option(3, low=1, help="The test images are dealt into this many batches.")

    def test_images(self) -> int:
        return _QUICK_TEST

    def tasks(self, testbed: Testbed, subject: TrainingSubject) -> list[Task]:
        passes = _PASSES_PER_IMAGE * len(testbed.test) + len(testbed.train) / 2
        return [
            Task(title.split()[0].lower(), partial(_ranked, self.strategies, self.repeats, title), passes)
            for title in _SETS
        ]


def apfd(is_wrong: NDArray[np.bool_], places: NDArray[np.float64]) -> float:
    """Return the average percentage of faults detected (Rothermel et al.). `places` count from 1."""
    return float(1 - places[is_wrong].mean() / len(places) + 1 / (2 * len(places)))


def places_by(selector: Selector, pool: pd.DataFrame, ctx: Context) -> NDArray[np.float64]:
    """Return each image's place in the order of labelling. Those that are picked in one step share their mean place."""
    places = np.empty(len(pool))
    left = pool.reset_index(drop=True)
    for step in np.array_split(np.arange(1, len(pool) + 1), min(_STEPS, len(pool))):
        picked = left.index[pick(selector, left, len(step), ctx.child(len(left)))]
        places[picked] = step.mean()
        left = left.drop(picked)
    return places


def _ranked(selectors: tuple[Selector, ...], repeats: int, title: str, testbed: Testbed, ctx: Context) -> TaskResult:
    images = _corrupted(testbed.test, BUILT_IN, ctx) if _SETS[title] else testbed.test
    seen = classify(testbed.model, images, ctx, keep_scores=True)
    predicted = replace(images, labels=torch.tensor(seen.predictions).clamp_min(0))
    pool = scores_at_prediction(testbed.model, predicted, [one.score for one in selectors], testbed.threat, ctx)
    kinds = next(by_features(seen.features, ctx.derive("kinds")), None)
    pool = pool.assign(
        case=images.ids, deepgini=deepgini(torch.tensor(seen.scores)).numpy(), kind=kinds.codes if kinds else 0
    )
    pool["is_wrong"] = seen.predictions != images.labels.numpy()
    batches = np.array_split(np.random.default_rng(ctx.derive("batches")).permutation(len(pool)), repeats)
    rows = [
        row
        for repeat, batch in enumerate(batches)
        for selector in selectors
        if pool["is_wrong"].iloc[batch].any()
        for row in _points(selector, pool.iloc[batch], title, repeat, ctx.child(repeat))
    ]
    return TaskResult({"results": rows})


def _points(selector: Selector, pool: pd.DataFrame, title: str, repeat: int, ctx: Context) -> list[Row]:
    is_wrong = pool["is_wrong"].to_numpy()
    places = places_by(selector, pool, ctx)
    rows = points(APFD, selector.name, {title: apfd(is_wrong, places)}, repeat=repeat)
    for share in _SHARES:
        found = rate(int((is_wrong & (places <= share * len(pool))).sum()), int(is_wrong.sum()))
        rows += points(MISTAKES_FOUND, selector.name, {title: found}, share, repeat)
    picks = spread_picks(selector, pool, max(1, len(pool) // 10), ctx)
    return rows + points(
        FIRST_TENTH, selector.name, {title: rate(int(is_wrong[picks].sum()), len(picks))}, repeat=repeat
    )


def _corrupted(images: Samples, corruptions: tuple[Corruption, ...], ctx: Context) -> Samples:
    """Each image gets one of the corruptions, in turn."""
    pixels = torch.empty(len(images), *images.shape)
    for number, corruption in enumerate(corruptions):
        own = torch.arange(len(images))[number :: len(corruptions)]
        for batch in images.batches(ctx.batch_size, ctx.device, own):
            pixels[batch.places] = corruption.render(batch.x, _SEVERITY, ctx.for_images(batch.ids)).cpu()
    return replace(images, source=InMemory(pixels), rows=torch.arange(len(images)))
