"""The check of accuracy under common corruptions."""

from dataclasses import replace

from faultlens.core.base import Caveat, Code
from faultlens.core.checks.check import AuditCheck, AuditInput, AuditSetup, CheckOutput, sample_places
from faultlens.core.engine import Context, register
from faultlens.core.engine.judge.variants import judge_variants
from faultlens.core.engine.kinds.corruption import SEVERITIES
from faultlens.core.engine.samples import is_small
from faultlens.core.evaluation import corrupting
from faultlens.core.results import audit_findings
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
        count = audit.setup.corrupted_images
        names = [corruption.name for corruption in audit.setup.corruptions]
        measured = ("corrupted", *names)
        if count == 0:
            return CheckOutput(not_measured=dict.fromkeys(measured, "The option corrupted_images is 0."))
        few = audit.samples.take(sample_places(audit.images["digest"].tolist(), count, ctx))
        if ctx.deadline is not None:  # a batch goes through every variant before the clock is read
            most = _THUMBNAILS_AGAINST_THE_CLOCK if is_small(few.shape) else 1
            ctx = replace(ctx, batch_size=min(ctx.batch_size, most))
        variants = judge_variants(audit.model, few, audit.setup.corruptions, SEVERITIES, ctx, audit.sink)
        corrupting.store_tables(variants, audit.model, few, ctx.within(None), audit.out)

        tested = int(variants.tested.sum())
        text = f"Time ran out: corruptions were tried on {tested:,} of a sample of {count:,} images."
        ctx.warn(Caveat(Code.OUT_OF_TIME, text, only=measured), when=tested < count)
        rates = {name: variants.rate([name]) for name in names}
        clean = variants.clean_rate
        images = len(audit.images)
        return CheckOutput(
            scores={"corrupted": variants.rate(), **rates},
            findings=list(audit_findings.of_corruptions(rates, clean, images, labelled=audit.is_labelled)),
            details={
                "sample_clean": {"corrupted": clean},
                "sampled": dict.fromkeys(measured, tested) if tested < images else {},
            },
        )
