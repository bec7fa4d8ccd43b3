"""`faultlens coverage`."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from faultlens.core.base import Caveat, Code, UserError, option
from faultlens.core.base.errors import BudgetSpent
from faultlens.core.base.titles import method_title
from faultlens.core.engine import Context, Samples, register
from faultlens.core.engine.judge import driver
from faultlens.core.engine.kinds import registry
from faultlens.core.evaluation.probes import probe
from faultlens.core.methods.coverage.criterion import Criterion, Tracker
from faultlens.core.methods.coverage.meter import Meter
from faultlens.core.methods.coverage.nc import NC
from faultlens.core.methods.coverage.profile import TRACES
from faultlens.core.methods.coverage.ranges import KMNC, NBC, SNAC
from faultlens.core.methods.coverage.surprise import DSC, LSC, Buckets, SurpriseCoverage
from faultlens.core.methods.coverage.top import TKNC, TKNP
from faultlens.core.results.studies import CoverageResult, LayerRecord, SurpriseRecord
from faultlens.core.store.writer import RunWriter
from faultlens.core.studies.commands.neuron_map import NeuronMap
from faultlens.core.studies.runner.loader import Loader
from faultlens.core.studies.runner.study import Study
from faultlens.core.studies.runner.subject import ModelSubject, SampledSubject

EVERY_CRITERION = (NC(), KMNC(), NBC(), SNAC(), TKNC(), TKNP(), LSC(), DSC())
NEURON = "A neuron is a unit of a dense layer, or a channel's mean over positions or tokens."
_POINTS = 60  # on a growth curve
_METHODS_NAMED = 3  # in the title of a run's cases
_PASSES_PER_IMAGE = 0.6  # forward only, but recording


@dataclass(frozen=True, kw_only=True)
class CoverageSubject(SampledSubject):
    reference: Samples | None
    sources: dict[str, Samples]  # the clean images, then each run's cases, by title
    source_runs: dict[str, str]  # the id of the run behind each title, but for the clean images


@register
class Coverage(Study[CoverageSubject]):
    """How much of the model's inner behaviour do these images bring out?"""

    name = "coverage"
    title = "Coverage"
    criteria: tuple[Criterion, ...] = option(EVERY_CRITERION, help="The criteria to measure.")
    layers: tuple[str, ...] | None = option(
        None,
        help="Kinds of layer, or names with *. Auto: activation, pooling and output. Surprise takes the last hidden.",
    )
    traces: int = option(TRACES, low=2, help="Training images that surprise is measured against.")
    more_cases: tuple[str, ...] | None = option(None, help="The ids of further runs whose cases to add.")

    def prepare(self, loader: Loader) -> CoverageSubject:
        sampled = ModelSubject.load(loader).sampled()
        sources, source_runs = self._sources(sampled)
        subject = CoverageSubject(
            **vars(sampled), reference=sampled.resources.reference, sources=sources, source_runs=source_runs
        )
        needing = [criterion.title for criterion in self.criteria if criterion.needs_profile]
        if needing and subject.reference is None and not self._takes_all:
            raise UserError(
                f"{needing[0]} needs the model's training images, and this data has none. Give them as the reference "
                "(--reference)."
            )
        return subject

    def passes(self, subject: CoverageSubject, ctx: Context) -> float:
        return _PASSES_PER_IMAGE * (sum(map(len, subject.sources.values())) + len(subject.reference or ()))

    def run(self, subject: CoverageSubject, ctx: Context, out: RunWriter) -> CoverageResult:
        model = subject.model
        samples = subject.samples
        sources = subject.sources
        criteria = [one for one in self.criteria if subject.reference is not None or not one.needs_profile]
        if left_out := [criterion.title for criterion in self.criteria if criterion not in criteria]:
            ctx.warn(
                Caveat(
                    Code.COVERAGE_NOTE,
                    f"{', '.join(left_out)} were not measured: they need the training images. Give them as "
                    "the reference (--reference).",
                )
            )
        few = samples.split(ctx.batch_size, ctx.rng("probe"))[0]
        probe(model, few, driver.accuracy(model, few, ctx.without_progress()), ctx)
        profiling = ctx.phase(0, 0.5, "Profiling the training images")
        meter = Meter(model, criteria, samples.first(ctx.device), profiling, layers=self.layers, traces=self.traces)
        layers = meter.recorder.layers
        together = meter.trackers()
        ctx.warn(
            Caveat(Code.COVERAGE_NOTE, "No inner layer could be seen, as in TorchScript. Only the outputs count."),
            when=all(layer.kind == "output" for layer in meter.recorder.offered),
        )
        nc = next((criterion for criterion in criteria if isinstance(criterion, NC)), NC())
        neurons = NeuronMap(layers, nc, ctx.device)
        work = ctx.phase(0.5, 1).within(subject.request.seconds)
        by_source = {}
        scores = []
        contributions = []
        for number, (source, images) in enumerate(sources.items()):
            own = work.phase(number / len(sources), (number + 1) / len(sources), f"Measuring {source}")
            sweep = _sweep(meter, source, images, together, None if number else neurons, own)
            by_source[source] = sweep.coverage
            scores.append(sweep.scores)
            contributions.append(sweep.contributions.assign(run=subject.source_runs.get(source, "")))
        if len(scores[0]) == 0:
            raise UserError("The time budget ended before the first image was measured. Give more --seconds.")
        neurons.write(samples, out)
        out.table("contributions", pd.concat(table for table in contributions if len(table)))
        out.table("layers", _by_layer(meter, together))
        seen = sum(map(len, scores))
        untested = sum(map(len, sources.values())) - seen
        ctx.warn(
            Caveat(Code.COVERAGE_NOTE, f"This result is partial: {untested:,} images were left unmeasured."),
            untested > 0,
        )
        return CoverageResult(
            neurons=meter.recorder.neurons,
            coverage={name: tracker.value() for name, tracker in together.items()},
            by_source=by_source,
            images=seen,
            untested=untested,
            neuron=NEURON,
            classes=model.info.classes,
            layers=[LayerRecord(name=layer.name, kind=layer.kind, size=layer.size) for layer in layers],
            settings={criterion.name: registry.options_of(criterion) for criterion in criteria},
            surprise=_surprise(meter, pd.concat(scores), ctx, out),
        )

    @property
    def _takes_all(self) -> bool:
        return {one.name for one in self.criteria} >= {one.name for one in EVERY_CRITERION}

    def _sources(self, subject: SampledSubject) -> tuple[dict[str, Samples], dict[str, str]]:
        sources = {"clean": subject.samples}
        source_runs = {}
        for run_id in dict.fromkeys(filter(None, (subject.request.cases, *(self.more_cases or ())))):
            cases = subject.loader.cases_of(run_id)
            methods = list(map(method_title, cases.table["method"].unique()))
            if len(methods) > _METHODS_NAMED:
                methods[_METHODS_NAMED - 1 :] = [f"{len(methods) - _METHODS_NAMED + 1} more"]
            title = " + ".join(methods)
            if title in sources:
                title += f" ({len(sources)})"
            sources[title] = subject.fitting(cases, run_id)
            source_runs[title] = run_id
        return sources, source_runs


