"""What the runner counts for every study that measures: each class's figures, and intervals over groups."""

from typing import Any, cast

import pandas as pd

from faultlens.core.base import Rate
from faultlens.core.base.rates import Score, widened
from faultlens.core.engine import Samples
from faultlens.core.results.counting import recounted
from faultlens.core.results.requirements import figures_of
from faultlens.core.store.writer import RunWriter
from faultlens.core.studies.runner.subject import SampledSubject

_RATE_KEYS = ("count", "total", "low", "high")
_OVER_GROUPS_ALREADY = ("slices", "by_class", "versions")


def with_class_scores(result: dict[str, Any], subject: SampledSubject, out: RunWriter) -> dict[str, Any]:
    """The audit counts for itself, since its findings rest on these figures."""
    if subject.request.suite_is_data:
        return result
    widen_tables(subject.samples, out)
    if "scores" in result:
        return result
    figures = figures_of(result)
    is_wanted = subject.guarded or subject.samples.groups is not None or subject.model.rule.unsure
    again = recounted(out.run, subject.ledger(), figures) if is_wanted and subject.data.labelled else {}
    result = dict(over_groups(result, subject.samples))
    result |= {name: value for name, value in again.items() if name in result and _is_same(value, result[name])}
    added = {name: value for name, value in again.items() if name not in result and name != "worst_class"}
    return result | ({"class_scores": added} if added else {})


def over_groups(value: Any, samples: Samples) -> Any:
    """Widen every rate in a result as if the images of a group always agreed, which is the safe side.

    It is for rates whose outcomes by image are not at hand.
    """
    if samples.groups is None:
        return value
    if isinstance(value, dict) and tuple(value) == _RATE_KEYS:
        return widened(cast(Rate, value), samples.mean_group_size)
    if isinstance(value, dict):
        return {key: over_groups(inner, samples) for key, inner in value.items()}
    return [over_groups(inner, samples) for inner in value] if isinstance(value, list) else value


def widen_tables(samples: Samples, out: RunWriter) -> None:
    """Do the same to the rates from which charts are drawn."""
    for name in out.run.table_names() if samples.groups is not None else ():
        table = out.run.table(name)
        if name not in _OVER_GROUPS_ALREADY and set(_RATE_KEYS) <= set(table):
            known = table[list(_RATE_KEYS)].dropna()
            table.update(pd.DataFrame(over_groups(known.to_dict("records"), samples), index=known.index))
            out.table(name, table)


def _is_same(counted: Score, stored: Any) -> bool:
    return isinstance(stored, dict) and all(counted.get(key) == stored.get(key) for key in ("count", "total"))
