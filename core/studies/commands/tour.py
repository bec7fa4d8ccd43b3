"""`faultlens study tour`: the whole loop, as ordinary runs."""

from dataclasses import replace
from typing import Any

from faultlens.core.base import Caveat, Code, Request, UserError, option
from faultlens.core.engine import Context, register
from faultlens.core.results.studies import TourResult
from faultlens.core.store.migrations import stored_caveats
from faultlens.core.store.run import WEIGHTS_FILE, Run
from faultlens.core.store.writer import RunWriter
from faultlens.core.studies.runner.execute import run_part
from faultlens.core.studies.runner.loader import Loader
from faultlens.core.studies.runner.study import Study
from faultlens.core.studies.runner.subject import ModelSubject, TrainingSubject

_SHOWN_IMAGES = 300
_FIRST_BATCH = 128  # small, so that the first broken images show soon
_POOL_SEEDS = 1000
_FUZZED_SEEDS = 100
_QUICK_RETRAINING = {"train_images": 2000, "epochs": 2}
_QUICK_HARDENING = {"effort": 1 / 3}
_DEFAULTS = Request(study="")
_PHASES = {  # where each part starts and ends on the progress bar
    "attack": (0.0, 0.08, "Breaking the model"),
    "pool": (0.08, 0.18, "Making test cases"),
    "fuzzed": (0.18, 0.22, "Fuzzing"),
    "coverage": (0.22, 0.27, "Measuring coverage"),
    "picks": (0.27, 0.28, "Picking cases"),
    "comparison": (0.28, 0.55, "Retraining on the picks"),
    "hardened": (0.55, 1.0, "Adversarial training"),
}


@register
class Tour(Study[TrainingSubject]):
    """The whole loop: break the model, pick test cases, retrain on them, and then harden it for real."""

    name = "tour"
    title = "Tour"
    preset: str = option("quick", choices=("quick", "full"), help="A sample of the images, or all of them.")

    def prepare(self, loader: Loader) -> TrainingSubject:
        subject = ModelSubject.load(loader)
        subject.model.require_trainable()
        takes_all = self.preset == "full" and loader.request.limit is None  # otherwise each part draws its own
        return replace(subject.split_for_training(), reports_on_test=takes_all)

    def run(self, subject: TrainingSubject, ctx: Context, out: RunWriter) -> TourResult:
        ctx.warn(
            Caveat(Code.RUN_NOTE, "The tour runs on this machine: its steps follow each other, so Ray was not used."),
            when=bool(subject.loader.caller.ray),
        )
        parts = self._parts(subject, ctx, out)
        for key in ("attack", "comparison", "hardened"):
            for caveat in stored_caveats(parts[key].summary):
                ctx.warn(caveat)
        attack = parts["attack"].summary
        hardened = parts["hardened"].summary
        return TourResult(
            clean=attack["clean"],
            broken=attack["broken"],
            threat=attack["threat"],
            before=hardened["before"],
            after=hardened["after"],
            weights=f"parts/hardened/{WEIGHTS_FILE}",
            parts={key: run.id for key, run in parts.items()},
            tables={
                f"{key}_{name}": f"parts/{key}/tables/{name}.parquet"
                for key, run in parts.items()
                for name in run.table_names()
            },
        )

    def _parts(self, subject: TrainingSubject, ctx: Context, out: RunWriter) -> dict[str, Run]:
        limit = subject.request.limit
        if limit is None and self.preset == "full":
            limit = len(subject.train) + len(subject.test)
        shown = limit or _SHOWN_IMAGES
        retraining = _QUICK_RETRAINING if self.preset == "quick" else {}
        hardening = _QUICK_HARDENING if self.preset == "quick" and _hardens_quickly(subject.request) else {}
        parts: dict[str, Run] = {}

        def add(key: str, study: str, options: dict[str, Any], **settings: Any) -> Run:
            settings = {"split": "test", "seconds": None, **settings}
            parts[key] = run_part(key, study, settings, options, subject, ctx.phase(*_PHASES[key]), out)
            return parts[key]

        attack = add("attack", "generate", {}, limit=shown, batch_size=min(subject.batch_size(), _FIRST_BATCH))
        pool = add("pool", "generate", {"method": "fgsm+pgd"}, split="train", limit=limit or _POOL_SEEDS)
        if not pool.has_cases:
            raise UserError("The attacks stored no failures, so the tour has nothing to show. Try a larger --eps.")
        fuzzed = add("fuzzed", "generate", {"method": "deephunter", "iterations": 2}, limit=min(shown, _FUZZED_SEEDS))
        found = [run.id for run in (attack, fuzzed) if run.has_cases]
        add("coverage", "coverage", {"more_cases": found or None}, limit=shown)
        add("picks", "select", {}, cases=pool.id)
        add("comparison", "selection", {"shares": [0.1], "repeats": 1, **retraining}, cases=pool.id, limit=shown)
        add("hardened", "harden", hardening, limit=shown, seconds=subject.request.seconds)
        return parts


def _hardens_quickly(request: Request) -> bool:
    """On the default data and budget, a third of the training brings nine tenths of the gain. On digits it does not."""
    return (request.data, request.norm, request.budget) == (_DEFAULTS.data, _DEFAULTS.norm, _DEFAULTS.budget)
