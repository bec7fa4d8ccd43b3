"""`faultlens generate`."""

from dataclasses import asdict

from faultlens.core.attacks.pgd import PGD
from faultlens.core.base.method import option
from faultlens.core.engine.context import Context
from faultlens.core.engine.kinds import Generator
from faultlens.core.engine.registry import register
from faultlens.core.store.writer import RunWriter
from faultlens.core.studies.casework import collect
from faultlens.core.studies.inputs import Inputs
from faultlens.core.studies.probes import probe
from faultlens.core.studies.study import Study, Summary


@register
class Generate(Study):
    """Which small changes to an image make the model wrong?"""

    name, title = "generate", "Generate"
    method: Generator = option(PGD(), help="The attack that makes the cases.")

    def run(self, inputs: Inputs, ctx: Context, out: RunWriter) -> Summary:
        model, samples, request = inputs.model, inputs.samples, inputs.request
        work = ctx.phase(0, 1, f"Attacking with {self.method.title}").within(request.seconds)
        about = {"data": inputs.data.name, "split": request.split}
        outcome, _ = collect(model, self.method, samples, inputs.threat, work, out.cases_folder(), **about)
        probe(model, samples, outcome.clean, ctx)
        if outcome.untested:
            ctx.warn(f"This result is partial: {outcome.untested:,} images were left untested, and are not robust.")
        if outcome.lost_to_rounding > outcome.stored / 10:
            ctx.warn(
                f"{outcome.lost_to_rounding:,} failures did not survive rounding to 8 bits. They count as broken, but "
                "are not stored. A stored pixel changes in steps of 1/255, so a budget that small leaves little room."
            )
        return {
            "clean": outcome.clean,
            "broken": outcome.success,
            "cases": outcome.stored,
            "lost_to_rounding": outcome.lost_to_rounding,
            "untested": outcome.untested,
            "threat": asdict(inputs.threat),
        }
