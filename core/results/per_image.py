"""What a model got right, image by image: all that a comparison needs of a run."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd

from faultlens.core.base import Code, UserError
from faultlens.core.base.caveats import CODES, texts
from faultlens.core.base.formats import DRAWS, FIRST_DRAWS
from faultlens.core.base.norms import threat_text
from faultlens.core.base.presets import ADAPTIVE
from faultlens.core.results.counting import extras_of
from faultlens.core.results.labels import model_label_of
from faultlens.core.results.measures import PAIRED_MEASURES, REGRESSED
from faultlens.core.store import files
from faultlens.core.store.migrations import stored_caveats
from faultlens.core.store.run import Run

CONTENTS = "contents"  # the table that says which images a run had
PROBABILITIES = "probabilities"  # the table of each image's likeliest classes: `class_N` and `p_N`
POSITIVE_PROBABILITY = "positive_probability"  # a column of the table `images`
Kind = Literal["clean", "variants", "robust", "replayed"]

_COMPARED = (*PAIRED_MEASURES, REGRESSED)
# Two runs that can be compared have the same images, so the later one has these caveats of its own. Nor does a run
# hand on what it said of its own baseline.
_OF_THE_IMAGES = (Code.SKIPPED_IMAGES, Code.TRAINING_IMAGES, Code.LEAKED_IMAGES, Code.BASELINE, Code.RARE_CLASS)


@dataclass(frozen=True, kw_only=True)
class Images:
    ids: list[str]
    labels: list[int]
    digests: list[str]  # hashes of the files, or of the arrays before any resizing


@dataclass(frozen=True, kw_only=True)
class Conditions:
    """What two runs must share, and what is known before either starts."""

    classes: list[str]
    shape: list[int]
    images: Images | None  # None for a run that only replayed a suite
    seed: int
    variants: list[str]  # CORRUPTION/SEVERITY
    budget: str | None  # None if nothing was attacked
    attacks: str | None  # the preset
    draws: int = DRAWS  # how the corruptions' random numbers followed from the seed


@dataclass(frozen=True, kw_only=True)
class PerImageResults:
    run: str
    model: str  # as people see it
    conditions: Conditions
    suite: Images | None
    # A text for each image, or each case of the suite: 1 for right and 0 for wrong, once for each variant. It is empty
    # where the image was not tested.
    results: dict[Kind, list[str]]
    predictions: list[int] | None
    doubts: dict[str, list[str]]  # why a measure cannot be relied on
    resizing: str | None = None  # the flags that fitted the images to the model, if they were resized
    suite_seeds: list[int] | None = None  # for each case of the suite, a number for the image that it was made from
    groups: list[int] | None = None  # for each image, a number for the item that it shows
    extras: dict[str, list[int]] = field(default_factory=dict)  # by measure, the images that count only for their class
    decision: dict[str, Any] | None = None  # `positive`, `threshold` and `unsure`, if the model had any
    guarded: list[str] = field(default_factory=list)  # the positive class and the rare ones, as measures name them
    is_labelled: bool = True  # if not, it has predictions and no results
    probabilities: pd.DataFrame | None = field(default=None, compare=False)  # a baseline file has none


def has_per_image_results(run: Run) -> bool:
    return any(os.path.exists(f"{run.folder}/tables/{name}.parquet") for name in (CONTENTS, "replay")) and run.is_done


def read_per_image_results(run: Run, result: Mapping[str, Any], model: str) -> PerImageResults:
    """Read the tables of a run, which need not have ended."""
    is_labelled = result.get("labelled", True)
    if not is_labelled and CONTENTS not in run.table_names():
        raise UserError(f"The images of run {run.id} have no labels. Run `check` on them again, and give that run.")
    names = {*run.table_names(), *result.get("tables", ())}
    results: dict[Kind, list[str]] = {}
    images = predictions = suite = suite_seeds = groups = probabilities = None
    variants: list[str] = []
    if CONTENTS in names:
        contents = run.table(CONTENTS)
        ids = contents["image"].tolist()
        table = run.table("images").set_index("image").reindex(ids)
        images = Images(ids=ids, labels=contents["label"].tolist(), digests=contents["digest"].tolist())
        results["clean"] = _marks(table["clean"])
        groups = contents["group"].tolist() if "group" in contents else None
        if PROBABILITIES in names:
            probabilities = run.table(PROBABILITIES).set_index("image").reindex(ids)
        if "prediction" in table:
            predictions = table["prediction"].tolist()
        if "robust" in table and table["robust"].notna().any():
            results["robust"] = _marks(table["robust"])
        if "variants" in names:
            tried = run.table("variants").set_index("image")
            variants = list(tried.columns)
            marks = dict(zip(tried.index, map("".join, np.where(tried, "1", "0").tolist()), strict=True))
            results["variants"] = [marks.get(image, "") for image in ids]
    if "replay" in names and "digest" in (replay := run.table("replay")):
        suite = Images(ids=replay["file"].tolist(), labels=replay["label"].tolist(), digests=replay["digest"].tolist())
        results["replayed"] = _marks(replay["fixed"])
        if "seed" in replay:
            suite_seeds = replay["seed"].tolist()
    if not results and run.has_model:
        raise UserError(
            f"Run {run.id} made a model, and a comparison needs that model's audit. Audit it with "
            f"--model {run.id}, and give that run."
        )
    if not results:
        raise UserError(
            f"Run {run.id} has no record of which images were right. Give a run of audit, check, corrupt or evaluate. "
            "One from the first release must be made again."
        )

    if not is_labelled:
        assert images is not None
        results = {}
        variants = []
        predictions = images.labels  # which are the model's own
    is_attacked = "robust" in results
    if is_attacked and result.get("untested") and all(results["robust"]):  # untested ones were stored as broken
        results["robust"] = [""] * len(results["robust"])
    info = run.env.get("model")
    if info is None:
        raise UserError(f"Run {run.id} has lost its env.json.{files.remedy(run.folder / 'env.json')}")
    conditions = Conditions(
        classes=list(info["classes"]),
        shape=list(info["shape"]),
        images=images,
        seed=run.request.seed,
        variants=variants,
        budget=threat_text(run.request.norm, run.request.budget) if is_attacked else None,
        attacks=run.request.options.get("preset", ADAPTIVE) if is_attacked else None,
        draws=run.env.get("draws", FIRST_DRAWS),
    )
    return PerImageResults(
        run=run.id,
        model=model,
        conditions=conditions,
        suite=suite,
        results=results,
        predictions=predictions,
        doubts=_doubts(result),
        resizing=_resizing(info["preprocessing"]),
        suite_seeds=suite_seeds,
        groups=groups,
        extras={
            measure: [place for place, image in enumerate(images.ids if images else ()) if image in extra]
            for measure, extra in extras_of(run).items()
        },
        decision=result.get("decision"),
        guarded=list(result.get("guarded", ())),
        is_labelled=is_labelled,
        probabilities=probabilities,
    )


def _doubts(result: Mapping[str, Any]) -> dict[str, list[str]]:
    """Return the sentences of the caveats about its model that were not accepted, by the measures that they bear on."""
    left_out = {*_OF_THE_IMAGES, *(CODES[one["code"]] for one in result.get("caveats", ()) if one["accepted"])}
    caveats = [caveat for caveat in stored_caveats(result) if caveat.code not in left_out]
    doubts = {measure: texts(one for one in caveats if one.bears_on(measure)) for measure in _COMPARED}
    if "caveats" not in result:  # an audit from before there were any
        doubts |= result.get("doubts", {})
    return {measure: listed for measure, listed in doubts.items() if listed}


def _resizing(steps: Mapping[str, Any]) -> str | None:
    if not steps.get("resize"):
        return None
    return " ".join(f"--{name} {steps[name]}" for name in ("resize", "crop", "interpolation") if steps.get(name))


def _marks(values: Iterable[Any]) -> list[str]:
    return ["" if pd.isna(value) else str(int(value)) for value in values]


def variant_column(corruption: str, severity: int) -> str:
    """Return the column of the table `variants` that says which images are right under this."""
    return f"{corruption}/{severity}"


def per_image_results(run: Run, result: Mapping[str, Any] | None = None) -> PerImageResults:
    """`result` is that of a run which is about to end."""
    if result is None and not run.is_done:
        raise UserError(f"Run {run.id} has not finished: its status is {run.status}.")
    return read_per_image_results(run, result or run.summary, model_label_of(run))
