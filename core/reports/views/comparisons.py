"""How the groups of an experiment's figure stand against each other, in words."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from faultlens.core.reports.charts.chart import name_of
from faultlens.core.reports.text.findings import Finding
from faultlens.core.results.experiments import Figure

Point = Mapping[Any, Any]  # a row of a pooled table
_MAX_LINES = 4  # more measures than this make one paragraph
_WHOLE_FROM = 100


def findings(about: Figure, table: pd.DataFrame) -> list[Finding]:
    heading = about.title
    if about.x:
        last = format(table["x"].max(), ".0%" if about.x_is_share else "g")
        heading += f" ({about.short_x or about.x.lower()}: {last})"
    by_measure = list(compared(about, table))
    if len(by_measure) <= _MAX_LINES:
        return [Finding(f"{heading}."), *by_measure]
    return [Finding(f"{heading}. {' '.join(finding.text for finding in by_measure)}", is_detail=True)]


def compared(about: Figure, table: pd.DataFrame) -> Iterator[Finding]:
    """Say, for each measure at the last point, how the groups stand against the control or the best of them."""
    last = table[table["x"] == table["x"].max()]
    for measure, rows in last.groupby("measure", sort=False):
        points = {point["group"]: point for point in rows.sort_values("value", ascending=False).to_dict("records")}
        base = points.pop(about.control if about.control in points else next(iter(points)))
        sides: dict[str, list[str]] = {}
        for point in points.values():
            sides.setdefault(_relation(point, base), []).append(_point_text(point))
        others = "".join(f" {side}: {', '.join(names)}." for side, names in sides.items())
        yield Finding(f"{name_of(measure)}: {_point_text(base)}.{others}", measure=str(measure))


def _relation(point: Point, base: Point) -> str:
    if not (point["total"] > 0 or point["seeds"] > 1):
        return "Beside that"
    if point["low"] > base["high"]:
        return "Clearly higher"
    if point["high"] < base["low"]:
        return "Clearly lower"
    return f"Not distinguishable from {name_of(base['group'])}"


def _point_text(point: Point) -> str:
    def shown(value: float) -> str:
        if point["total"] > 0:
            return f"{value:.1%}"
        return f"{value:,.0f}" if value >= _WHOLE_FROM else f"{value:.3g}"

    text = f"{name_of(point['group'])} {shown(point['value'])}"
    if point["least"] != point["most"]:
        text += f" ({shown(point['least'])} to {shown(point['most'])})"
    return text
