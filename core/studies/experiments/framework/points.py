"""The points of an experiment's figures."""

from collections.abc import Mapping
from typing import Any, cast

from faultlens.core.base.rates import Rate, share
from faultlens.core.results.experiments import Figure
from faultlens.core.studies.experiments.framework.task import Row


def points(figure: Figure, group: str, values: Mapping[str, Any], x: float = 0, repeat: int = 0) -> list[Row]:
    """Return rows of the table `results`, from rates or plain numbers."""
    where = {"figure": figure.key, "group": group, "x": float(x), "repeat": repeat}
    return [{**where, "measure": name, **_value_columns(value)} for name, value in values.items()]


def _value_columns(value: Any) -> Row:
    if isinstance(value, dict):
        return {"value": share(cast(Rate, value)), **value}
    return {"value": value}
