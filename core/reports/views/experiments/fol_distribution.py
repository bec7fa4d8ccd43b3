"""What is said of a run of `study fol-distribution`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from faultlens.core.base.titles import method_title
from faultlens.core.reports.text.findings import Finding
from faultlens.core.reports.views.experiment_view import ExperimentView, Tables
from faultlens.core.reports.views.study_view import Drawers
from faultlens.core.results.experiments import THREE_MODELS

if TYPE_CHECKING:
    import pandas as pd

    from faultlens.core.reports.charts.chart import Chart

ORIGINAL = "Original"  # the model, and the attack, that the others are compared with
MAIN_ATTACK = "pgd"
_SIGNIFICANT = 0.05


class FOLDistributionView(ExperimentView):
    order = 10
    claim = "RobOT: more robust models, and stronger attacks, give cases with a lower FOL."
    figures = (THREE_MODELS,)

    @classmethod
    def findings_from(cls, tables: Tables) -> Iterator[Finding]:
        if "fol" in tables:
            yield Finding(_medians(tables["fol"]))
        yield from super().findings_from(tables)

    @classmethod
    def table_drawers(cls) -> Drawers:
        return {**super().table_drawers(), "fol": _distributions}


def _distributions(table: "pd.DataFrame") -> "list[Chart]":
    from faultlens.core.reports.charts.chart import Chart, densities

    panels = (
        ("model", table[table["attack"] == MAIN_ATTACK], "Of PGD's failures."),
        ("attack", table[table["model"] == ORIGINAL], "Against the original."),
    )
    charts = []
    for by, rows, note in panels:
        groups = {str(name): group["fol"] for name, group in rows.groupby(by, sort=False)}
        figure, bins = densities(groups, "FOL (log scale)", log=True)
        charts.append(Chart(f"FOL by {by}", note, figure, bins))
    return charts


def _medians(table: "pd.DataFrame") -> str:
    from scipy.stats import mannwhitneyu

    groups = {key: rows["fol"] for key, rows in table.groupby(["model", "attack"], sort=False)}
    base = groups.pop((ORIGINAL, MAIN_ATTACK), None)
    if base is None:
        return "PGD found no failure against the original, so there is no FOL to compare with."
    said = []
    for (model, attack), values in groups.items():
        if model != ORIGINAL and attack != MAIN_ATTACK:
            continue
        side = "not distinguishable"
        if mannwhitneyu(values, base).pvalue < _SIGNIFICANT:
            side = "lower" if values.median() < base.median() else "higher"
        name = method_title(str(attack)) if model == ORIGINAL else model
        said.append(f"{name}: {values.median():.3g} ({side}, n = {len(values):,})")
    first = f"The median FOL of PGD's {len(base):,} failures against the original is {base.median():.3g}."
    return f"{first} {'; '.join(said)}."


VIEW = FOLDistributionView
