"""Runs checks one by one, and gathers what they return. An error in one loses that check alone."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, cast

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from faultlens.core.base import Caveat, Code, Rate, UserError, plugins, rate
from faultlens.core.base.caveats import base_name
from faultlens.core.base.errors import Cancelled, cause_of, is_out_of_memory
from faultlens.core.base.schema import is_built_in
from faultlens.core.checks.check import AuditCheck, AuditInput, CheckOutput
from faultlens.core.engine import Context
from faultlens.core.engine.classifier import blame_network
from faultlens.core.engine.pixels import to_bytes
from faultlens.core.results.audit import EXAMPLES, FINDING_IMAGES
from faultlens.core.results.audit_findings import MAX_FINDINGS
from faultlens.core.results.findings import SEVERITIES_OF_FINDINGS, Finding, FindingRecord
from faultlens.core.results.measures import Measure


@dataclass
class Scorecard:
    audit: AuditInput
    unmet: Mapping[str, str]  # the needs that this audit cannot meet, each with the reason
    result: dict[str, Any]  # an `AuditResult` as it fills
    _findings: list[tuple[AuditCheck, Finding]] = field(default_factory=list)

    def run(self, checks: Sequence[AuditCheck], ctx: Context) -> None:
        total = sum(check.effort for check in checks)
        done = 0.0
        for check in sorted(checks, key=lambda check: check.order):
            self._run(check, ctx.phase(done / total, (done + check.effort) / total, check.title))
            done += check.effort

    def _run(self, check: AuditCheck, ctx: Context) -> None:
        measures = {measure.name: measure for measure in check.measures_in(self.audit.setup)}
        self.result["measures"] |= {name: asdict(measure) for name, measure in measures.items()}
        if reasons := [self.unmet[need] for need in check.needs if need in self.unmet]:
            self.result["not_measured"] |= dict.fromkeys(measures, reasons[0])
            if not measures and not is_built_in(type(check)):
                self.result["notes"].append(f"The check {check.name} was not run. {reasons[0]}")
            return
        ctx.progress(0, 1)
        try:
            output = check.run(replace(self.audit, images=self.audit.images.copy()), ctx)
            output = _validated(output, measures, self.audit.images)
        except Exception as error:
            # A lack of memory or disk says nothing of the check, and a run that stops for it can be resumed.
            is_disk_error = isinstance(error, OSError) and is_built_in(type(check))
            if isinstance(error, Cancelled) or is_out_of_memory(error) or is_disk_error:
                raise
            reason = f"The check {check.name} failed. {plugins.blame(error) or blame_network(error) or cause_of(error)}"
            self.result["not_measured"] |= dict.fromkeys(measures, reason)
            ctx.warn(Caveat(Code.CHECK_FAILED, reason))
            return
        self._add(check, output)
        for finding in output.findings:
            ctx.journal.on_finding(finding.sentence)

    def findings(self) -> list[FindingRecord]:
        """Rank the findings, and store the images that they name. A plug-in's findings are never cut off."""
        ranked = sorted(self._findings, key=lambda one: (SEVERITIES_OF_FINDINGS.index(one[1].severity), one[0].order))
        records: list[FindingRecord] = list(self.result["findings"])
        named = []
        for check, finding in ranked:
            if len(records) >= MAX_FINDINGS and is_built_in(type(check)):
                continue
            if images := list(finding.images):
                finding = replace(finding, subset=f"finding_{len(records) + 1}")
                named += [{"subset": finding.subset, "image": image} for image in images]
                self._store_pictures(finding.subset, images[:EXAMPLES])
            records.append(finding.record(check.name))
        if named:
            self.audit.out.table(FINDING_IMAGES, pd.DataFrame(named))
        return records

    def _add(self, check: AuditCheck, output: CheckOutput) -> None:
        result = self.result
        for name, value in output.scores.items():
            result["scores"][name] = value if isinstance(value, dict) else {"value": value}
        result["not_measured"] |= output.not_measured
        result["notes"] += output.notes
        for key, detail in output.details.items():
            if key not in _BY_MEASURE:
                result[key] = detail
            elif detail:
                result[key] = result.get(key, {}) | detail
        images = self.audit.images
        for name, values in output.columns.items():
            is_its_own = name not in images or is_built_in(type(check))
            images[name if is_its_own else f"{name} ({check.name})"] = values
        for number, (title, table) in enumerate(output.tables.items(), 1):
            result["check_tables"][f"check_{check.name}_{number}"] = title
            self.audit.out.table(f"check_{check.name}_{number}", table)
        self._findings += [(check, finding) for finding in output.findings]

    def _store_pictures(self, subset: str, images: Sequence[str]) -> None:
        samples = self.audit.samples
        places = torch.tensor([samples.ids.index(image) for image in images])
        self.audit.out.pictures(subset, to_bytes(samples.load(places, torch.device("cpu")).x).numpy())


