"""`faultlens evaluate --suite`: which exported cases does a model now get right?"""

import pandas as pd

from faultlens.core.base.rates import rate, share
from faultlens.core.data.suite import read_originals
from faultlens.core.engine import driver
from faultlens.core.engine.context import Context
from faultlens.core.store.writer import RunWriter
from faultlens.core.studies.inputs import Inputs
from faultlens.core.studies.probes import probe_wiring
from faultlens.core.studies.study import Summary

_ORIGINALS, _USUALLY_RIGHT = 500, 0.6


def replay_suite(inputs: Inputs, fail_under: float | None, ctx: Context, out: RunWriter) -> Summary:
    samples, names = inputs.samples, (*inputs.model.info.classes, "NaN")
    said = driver.predict(inputs.model, samples, ctx.phase(0, 0.9, "Replaying"))
    table = pd.DataFrame({"file": samples.ids, "label": samples.labels.numpy(), "prediction": said.numpy()})
    named = {f"{side}_name": [names[index] for index in table[side]] for side in ("label", "prediction")}
    table = table.assign(fixed=table["label"] == table["prediction"], **named)
    out.table("replay", table)
    _check_the_originals(inputs, ctx)
    replayed = rate(int(table["fixed"].sum()), len(table))
    summary: Summary = {"replayed": replayed, "still_failing": table.loc[~table["fixed"], "file"].head(1000).tolist()}
    if fail_under is not None:
        summary["gate"] = {"measure": "replayed", "target": fail_under, "passed": (share(replayed) or 0) >= fail_under}
    return summary


def _check_the_originals(inputs: Inputs, ctx: Context) -> None:
    """A wrongly wired model "fixes" cases by chance, since they were made for the right wiring. Its seeds show it."""
    if (originals := read_originals(inputs.suite_folder, inputs.wanted)) is None:
        return
    few = originals.split(_ORIGINALS, ctx.rng("originals"))[0]
    clean = driver.accuracy(inputs.model, few, ctx.quiet())
    probe_wiring(inputs.model, few, clean, ctx)
    ctx.warn(
        f"The model gets only {clean['count']:,} of {clean['total']:,} of the suite's unchanged images right, where "
        "the model that it was made from got all. Cases may be fixed by chance: check --mean, --std and the weights.",
        when=(share(clean) or 0) < _USUALLY_RIGHT,
    )
