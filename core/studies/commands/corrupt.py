"""`faultlens corrupt`."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from faultlens.core.base import Caveat, Code, UserError, option
from faultlens.core.engine import Context, Corruption, Samples, register
from faultlens.core.engine.judge.variants import Variants
from faultlens.core.engine.kinds.corruption import SEVERITIES
from faultlens.core.evaluation import corrupting
from faultlens.core.evaluation.probes import probe_mismatch
from faultlens.core.methods.corruptions.sets import BUILT_IN
from faultlens.core.results.requirements import Figure
from faultlens.core.results.rules import Rule, target_rules
from faultlens.core.results.studies import CorruptResult
from faultlens.core.store.writer import RunWriter
from faultlens.core.studies.runner.gate import GatedStudy, require_labels
from faultlens.core.studies.runner.loader import Loader
from faultlens.core.studies.runner.subject import DataSubject, SampledSubject

_PASSES_PER_VARIANT = 0.6  # forward only, with its share of the scoring of cases
_OUT_OF_TIME = "Time ran out before every image was tested."


@register
class Corrupt(GatedStudy[SampledSubject]):
    """Does the model hold under noise, blur, weather, dim light and compression?"""

    name = "corrupt"
    title = "Corruptions"
    shards_images = True
    gate_option = "fail_under"

    corruptions: tuple[Corruption, ...] = option(BUILT_IN, help="The changes to try.")
    severities: tuple[int, ...] = option(
        SEVERITIES, low=SEVERITIES[0], high=SEVERITIES[-1], help="From 1, the mildest, to 5. Separate them by commas."
    )
    fail_under: float | None = option(None, low=0, high=1, help="Fail unless the accuracy under them reaches this.")

    def prepare(self, loader: Loader) -> SampledSubject:
        subject = DataSubject.read(loader, loader.spec())
        if self.fail_under is not None:
            require_labels(subject.data)
        return subject.with_model().sampled()

    def rules(self, subject: SampledSubject) -> list[Rule]:
        return target_rules("corrupted", self.fail_under)

    def figure(self, measure: str, result: Mapping[str, Any]) -> Figure:
        return Figure.of(result[measure], images=result["clean"]["total"])

    def passes(self, subject: SampledSubject, ctx: Context) -> float:
        return len(subject.samples) * len(self.corruptions) * len(self.severities) * _PASSES_PER_VARIANT

    def run(self, subject: SampledSubject, ctx: Context, out: RunWriter) -> CorruptResult:
        model = subject.model
        samples = subject.samples
        request = subject.request
        ctx.warn(
            Caveat(Code.RUN_NOTE, "--eps has no effect here: the size of a corruption is its severity."),
            when=request.eps is not None,
        )
        work = ctx.phase(0, 0.98, "Changing the images").within(request.seconds)
        about = {"data": subject.data.name, "split": request.split}
        variants = corrupting.measure_corruptions(
            model, samples, self.corruptions, self.severities, work, out.cases_folder(), **about
        )
        tested = samples.take(variants.tested)
        if len(tested) == 0:
            raise UserError("max_queries is too small for the variants of even one image. Allow more, or try fewer.")
        out.table("images", _images(variants, tested))
        corrupting.store_tables(variants, model, samples, ctx, out)
        probe_mismatch(model, tested, variants.clean_rate, ctx, thorough=True)

        untested = len(samples) - len(tested)
        ctx.warn(
            Caveat(
                Code.OUT_OF_TIME, f"{_OUT_OF_TIME} The figures are for a random {len(tested):,} of {len(samples):,}."
            ),
            untested > 0,
        )
        return CorruptResult(
            clean=variants.clean_rate,
            corrupted=variants.rate(),
            by_corruption=corrupting.by_corruption(variants),
            severities=list(variants.severities),
            cases=len(out.run.cases()),
            untested=untested,
        )


def _images(variants: Variants, tested: Samples) -> pd.DataFrame:
    columns = {
        "image": tested.ids,
        "label": tested.labels,
        "clean": variants.clean[variants.tested],
        "right_variants": variants.right[variants.tested].sum((1, 2)),
    }
    return pd.DataFrame(columns)