_BY_MEASURE = ("sampled", "sample_clean", "worst", "without_leaks")  # details to which several checks add


def _validated(output: object, measures: Mapping[str, Measure], images: pd.DataFrame) -> CheckOutput:
    """Return it in forms that can be stored, or raise before any of it is."""
    if not isinstance(output, CheckOutput):
        raise UserError(f"`run` must return a faultlens.CheckOutput, not {type(output).__name__}.")
    if undeclared := sorted(set(map(base_name, {*output.scores, *output.not_measured})) - set(measures)):
        raise UserError(f"It returned {undeclared[0]}, which is not among its `measures`.")
    values = {name: _score(value, measures[base_name(name)]) for name, value in output.scores.items()}
    scores = {name: value for name, value in values.items() if value is not None}
    lacking = [name for name in measures if name not in scores and measures[name].by_class != "only"]
    columns = {str(name): _column(name, values, images) for name, values in output.columns.items()}
    tables = {str(title): _plain_table(table) for title, table in output.tables.items()}
    for table in (pd.DataFrame(columns), *tables.values()):
        pa.Table.from_pandas(table)  # which refuses what Parquet cannot hold
    return replace(
        output,
        scores=scores,
        not_measured={name: str(output.not_measured.get(name) or "Its check gave it no value.") for name in lacking},
        findings=[_with_known_images(finding, images) for finding in output.findings],
        columns=columns,
        tables=tables,
        notes=[output.notes] if isinstance(output.notes, str) else list(map(str, output.notes)),
    )


def _score(value: Any, measure: Measure) -> Rate | float | None:
    """Return None for NaN, and for a share of no images."""
    if isinstance(value, dict) and set(value) in ({"count", "total", "low", "high"}, {"value", "low", "high"}):
        return cast(Rate, value)
    given = np.asarray(value.detach().cpu() if isinstance(value, torch.Tensor) else value)
    if given.ndim == 1 and (given.dtype == bool or not given.size) and measure.unit == "share":
        return rate(int(given.sum()), len(given)) if len(given) else None
    if given.ndim or given.dtype.kind not in "iuf":
        raise UserError(f"The score {measure.name} must be one number or, for a share, a list of booleans.")
    number = float(str(given))  # by its digits, so that a float32 of 0.1 is not 0.10000000149
    if measure.unit == "share" and (number < 0 or number > 1):
        raise UserError(f"The score {measure.name} is {number:g}, but a share lies between 0 and 1.")
    return number if math.isfinite(number) else None


def _column(name: str, values: Any, images: pd.DataFrame) -> "pd.Series[Any]":
    if len(values) != len(images):
        raise UserError(f"The column {name} has {len(values):,} values for {len(images):,} images.")
    return pd.Series(values.detach().cpu() if isinstance(values, torch.Tensor) else values, index=images.index)


def _plain_table(table: pd.DataFrame) -> pd.DataFrame:
    """A named index, as `groupby` leaves one, becomes a column."""
    return table.reset_index(drop=not any(table.index.names)).rename(columns=str)


def _with_known_images(finding: Finding, images: pd.DataFrame) -> Finding:
    named = list(dict.fromkeys(finding.images))
    known = set(images["image"]) if named else set()
    if unknown := [image for image in named if image not in known]:
        raise UserError(f"A finding names the image {unknown[0]!r}. Give ids from the column `image`.")
    return replace(finding, images=named)
