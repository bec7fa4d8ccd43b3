"""`faultlens study explore`, whose map the Explore page draws."""

import pandas as pd
import torch

from faultlens.core.checks.clean_pass import class_table, classify, image_table
from faultlens.core.checks.label_noise import store_mistakes
from faultlens.core.engine import Context, register
from faultlens.core.engine.inspection import sanity
from faultlens.core.engine.pixels import thumbnails_of
from faultlens.core.engine.speed.tuning import tuned_copy
from faultlens.core.evaluation.cases import storing
from faultlens.core.evaluation.feature_map import FEATURES, FeatureMap
from faultlens.core.methods.metrics.case_scores import loss_scores
from faultlens.core.results.feature_map import FOL, LANDMARKS, PLACES, THUMBNAILS, ExploreResult
from faultlens.core.store.writer import RunWriter
from faultlens.core.studies.runner.loader import Loader
from faultlens.core.studies.runner.study import QueryingStudy
from faultlens.core.studies.runner.subject import ModelSubject, SampledSubject

_THUMBNAIL_SIDE = 64
_PASSES_PER_IMAGE = 1.5


@register
class Explore(QueryingStudy[SampledSubject]):
    """Which images look alike to the model, and where among them are its mistakes?"""

    name = "explore"
    title = "Explore"

    def prepare(self, loader: Loader) -> SampledSubject:
        return ModelSubject.load(loader).sampled()

    def passes(self, subject: SampledSubject, ctx: Context) -> float:
        return _PASSES_PER_IMAGE * len(subject.samples)

    def run(self, subject: SampledSubject, ctx: Context, out: RunWriter) -> ExploreResult:
        model, samples, data = subject.model, subject.samples, subject.data
        seen = classify(model, samples, ctx.phase(0, 0.3, "Classifying"), features=FEATURES)
        images = image_table(seen, samples, data)
        out.table("images", images)
        out.table("classes", class_table(images, model.info.classes, data.written_labels))
        batches = samples.batches(ctx.batch_size, torch.device("cpu"))
        out.pictures(THUMBNAILS, torch.cat([thumbnails_of(batch.x, _THUMBNAIL_SIDE) for batch in batches]).numpy())
        ctx.phase(0.3, 0.55, "Laying out the map").progress(0, 1)
        feature_map = FeatureMap.of(seen.features, ctx.derive("map"))
        out.table(LANDMARKS, feature_map.table())
        # The page draws the map from here on, while the rest is worked out.
        out.table(
            PLACES, pd.DataFrame(feature_map.place(seen.features), columns=["x", "y"]).assign(labelled=data.labelled)
        )

        with storing(
            model, subject.threat, ctx, out.cases_folder(), data=data.name, split=subject.request.split
        ) as sink:
            if data.labelled:
                store_mistakes(model, samples, images, ctx.phase(0.55, 0.65, "Storing the mistakes"), sink)
        if sanity.has_gradients(model, samples, ctx):
            out.table(FOL, _first_order_losses(subject, ctx.phase(0.65, 1, "Computing FOL")))
        clean = samples.rate(torch.tensor(images["clean"].to_numpy()))
        return ExploreResult(clean=clean, classes=model.info.classes, cases=len(out.run.cases()))


def _first_order_losses(subject: SampledSubject, ctx: Context) -> pd.DataFrame:
    tuned = tuned_copy(subject.model, subject.samples.first(ctx.device))
    found = torch.empty(len(subject.samples))
    for batch in subject.samples.batches(ctx.batch_size, ctx.device):
        ctx.check()
        found[batch.places] = loss_scores(tuned, batch.x, batch.x, batch.y, subject.threat, ctx)["fol"].cpu()
        ctx.progress(int(batch.places[-1]), len(found))
    return pd.DataFrame({FOL: found.numpy()})
