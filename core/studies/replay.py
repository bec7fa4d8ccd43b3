"""`faultlens evaluate --suite`: which exported cases does a model now get right?"""

from dataclasses import replace

import pandas as pd

from faultlens.core.base.errors import UserError
from faultlens.core.base.rates import rate, share
from faultlens.core.data.channels import with_channels
from faultlens.core.data.identity import content_digests
from faultlens.core.data.suite import read_originals, read_suite
from faultlens.core.engine.judge import driver
from faultlens.core.engine.runtime.context import Context
from faultlens.core.evaluation.probes import probe_wiring
from faultlens.core.reports.views.studies.evaluate import ReplayResult
from faultlens.core.runner.gate import WRONGLY_WIRED
from faultlens.core.runner.resources import Resources
from faultlens.core.runner.subject import SampledSubject
from faultlens.core.store.suites import about_suite
from faultlens.core.store.writer import RunWriter

_ORIGINALS = 500
_USUALLY_RIGHT = 0.6
_MOST_LISTED = 1000


def with_suite(subject: SampledSubject) -> SampledSubject:
    """Return the same model with the whole of `--suite` as its images, for a study that has other images too."""
    info = subject.model.info
    wanted = subject.resources.wanted
    if not info.classes[0].isdigit():
        wanted = replace(wanted, classes=info.classes)
    data = with_channels(read_suite(subject.loader.suite_folder(), wanted), info.shape[0])
    if data.shape != info.shape or data.labels_needed > len(info.classes):
        raise UserError(
            f"The suite {data.name} does not fit the model: its images have the shape {data.shape} and labels up to "
            f"{data.labels_needed - 1}, and the model takes {info.shape} and has {len(info.classes)} classes."
        )
    return replace(subject, data=data, samples=data.test, resources=Resources(subject.loader, data, wanted))


def replay_suite(
    subject: SampledSubject, ctx: Context, out: RunWriter, *, thorough: bool
) -> tuple[ReplayResult, list[str]]:
    """Return the result, and the reasons for which a gate must not rely on it."""
    samples = subject.samples
    names = (*subject.model.info.classes, "NaN")
    said = driver.predict(subject.model, samples, ctx.phase(0, 0.9, "Replaying"))
    table = pd.DataFrame({"file": samples.ids, "label": samples.labels.numpy(), "prediction": said.numpy()})
    named = {f"{side}_name": [names[index] for index in table[side]] for side in ("label", "prediction")}
    table = table.assign(fixed=table["label"] == table["prediction"], **named)
    out.table("replay", table.assign(digest=content_digests(samples)))
    doubts = [WRONGLY_WIRED] if _fails_on_the_originals(subject, ctx, thorough) else []
    every = max(len(subject.data.test), about_suite(subject.loader.suite_folder()).get("cases", 0))
    if len(samples) < every:
        doubts.append(f"Only {len(samples):,} of the suite's {every:,} cases were replayed.")
        ctx.warn(doubts[-1])
    replayed = rate(int(table["fixed"].sum()), len(table))
    still_failing = table.loc[~table["fixed"], "file"].head(_MOST_LISTED).tolist()
    return ReplayResult(replayed=replayed, still_failing=still_failing), doubts


def _fails_on_the_originals(subject: SampledSubject, ctx: Context, thorough: bool) -> bool:
    """A wrongly wired model "fixes" cases by chance, since they were made for the right wiring. Its seeds show it."""
    originals = read_originals(subject.loader.suite_folder(), subject.resources.wanted)
    if originals is None:
        ctx.warn("The suite's unchanged images are missing, so the model's wiring could not be checked on them.")
        return False
    few = with_channels(originals, subject.data.shape[0]).test.split(_ORIGINALS, ctx.rng("originals"))[0]
    clean = driver.accuracy(subject.model, few, ctx.quiet())
    wrongly_wired = probe_wiring(subject.model, few, clean, ctx, thorough=thorough)
    mostly_wrong = (share(clean) or 0) < _USUALLY_RIGHT
    ctx.warn(
        f"The model gets only {clean['count']:,} of {clean['total']:,} of the suite's unchanged images right, where "
        "the model that it was made from got all. Cases may be fixed by chance: check --mean, --std and the weights.",
        when=mostly_wrong,
    )
    return wrongly_wired or mostly_wrong
