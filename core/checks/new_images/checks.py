"""The checks that only `monitor` runs. They are not registered, since an audit has no reference to give them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from faultlens.core.base.phrases import counts, percent
from faultlens.core.base.rates import grouped_rate, rate
from faultlens.core.checks.check import AuditCheck, AuditInput, CheckOutput
from faultlens.core.checks.groupings import Grouping
from faultlens.core.checks.new_images.guess import Guesser
from faultlens.core.checks.new_images.reference import OUTLIER_SHARE, Reference
from faultlens.core.checks.new_images.two_samples import LOOKS, compare, corrected
from faultlens.core.engine import Context
from faultlens.core.results import monitoring
from faultlens.core.results.findings import Finding
from faultlens.core.results.measures import class_measure
from faultlens.core.results.monitoring import DRIFT, MIN_IMAGES, OUTLIERS, PREDICTED, Signal
from faultlens.core.results.significance import LEVEL, holm

_MAX_PARTS = 62  # of one column: two months of days
_MAX_LOOKS = 3  # in a sentence
_MAX_PARTS_NAMED = 3
_NOTABLE = 0.5  # of the largest effect, for another to be named beside it
_FAR_BEYOND = 1.5  # standard deviations past the strangest known image
_FEW = 100  # images, with which only a large change shows
_DATED = re.compile(r"\b(19|20)\d\d-\d\d-\d\d\b")


@dataclass(frozen=True, kw_only=True)
class MonitorInput(AuditInput):
    new: pd.DataFrame  # the signals of each image
    reference: Reference
    guesser: Guesser | None


class MonitorCheck(AuditCheck):
    def run(self, audit: AuditInput, ctx: Context) -> CheckOutput:
        assert isinstance(audit, MonitorInput)
        return self.compare(audit)

    def compare(self, given: MonitorInput) -> CheckOutput:
        raise NotImplementedError


class DriftCheck(MonitorCheck):
    name = "drift"
    title = "Testing for drift"
    measures = (DRIFT,)
    order = 10

    def compare(self, given: MonitorInput) -> CheckOutput:
        tests = compare(given.reference.table, given.new, given.setup.ledger.keys, given.setup.guarded)
        columns = [_by_part(grouping, given) for grouping in worth_showing(given.setup.columns)]
        columns = [parts for parts in columns if len(parts) > 1]
        signals = corrected([*tests, *(signal for parts in columns for signal in _as_signal(parts))])
        drifted = [signal for signal in signals if signal["drifted"]]
        if columns:
            given.out.table(monitoring.BY_COLUMN, pd.concat(columns, ignore_index=True))
        findings = []
        if drifted:
            sentence = f"The new images have drifted: {in_words(drifted)}."
            advice = "Label a fair sample, to learn what that costs."
            findings.append(Finding(sentence, advice, severity="high", subset=monitoring.DRIFT_FINDING))
            findings += [finding for parts in columns for finding in _where(parts)]
        few = min(table["group"].nunique() for table in (given.new, given.reference.table))
        drift = {"detected": bool(drifted), "p_value": min(one["p_value"] for one in signals), "signals": signals}
        return CheckOutput(
            scores={DRIFT.name: len(drifted)},
            findings=findings,
            notes=[f"With {few} images in a set, only a large change would show."]
            if few < _FEW and not drifted
            else [],
            details={"drift": drift},
        )


class OutlierCheck(MonitorCheck):
    name = "outliers"
    title = "Looking for outliers"
    measures = (OUTLIERS,)
    order = 20

    def compare(self, given: MonitorInput) -> CheckOutput:
        new, known = given.new, given.reference.table
        share = grouped_rate(new["outlier"].tolist(), 1, new["group"])
        expected = max(OUTLIER_SHARE, 1 / (len(known) + 1))
        are_many = (share["low"] or 0) > 2 * expected
        findings = []
        if are_many or new["outlier_score"].max() > known["outlier_score"].max() + _FAR_BEYOND:
            strangest = new["outlier_score"][new["outlier"]].sort_values(ascending=False, kind="stable").index
            verb = "is" if share["count"] == 1 else "are"
            sentence = (
                f"{counts(share)} images ({percent(share)}) {verb} unlike any known one, where {expected:.0%} is usual."
            )
            advice = "The strangest come first. The model names a class for each, whatever it shows."
            findings.append(Finding(sentence, advice, given.images["image"][strangest].tolist()))
        return CheckOutput(scores={OUTLIERS.name: share}, findings=findings)


class PredictionCheck(MonitorCheck):
    name = "predictions"
    title = "Counting the predictions"
    measures = (PREDICTED,)
    order = 30

    def compare(self, given: MonitorInput) -> CheckOutput:
        keys = given.setup.ledger.keys
        new, known = given.new["prediction"], given.reference.table["prediction"]
        totals = new.value_counts()
        groups = None if given.samples.groups is None else given.samples.groups.tolist()
        scores = {
            class_measure(PREDICTED.name, key): rate(int(totals.get(label, 0)), len(new))
            if groups is None
            else grouped_rate((new == label).tolist(), 1, groups)
            for label, key in enumerate(keys)
        }
        shares = {"Reference": known.value_counts(normalize=True), "New": new.value_counts(normalize=True)}
        table = pd.DataFrame(shares).reindex(range(len(keys))).fillna(0)
        given.out.table(monitoring.SHARES, table.assign(name=list(keys)))
        return CheckOutput(scores=scores)


CHECKS = (DriftCheck(), OutlierCheck(), PredictionCheck())


def in_words(drifted: Sequence[Signal]) -> str:
    """Say how the images look, and then what the model makes of them."""
    by_name = {signal["name"]: signal for signal in drifted}
    largest = max((signal["effect"] for signal in drifted if signal["name"] in LOOKS), default=0)
    looks = [by_name[name] for name in LOOKS if name in by_name and by_name[name]["effect"] >= _NOTABLE * largest]
    looks = sorted(looks, key=lambda signal: -round(signal["effect"], 1))[:_MAX_LOOKS]
    clauses = [f"they are {_joined([signal['words'] for signal in looks])}"] if looks else []
    classes = [signal for signal in drifted if signal["name"].startswith("predict")]
    others = [by_name[name] for name in ("confidence", "outliers", "outlier_score") if name in by_name]
    for signal in [*classes[::-1], *others][: 2 - len(clauses)]:
        clauses.append(signal["words"])
    return ", and ".join(dict.fromkeys(clauses)) or drifted[0]["words"]


def _joined(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def worth_showing(groupings: Sequence[Grouping]) -> list[Grouping]:
    """Of a column of dates, take the days if they are few, and otherwise its ranges."""
    by_source: dict[str, list[Grouping]] = {}
    for grouping in groupings:
        if 1 < len(grouping.names) <= _MAX_PARTS:
            by_source.setdefault(grouping.source, []).append(grouping)

    def tested_parts(grouping: Grouping) -> int:
        return int((np.bincount(grouping.codes) >= MIN_IMAGES).sum())

    return [max(options, key=tested_parts) for options in by_source.values()]


def _by_part(grouping: Grouping, given: MonitorInput) -> pd.DataFrame:
    """A camera is compared with the same camera in the reference, where that has it."""
    rows: list[dict[str, Any]] = []
    for code, new in given.new.groupby(grouping.codes):
        name = grouping.names[int(str(code))]
        known = given.reference.part(name)
        has_counterpart = known["group"].nunique() >= MIN_IMAGES
        row: dict[Any, Any] = {
            "column": grouping.source,
            "part": name,
            "images": len(new),
            "p_value": np.nan,
            "effect": np.nan,
            "words": "",
        }
        if new["group"].nunique() >= MIN_IMAGES:
            against = known if has_counterpart else given.reference.table
            signals = corrected(compare(against, new, given.setup.ledger.keys, given.setup.guarded))
            drifted = [signal for signal in signals if signal["drifted"]]
            row |= {"p_value": min(one["p_value"] for one in signals), "effect": max(one["effect"] for one in signals)}
            row["words"] = in_words(drifted) if drifted else ""
        row |= new[["outlier", "outlier_score", "confidence", *LOOKS]].mean().rename({"outlier": "outliers"}).to_dict()
        for label in given.setup.guarded[:1]:
            row[class_measure(PREDICTED.name, given.setup.ledger.keys[label])] = (new["prediction"] == label).mean()
        if given.guesser:
            row |= {f"guess_{end}": value for end, value in given.guesser.guess(new).items()}
        rows.append(row | {"is_comparable": has_counterpart or bool(_DATED.search(name))})
    parts = pd.DataFrame(rows)
    is_tested = parts["p_value"].notna()
    parts.loc[is_tested, "p_value"] = holm(parts.loc[is_tested, "p_value"].to_numpy())
    parts["drifted"] = parts["p_value"] < LEVEL
    return parts.assign(words=parts["words"].where(parts["drifted"], ""))


def _as_signal(parts: pd.DataFrame) -> Iterator[Signal]:
    """One day or camera can drift unseen among many. But one camera may always have differed from a mix of all."""
    tested = parts[parts["is_comparable"] & parts["p_value"].notna()]
    for worst in tested.nsmallest(1, "p_value").to_dict("records"):
        words = f"where {worst['part']}, {worst['words']}"
        name = f"By {worst['column']}"
        yield Signal(
            name=name,
            p_value=worst["p_value"],
            drifted=False,
            effect=worst["effect"],
            reference=None,
            new=None,
            words=words,
        )


def _where(parts: pd.DataFrame) -> Iterator[Finding]:
    tested = parts[parts["p_value"].notna()]
    drifted = tested[tested["drifted"]]
    if 0 < len(drifted) < len(tested):
        names = drifted["part"].tolist()
        more = [f"{len(names) - _MAX_PARTS_NAMED} more"] if len(names) > _MAX_PARTS_NAMED else []
        worst = drifted.sort_values("effect").iloc[-1]
        named = _joined([*names[:_MAX_PARTS_NAMED], *more])
        yield Finding(
            f"It shows in {len(drifted)} of the {len(tested)} parts by {worst['column']}: {named}.",
            f"Where {worst['part']}, {worst['words']}.",
            severity="high",
        )
