"""`faultlens train`."""

from faultlens.core.base.errors import UserError
from faultlens.core.base.method import option
from faultlens.core.engine import driver
from faultlens.core.engine.context import Context
from faultlens.core.engine.kinds import Trainer
from faultlens.core.engine.registry import register
from faultlens.core.models.load import plan_untrained, serialise
from faultlens.core.store.writer import RunWriter
from faultlens.core.studies.inputs import Inputs
from faultlens.core.studies.probes import probe, warn_of_overlap
from faultlens.core.studies.study import Study, Summary
from faultlens.core.training.standard import Standard


@register
class Train(Study):
    """Train a built-in architecture from random weights."""

    name, title = "train", "Train"
    method: Trainer = option(Standard(), choices=("standard", "adversarial"), help="How to train.")
    width: float = option(1.0, low=0.01, high=8, help="Scales the number of filters and units in every layer.")

    def prepare(self, inputs: Inputs) -> None:
        name = inputs.request.model + ("" if self.width == 1 else f"-x{self.width:g}")
        if inputs.request.weights:
            raise UserError("train starts from random weights. To go on from a checkpoint, use `harden`.")
        inputs.plan = inputs.with_flags(plan_untrained(name.lower()))
        _ = inputs.model, inputs.train

    def run(self, inputs: Inputs, ctx: Context, out: RunWriter) -> Summary:
        training = ctx.phase(0, 0.97, "Training").child("train").within(inputs.request.seconds)
        model = self.method.fit(inputs.model, inputs.training_data(), training).model
        weights = out.model(*serialise(model))
        clean = driver.accuracy(model, inputs.test, ctx.phase(0.97, 1, "Testing"))
        probe(model, inputs.test, clean, ctx)
        warn_of_overlap(inputs.train, inputs.test, ctx)
        return {"clean": clean, "weights": weights}
