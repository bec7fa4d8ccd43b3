"""`faultlens check`."""

import pandas as pd

from faultlens.core.base.rates import rate
from faultlens.core.engine import driver
from faultlens.core.engine.context import Context
from faultlens.core.engine.registry import register
from faultlens.core.store.writer import RunWriter
from faultlens.core.studies.inputs import Inputs
from faultlens.core.studies.probes import probe
from faultlens.core.studies.study import Study, Summary


@register
class Check(Study):
    """Is this model wired to this data correctly?"""

    name, title = "check", "Check"

    def run(self, inputs: Inputs, ctx: Context, out: RunWriter) -> Summary:
        model, samples = inputs.model, inputs.samples
        predictions = driver.predict(model, samples, ctx.phase(0, 1, "Classifying"))
        clean = rate(int((predictions == samples.labels).sum()), len(samples))
        probe(model, samples, clean, ctx)
        pairs = pd.DataFrame({"label": samples.labels.numpy(), "prediction": predictions.numpy()})
        out.table("confusion", pairs.value_counts().sort_index().reset_index())
        return {"clean": clean, "classes": model.info.classes, "skipped": inputs.data.skipped}
