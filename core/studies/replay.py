"""`faultlens evaluate --suite`: which exported cases does a model now get right?"""

import pandas as pd

from faultlens.core.base.rates import rate, share
from faultlens.core.engine import driver
from faultlens.core.engine.context import Context
from faultlens.core.store.writer import RunWriter
from faultlens.core.studies.inputs import Inputs
from faultlens.core.studies.study import Summary


def replay_suite(inputs: Inputs, fail_under: float | None, ctx: Context, out: RunWriter) -> Summary:
    samples, names = inputs.samples, (*inputs.model.info.classes, "NaN")
    said = driver.predict(inputs.model, samples, ctx.phase(0, 1, "Replaying"))
    table = pd.DataFrame(
        {"file": samples.ids, "label": samples.labels, "prediction": said, "fixed": said == samples.labels}
    )
    out.table(
        "replay", table.assign(**{f"{side}_name": [names[i] for i in table[side]] for side in ("label", "prediction")})
    )
    replayed = rate(int(table["fixed"].sum()), len(table))
    summary: Summary = {"replayed": replayed, "still_failing": table.loc[~table["fixed"], "file"].head(1000).tolist()}
    if fail_under is not None:
        summary["gate"] = {"measure": "replayed", "target": fail_under, "passed": (share(replayed) or 0) >= fail_under}
    return summary