def growth_rows(
    gains: dict[str, list[torch.Tensor]], trackers: dict[str, Tracker], source: str
) -> list[dict[str, Any]]:
    """Return points of each criterion's curve, from the cells that each image added."""
    rows = []
    for name, parts in gains.items():
        if not parts:
            continue
        curve = torch.cat(parts).cumsum(0).cpu().numpy() * trackers[name].scale
        for count in np.unique(np.geomspace(1, len(curve), _POINTS).round().astype(int)):
            rows.append({"source": source, "criterion": name, "images": int(count), "value": float(curve[count - 1])})
    return rows


class _Sweep(NamedTuple):
    """What one source gave. Both tables have a row for each image, in the order of measuring."""

    coverage: dict[str, float]
    scores: pd.DataFrame
    contributions: pd.DataFrame  # what the image added to each criterion


def _sweep(
    meter: Meter, source: str, images: Samples, together: dict[str, Tracker], neurons: NeuronMap | None, ctx: Context
) -> _Sweep:
    """Measure one source, alone and added to the others."""
    alone = meter.trackers()
    gains = {name: list[torch.Tensor]() for name in together}
    scorers = {
        one.score: meter.markers[one.name] for one in meter.criteria.values() if isinstance(one, SurpriseCoverage)
    }
    scores = torch.empty(len(images), len(scorers), device=ctx.device)
    seen = 0
    order = torch.randperm(len(images), generator=ctx.rng("order"))  # or data sorted by class would give a staircase
    with suppress(BudgetSpent):
        for batch, trace, hits in meter.stream(images, ctx, order):
            for name in together:
                together[name].add(hits[name])
                gains[name].append(alone[name].add(hits[name]).int())
            if neurons:
                neurons.add(trace, batch.places)
            for column, buckets in enumerate(scorers.values()):
                assert isinstance(buckets, Buckets) and buckets.latest is not None
                scores[seen : seen + len(batch.y), column] = buckets.latest
            seen += len(batch.y)
    ctx.record("growth", *growth_rows(gains, alone, source))
    table = pd.DataFrame(scores[:seen].cpu().numpy(), columns=list(scorers)).assign(source=source)
    table.insert(0, "image", [images.ids[place] for place in order[:seen].numpy()])
    added = {name: torch.cat(parts).cpu().numpy() * alone[name].scale for name, parts in gains.items() if parts}
    contributions = table[["source", "image"]].assign(label=images.labels[order[:seen]].numpy(), **added)
    return _Sweep({name: tracker.value() for name, tracker in alone.items()}, table, contributions)


