"""`faultlens study tour`: the whole loop, as ordinary runs."""

from typing import Any

from faultlens.core.base.errors import UserError
from faultlens.core.base.method import option
from faultlens.core.engine.methods.registry import register
from faultlens.core.engine.runtime.context import Context
from faultlens.core.runner.execute import run_part
from faultlens.core.runner.inputs import Inputs
from faultlens.core.runner.study import Study, Summary
from faultlens.core.store.run import WEIGHTS_FILE, Run
from faultlens.core.store.writer import RunWriter

_SHOWN_IMAGES = 500
_FIRST_BATCH = 128  # small, so that the first broken images show soon
_POOL_SEEDS, _FUZZED_SEEDS = 3000, 100


@register
class Tour(Study):
    """The whole loop: break the model, pick test cases, retrain on them, and then harden it for real."""

    name, title = "tour", "Tour"
    preset: str = option("quick", choices=("quick", "full"), help="A sample of the images, or all of them.")

    def prepare(self, inputs: Inputs) -> None:
        inputs.model.require_trainable()
        _ = inputs.train

    def run(self, inputs: Inputs, ctx: Context, out: RunWriter) -> Summary:
        ctx.warn(
            "The tour runs on this machine: its steps follow each other, so Ray was not used.", bool(inputs.caller.ray)
        )
        limit, seconds = inputs.request.limit, inputs.request.seconds
        limit = limit or (len(inputs.train) + len(inputs.test) if self.preset == "full" else None)

        def part(key: str, span: tuple[float, float], stage: str, study: str, options: Summary, **settings: Any) -> Run:
            settings = {"split": "test", "seconds": None, **settings}
            return run_part(key, study, settings, options, inputs, ctx.phase(*span, stage), out)

        attack = part(
            "attack", (0, 0.04), "Breaking the model", "generate", {},
            limit=limit or _SHOWN_IMAGES, batch_size=min(inputs.batch_size(), _FIRST_BATCH),
        )  # fmt: skip
        pool = part(
            "pool", (0.04, 0.12), "Making test cases", "generate", {"method": "fgsm+pgd"},
            split="train", limit=limit or _POOL_SEEDS,
        )  # fmt: skip
        if not pool.has_cases:
            raise UserError("The attacks stored no failures, so the tour has nothing to show. Try a larger --eps.")
        fuzzed = part(
            "fuzzed", (0.12, 0.14), "Fuzzing", "generate", {"method": "deephunter", "iterations": 2},
            limit=min(limit or _FUZZED_SEEDS, _FUZZED_SEEDS),
        )  # fmt: skip
        found = [run.id for run in (attack, fuzzed) if run.has_cases] or None
        covered = part(
            "coverage",
            (0.14, 0.17),
            "Measuring coverage",
            "coverage",
            {"more_cases": found},
            limit=limit or _SHOWN_IMAGES,
        )
        picks = part("picks", (0.17, 0.18), "Picking cases", "select", {}, cases=pool.id)
        comparison = part(
            "comparison", (0.18, 0.45), "Retraining on the picks", "selection",
            {"shares": [0.1], "repeats": 1}, cases=pool.id,
            limit=limit or _SHOWN_IMAGES,
        )  # fmt: skip
        hardened = part("hardened", (0.45, 1), "Adversarial training", "harden", {}, seconds=seconds)

        parts = {run.folder.name: run for run in (attack, pool, fuzzed, covered, picks, comparison, hardened)}
        for run in (attack, comparison, hardened):
            for warning in run.summary["warnings"]:
                ctx.warn(warning)
        tables = {
            f"{key}_{name}": f"parts/{key}/tables/{name}.parquet"
            for key, run in parts.items()
            for name in run.table_names()
        }
        return {
            **{key: attack.summary[key] for key in ("clean", "broken", "threat")},
            **{key: hardened.summary[key] for key in ("before", "after")},
            "weights": f"parts/hardened/{WEIGHTS_FILE}",
            "parts": {key: run.id for key, run in parts.items()},
            "tables": tables,
        }
