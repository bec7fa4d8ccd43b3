"""The check of accuracy under common corruptions."""

from dataclasses import replace

import pandas as pd

from faultlens.core.base import Caveat, Code
from faultlens.core.checks.check import AuditCheck, AuditInput, AuditSetup, CheckOutput
from faultlens.core.checks.sampling import draw_sample
from faultlens.core.engine import Context, register
from faultlens.core.engine.judge.variants import judge_variants
from faultlens.core.engine.kinds.corruption import SEVERITIES
from faultlens.core.engine.samples import is_small
from faultlens.core.evaluation import corrupting
from faultlens.core.results import audit_findings
from faultlens.core.results.audit import VARIANT_PROBABILITIES
from faultlens.core.results.measures import CORRUPTED, Measure, of_corruption

_THUMBNAILS_AGAINST_THE_CLOCK = 64


@register
class Corruptions(AuditCheck):
    """Accuracy under common corruptions, such as noise, blur and compression, on a sample of the images."""

    name = "corruptions"
    title = "Corruptions"
    measures = (CORRUPTED,)
    order = 60
    searches = True
    effort = 4

    def measures_in(self, setup: AuditSetup) -> list[Measure]:
        return [CORRUPTED, *(of_corruption(corruption.name) for corruption in setup.corruptions)]

    def run(self, audit: AuditInput, ctx: Context) -> CheckOutput:
        setup = audit.setup
        count = setup.corrupted_images
        names = [corruption.name for corruption in setup.corruptions]
        measured = ("corrupted", *names)
        if count == 0:
            return CheckOutput(not_measured=dict.fromkeys(measured, "The option corrupted_images is 0."))
        sample = draw_sample(audit, CORRUPTED.name, count, ctx)
        few = sample.images
        if ctx.deadline is not None:  # a batch goes through every variant before the clock is read
            most = _THUMBNAILS_AGAINST_THE_CLOCK if is_small(few.shape) else 1
            ctx = replace(ctx, batch_size=min(ctx.batch_size, most))
        variants = judge_variants(audit.model, few, setup.corruptions, SEVERITIES, ctx, audit.sink, setup.watched)
        counted = variants.among(~sample.is_extra)
        tested = int(counted.tested.sum())
        text = f"Time ran out: corruptions were tried on {int(variants.tested.sum()):,} of {len(few):,} sampled images."
        ctx.warn(Caveat(Code.OUT_OF_TIME, text, only=measured), when=not variants.tested.all())
        if tested == 0:
            return CheckOutput(not_measured=dict.fromkeys(measured, "Its budget ran out before any image was tested."))
        corrupting.store_tables(counted, audit.model, few, ctx.within(None), audit.out)
        table = corrupting.variant_table(variants, few, variants.right)
        audit.out.table("variants", table)
        if setup.watched is not None:
            audit.out.table(VARIANT_PROBABILITIES, corrupting.variant_table(variants, few, variants.watched))

        scores = sample.ledger.corruption_scores(table)
        if not audit.is_labelled:
            scores = {name: scores[name] for name in measured}
        correct = pd.Series(variants.clean[variants.tested].numpy(), index=table["image"])
        on_clean = sample.ledger.scores("clean", correct, sample=CORRUPTED.name)
        images = len(audit.images)
        rates = {name: scores[name] for name in names}
        findings = audit_findings.of_corruptions(rates, on_clean["clean"], images, labelled=audit.is_labelled)
        if audit.guarded_keys:
            findings = audit_findings.of_corruptions_by_class(scores, on_clean, names, audit.guarded_keys)
        return CheckOutput(
            scores=scores,
            findings=list(findings),
            details={
                "sample_clean": {"corrupted": on_clean["clean"]},
                "sampled": dict.fromkeys(measured, tested) if tested < images else {},
            },
        )