def _by_layer(meter: Meter, trackers: dict[str, Tracker]) -> pd.DataFrame:
    layers = meter.recorder.layers
    rows = [
        (layer.name, layer.kind, layer.size, name, float(part.mean()))
        for name, tracker in trackers.items()
        if meter.criteria[name].per_neuron
        for layer, part in zip(layers, tracker.by_neuron().cpu().split([one.size for one in layers]), strict=True)
    ]
    return pd.DataFrame(rows, columns=["layer", "kind", "neurons", "criterion", "value"])


def _surprise(meter: Meter, scores: pd.DataFrame, ctx: Context, out: RunWriter) -> dict[str, SurpriseRecord]:
    found = {}
    for name, criterion in meter.criteria.items():
        if isinstance(criterion, SurpriseCoverage) and isinstance(buckets := meter.markers[name], Buckets):
            values = scores[criterion.score]
            beyond = int(((values <= buckets.low) | (values > buckets.high)).sum())
            unscored = int(values.isna().sum())
            found[criterion.score] = SurpriseRecord(
                range=[buckets.low, buckets.high],
                out_of_range=beyond,
                unscored=unscored,
                dropped_neurons=getattr(buckets.scorer, "dropped", 0),
            )
            title = criterion.score.upper()
            ctx.warn(
                Caveat(
                    Code.COVERAGE_NOTE,
                    f"{unscored:,} images have no {title}: the reference has too few of their predicted class.",
                ),
                unscored > 0,
            )
            ctx.warn(
                Caveat(
                    Code.COVERAGE_NOTE,
                    f"{beyond:,} of {len(values):,} {title} scores lie outside the range of {criterion.title}, and "
                    f"fill no bucket. Try --set {name}.fit_range=true.",
                ),
                when=beyond > len(values) / 2,
            )
    if found:
        out.table("surprise", scores)
    return found
