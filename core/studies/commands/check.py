"""`faultlens check`."""

from dataclasses import asdict

import pandas as pd
import torch

from faultlens.core.base import rate
from faultlens.core.checks.clean_pass import class_table, classify, confusion_table, image_table, store_probabilities
from faultlens.core.engine import Context, register
from faultlens.core.engine.decision import predicted
from faultlens.core.engine.pixels import to_bytes
from faultlens.core.engine.samples import few_enough
from faultlens.core.evaluation.probes import probe
from faultlens.core.results.studies import CheckResult, InputRange
from faultlens.core.store.writer import RunWriter
from faultlens.core.studies.runner.loader import Loader
from faultlens.core.studies.runner.study import QueryingStudy
from faultlens.core.studies.runner.subject import ModelSubject, SampledSubject

_SHOWN = 20


@register
class Check(QueryingStudy[SampledSubject]):
    """Do the preprocessing and the label map match this model?"""

    name = "check"
    title = "Check"
    checks_set_up = True

    def prepare(self, loader: Loader) -> SampledSubject:
        return ModelSubject.load(loader).sampled()

    def run(self, subject: SampledSubject, ctx: Context, out: RunWriter) -> CheckResult:
        model = subject.model
        samples = subject.samples
        data = subject.data
        seen = _store_examples(subject, ctx, out)

        clean_pass = classify(model, samples, ctx.phase(0, 0.7, "Classifying"), watched=model.rule.positive)
        store_probabilities(clean_pass, samples, model, out)
        images = image_table(clean_pass, samples, data)
        clean = rate(int(images["clean"].sum()), len(samples))
        ctx.phase(0.7, 1, "Checking the preprocessing").progress(0, 1)
        gradients = probe(model, samples, clean, ctx, thorough=True).gradients

        out.table("images", images)
        out.table("confusion", confusion_table(images))
        out.table("classes", class_table(images, model.info.classes, data.written_labels))
        return CheckResult(
            clean=clean,
            classes=model.info.classes,
            skipped=data.skipped,
            output=model.info.output,
            gradients=gradients,
            input=seen,
            preprocessing=asdict(model.info.preprocessing),
        )


def _store_examples(subject: SampledSubject, ctx: Context, out: RunWriter) -> InputRange:
    """Store a few images with the model's predictions, and return the range of their pixels."""
    shown = subject.samples.split(few_enough(_SHOWN, subject.samples.shape), ctx.rng("shown"))[0]
    batch = shown.load(torch.arange(len(shown)), ctx.device)
    logits = torch.cat([subject.model.logits(x) for x in batch.x.split(ctx.batch_size)]).cpu()
    out.pictures("samples", to_bytes(batch.x).cpu().numpy())
    answered = {"prediction": predicted(logits).numpy(), "confidence": subject.model.rule.confidence(logits).numpy()}
    out.table("samples", pd.DataFrame({"image": batch.ids, "label": shown.labels.numpy(), **answered}))
    return InputRange(shape=subject.model.info.shape, low=float(batch.x.min()), high=float(batch.x.max()))
