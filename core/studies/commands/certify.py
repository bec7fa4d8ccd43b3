"""`faultlens certify`."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from torch import Tensor

from faultlens.core.base import Caveat, Code, option, rate
from faultlens.core.engine import Context, Samples, register
from faultlens.core.engine.judge import driver
from faultlens.core.evaluation.cases import storing
from faultlens.core.evaluation.certifying import Certification
from faultlens.core.evaluation.probes import probe_mismatch
from faultlens.core.methods.proofs.agreement import checked_graph
from faultlens.core.methods.proofs.graph import Graph
from faultlens.core.methods.proofs.prover import STEPS, is_too_large
from faultlens.core.results.rules import Rule, target_rules
from faultlens.core.results.studies import TOO_LARGE, CertifyResult
from faultlens.core.store.writer import RunWriter
from faultlens.core.studies.runner.gate import GatedStudy, require_labels
from faultlens.core.studies.runner.loader import Loader
from faultlens.core.studies.runner.subject import DataSubject, SampledSubject


@dataclass(frozen=True, kw_only=True)
class BoundedSubject(SampledSubject):
    graph: Graph


@register
class Certify(GatedStudy[BoundedSubject]):
    """Which images are proved to stay correct, whatever is done to them within the budget?"""

    name = "certify"
    title = "Certify"
    gate_option = "fail_under"

    fail_under: float | None = option(None, low=0, high=1, help="Fail unless this share of the images is proved.")
    curve: bool = option(True, title="Budget curve", help="Also prove and attack at other budgets.")

    def prepare(self, loader: Loader) -> BoundedSubject:
        given = DataSubject.read(loader, loader.spec())
        if self.fail_under is not None:
            require_labels(given.data)
        subject = given.with_model()
        graph = checked_graph(subject.model, subject.whole_split().first(subject.device))
        return BoundedSubject(**vars(subject.sampled()), graph=graph)

    def rules(self, subject: BoundedSubject) -> list[Rule]:
        return target_rules("proved", self.fail_under)

    def forewarning(self, subject: BoundedSubject) -> Caveat | None:
        return Caveat(Code.RUN_NOTE, TOO_LARGE) if is_too_large(subject.graph) else None

    def run(self, subject: BoundedSubject, ctx: Context, out: RunWriter) -> CertifyResult:
        model = subject.model
        samples = subject.samples
        threat = subject.threat
        request = subject.request
        predictions = driver.predict(model, samples, ctx.phase(0, 0.02, "Classifying"))
        right = predictions == samples.labels
        clean = rate(int(right.sum()), len(samples))
        probe_mismatch(model, samples, clean, ctx, thorough=True)
        with storing(model, threat, ctx, out.cases_folder(), data=subject.data.name, split=request.split) as sink:
            found = Certification(model, subject.graph, samples, threat, right, sink)
            found.settle(ctx.phase(0.02, 1).within(request.seconds), other_budgets=self.curve)
        out.table("images", _images(found, samples, predictions))
        if rows := found.band.rows():
            out.table("band", pd.DataFrame(rows))
        out.table("steps", pd.DataFrame(found.steps))
        _warn_of_open_images(found, ctx)

        return CertifyResult(
            clean=clean,
            proved=rate(int(found.proved.sum()), len(samples)),
            robust=rate(int((right & ~found.broken).sum()), len(samples)),
            broken=rate(int(found.broken.sum()), clean["count"]),
            open=int(found.open.sum()),
            out_of_time=found.ran_out_of_time,
            band_cut_short=found.band.cut_short,
            branches=found.prover.branches,
            cases=len(out.run.cases()),
            threat=threat.describe(),
        )


def _images(found: Certification, samples: Samples, predictions: Tensor) -> pd.DataFrame:
    masks = {"wrong": ~found.right, "broken": found.broken, "proved": found.proved}
    columns = {
        "image": samples.ids,
        "label": samples.labels,
        "clean": found.right,
        "status": np.select([mask.numpy() for mask in masks.values()], list(masks), "open"),
        "proved_by": [STEPS[step] if step >= 0 else "" for step in found.prover.proved_by.tolist()],
        "prediction": predictions,
        "proved_up_to": _finite(found.band.proved_up_to),
        "smallest_change": _finite(found.band.broken_from),
    }
    return pd.DataFrame(columns)


def _finite(sizes: Tensor) -> Tensor:
    return sizes.where(sizes.isfinite(), np.nan)


def _warn_of_open_images(found: Certification, ctx: Context) -> None:
    unsearched = int((found.open & ~found.searched).sum())
    ctx.warn(
        Caveat(
            Code.OUT_OF_TIME,
            f"Time ran out before the attacks had finished with {unsearched:,} of the open images, so the upper bound "
            "may be far too high. The proofs stand.",
            only=("robust",),
        ),
        when=unsearched > 0 and not is_too_large(found.prover.graph),
    )
    loose = int((found.open & found.prover.too_loose).sum())
    ctx.warn(
        Caveat(
            Code.RUN_NOTE,
            f"At this budget the network is too large for useful bounds on {loose:,} of the open images: too many of "
            "its ReLUs can switch. Try a smaller --eps.",
        ),
        when=loose > 0,
    )
