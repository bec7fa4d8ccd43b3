"""Behind a bar of the FOL distribution: each group's cases in that bin."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import pandas as pd

from faultlens.core.base.phrases import plural
from faultlens.core.reports.charts import score_charts
from faultlens.core.reports.charts.chart import name_of
from faultlens.core.reports.charts.marks import FolBar
from faultlens.core.store.run import Run
from faultlens.dashboard.controls import gallery, names, reviewed, show
from faultlens.dashboard.drilldown import marks
from faultlens.dashboard.server import render_cache


class _Group(NamedTuple):
    run: Run
    fol: "pd.Series[float]"  # indexed by position among the run's cases that still count


def by_attack(run: Run) -> None:
    table = reviewed.failures(run).table[["method", "fol"]]
    _chart({str(name): _Group(run, rows["fol"]) for name, rows in table.groupby("method")}, {"overlay": ""})


def by_model(runs: Sequence[Run], view: Mapping[str, str]) -> None:
    titles = names.titles(list(runs))
    _chart({titles[run.id]: _Group(run, reviewed.failures(run).table["fol"]) for run in runs}, view)


def _chart(groups: Mapping[str, _Group], view: Mapping[str, str]) -> None:
    values = {name: group.fol for name, group in groups.items()}
    if not any(map(len, values.values())):
        show.text("No case is left after review, so there is no FOL to draw.", "note")
        return
    runs = [group.run for group in groups.values()]
    sizes = tuple((name, len(fol)) for name, fol in values.items())
    drawn = render_cache.once(("fol", sizes), lambda: score_charts.fol_distribution(values), *runs)
    behind = marks.Behind("The cases in this bar", "Click a bar to see its cases.", partial(_cases, groups), view)
    marks.chart(drawn, "fol", behind)


def _cases(groups: Mapping[str, _Group], bar: FolBar) -> None:
    show.text(f"{plural(bar.count, 'case')} with {score_charts.fol_range(bar)}", "headline")
    rows = score_charts.rows_in(bar, {name: group.fol for name, group in groups.items()})
    filled = [name for name in groups if rows[name]]
    size = gallery.ONE_ROW if len(filled) > 1 else gallery.TWO_ROWS
    for name in filled:
        show.text(f"{name_of(name)} ({len(rows[name]):,})", "chart-title")
        gallery.gallery(reviewed.failures(groups[name].run), rows[name], f"{bar.key} {name}", size)
