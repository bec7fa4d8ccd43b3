"""Replays a suite: which exported cases does a model now get right?"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from faultlens.core.base import Caveat, Code, UserError, share
from faultlens.core.engine import Classifier, Context, Data, Samples
from faultlens.core.engine.classifier import ModelInfo
from faultlens.core.engine.data import DataRequirements
from faultlens.core.engine.decision import DecisionRule
from faultlens.core.engine.judge import driver
from faultlens.core.evaluation.probes import probe_mismatch
from faultlens.core.inputs.data.channels import with_channels
from faultlens.core.inputs.data.identity import content_digests
from faultlens.core.inputs.data.suite import read_originals, read_suite, seed_files
from faultlens.core.results.comparing import accuracy
from faultlens.core.results.labels import decision_text
from faultlens.core.results.studies import ReplayResult
from faultlens.core.store.suites import about_suite
from faultlens.core.store.writer import RunWriter

_ORIGINALS = 500
_USUALLY_RIGHT = 0.6
_MAX_LISTED = 1000
_SEEDS_LOST = (
    "Unchanged images are missing from the suite's seeds/ folder, so the model's preprocessing could not be checked "
    "on them. A model with the wrong preprocessing fixes cases by chance. Restore that folder, or export again."
)
_NO_SEEDS = (
    "The suite names no unchanged images that its model classified correctly, so the preprocessing could not be "
    "checked. A model with the wrong preprocessing fixes cases by chance. Replay the suite with `faultlens audit "
    "--suite`, beside labelled images."
)


@dataclass(frozen=True)
class Suite:
    folder: Path
    wanted: DataRequirements  # how its images are read
    data: Data
    samples: Samples  # the cases to replay: all of `data`, or those of `--limit`


def load_suite(folder: Path, info: ModelInfo, wanted: DataRequirements) -> Suite:
    """Read a whole suite for a model that has other images too."""
    if not info.classes[0].isdigit():
        wanted = replace(wanted, classes=info.classes)
    data = with_channels(read_suite(folder, wanted), info.shape[0])
    if data.shape != info.shape or data.labels_needed > len(info.classes):
        raise UserError(
            f"The suite {data.name} does not fit the model: its images have the shape {data.shape} and labels up to "
            f"{data.labels_needed - 1}, and the model takes {info.shape} and has {len(info.classes)} classes."
        )
    return Suite(folder, wanted, data, data.test)


def replay_suite(
    model: Classifier, suite: Suite, ctx: Context, out: RunWriter, *, is_mismatch_ruled_out: bool = False
) -> ReplayResult:
    """If `is_mismatch_ruled_out`, the model has been seen to work on other images than the suite's."""
    ctx = replace(ctx, measures=("replayed",))
    samples = suite.samples
    names = (*model.info.classes, "NaN")
    said = driver.predict(model, samples, ctx.phase(0, 0.9, "Replaying"))
    table = pd.DataFrame({"file": samples.ids, "label": samples.labels.numpy(), "prediction": said.numpy()})
    named = {f"{side}_name": [names[index] for index in table[side]] for side in ("label", "prediction")}
    table = table.assign(fixed=table["label"] == table["prediction"], **named)
    seeds = seed_files(suite.folder)
    table["seed"] = pd.factorize(pd.Series([seeds.get(case, case) for case in samples.ids]))[0]
    out.table("replay", table.assign(digest=content_digests(samples)))

    if seeds or not is_mismatch_ruled_out:
        _check_on_the_seeds(model, suite, ctx, has_seeds=bool(seeds))
    if lost := lost_threshold(about_suite(suite.folder).get("decision"), model.rule, "The suite's model"):
        ctx.warn(lost)
    every = max(len(suite.data.test), about_suite(suite.folder).get("cases", 0))
    partial = Caveat(Code.PARTIAL_SUITE, f"Only {len(samples):,} of the suite's {every:,} cases were replayed.")
    ctx.warn(partial, when=len(samples) < every)
    replayed = accuracy(table[["fixed"]].to_numpy(), table["seed"].tolist())
    still_failing = table.loc[~table["fixed"], "file"].head(_MAX_LISTED).tolist()
    return ReplayResult(replayed=replayed, still_failing=still_failing)


def lost_threshold(earlier: Mapping[str, Any] | None, rule: DecisionRule, whose: str) -> Caveat | None:
    """A flag that was forgotten must not pass for a change of the model."""
    if not earlier or earlier.get("threshold") is None or rule.threshold is not None:
        return None
    text = f"{whose} {decision_text(earlier)}, and this one has no threshold. Give --positive and --threshold."
    return Caveat(Code.OTHER_DECISION, text)


def _check_on_the_seeds(model: Classifier, suite: Suite, ctx: Context, *, has_seeds: bool) -> None:
    """A model with the wrong preprocessing "fixes" cases by chance. Its accuracy on their originals shows that."""
    originals = read_originals(suite.folder, suite.wanted) if has_seeds else None
    if originals is None or originals.skipped:
        ctx.warn(Caveat(Code.SUITE_SEEDS, _SEEDS_LOST if has_seeds else _NO_SEEDS))
        return
    few = with_channels(originals, suite.data.shape[0]).test.split(_ORIGINALS, ctx.rng("originals"))[0]
    clean = driver.accuracy(model, few, ctx.without_progress())
    probe_mismatch(model, few, clean, ctx, thorough=True)
    text = (
        f"The model is correct on only {clean['count']:,} of the suite's {clean['total']:,} unchanged images, where "
        "the model that it was made from got all. A model with the wrong preprocessing fixes cases by chance: check "
        "--mean, --std and the weights."
    )
    ctx.warn(Caveat(Code.WIRING, text), when=(share(clean) or 0) < _USUALLY_RIGHT)
