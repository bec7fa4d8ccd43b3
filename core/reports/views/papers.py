"""A view for each of the papers' experiments: the paper's claim, and our figures. The Studies page has this order."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from faultlens.core.base.titles import method_title, traits_of
from faultlens.core.reports.text.findings import Finding
from faultlens.core.reports.views.experiment_view import ExperimentView, Tables
from faultlens.core.reports.views.study_view import Drawers
from faultlens.core.results.experiments import (
    ADDING_NOTHING,
    APFD,
    BEFORE_AND_AFTER,
    BY_COMPUTE,
    BY_SHARE,
    BY_SOURCE,
    DEEPHUNTER_AND_PGD,
    EQUAL_CASES_BY_EPOCH,
    ERRORS_AT_EQUAL_DISTORTION,
    ERRORS_PER_SEED,
    FINDINGS_BY_TIME,
    FIRST_TENTH,
    MISTAKES_FOUND,
    OWN_CASES_BY_EPOCH,
    RETRAINED_ON_FINDINGS,
    SET_ACCURACY,
    SET_COVERAGE,
    SET_METRICS,
    SUCCESS,
    TESTED_ANOTHER_WAY,
    TESTED_ON_FUZZERS,
    THREE_MODELS,
    Figure,
    Heatmap,
    by_share_of,
)

if TYPE_CHECKING:
    import pandas as pd

    from faultlens.core.reports.charts.chart import Chart

ORIGINAL = "Original"  # the model, and the attack, that the others are compared with
MAIN_ATTACK = "pgd"
_SIGNIFICANT = 0.05


class FOLDistributionView(ExperimentView):
    study = "fol-distribution"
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


class SelectionView(ExperimentView):
    study = "selection"
    claim = (
        "RobOT: picking by FOL (BE-ST, KM-ST) raises robustness far more than DeepGini does. It has no random "
        "control, and its robustness is what we call replayed accuracy."
    )
    figures = (BY_SHARE,)

    @classmethod
    def figure(cls, key: str) -> Figure:
        pool = key.partition(" ")[2]
        return by_share_of(pool) if pool else BY_SHARE

    @classmethod
    def table_drawers(cls) -> Drawers:
        from faultlens.core.reports.charts import score_charts

        return {**super().table_drawers(), "pool": score_charts.picks}

    def findings(self) -> Iterator[Finding]:
        tables = self.run.tables()
        if "cases" in tables.get("results", ()):
            yield _lesson(tables["results"])
        yield from self.findings_from(tables)


def _lesson(results: "pd.DataFrame") -> Finding:
    from faultlens.core.reports.charts.figure_charts import pooled

    table = pooled(results)
    last = table[table["x"] == table["x"].max()]
    replayed = last.loc[last["measure"] == "replayed", "value"]
    fresh = last.loc[last["measure"] == "fresh", "value"]
    return Finding(
        f"Retraining on {results['cases'].max():,.0f} picked cases fixed between {replayed.min():.1%} and "
        f"{replayed.max():.1%} of the known failures, depending on the strategy. "
        f"Under a fresh attack, at most {fresh.max():.1%} of images stayed correct."
    )


class FuzzersView(ExperimentView):
    study = "fuzzers"
    claim = (
        "RobOT: FOL-Fuzz finds fewer cases than ADAPT in equal time, but they help more. CovTesting: PGD fools a "
        "model far more often than DeepHunter, with far smaller changes. CAGFuzz: it finds more errors than FGSM, "
        "DeepHunter or DeepXplore."
    )
    figures = (FINDINGS_BY_TIME, RETRAINED_ON_FINDINGS, DEEPHUNTER_AND_PGD, ERRORS_PER_SEED, ERRORS_AT_EQUAL_DISTORTION)

    def drawers(self) -> Drawers:
        from faultlens.core.reports.charts import result_charts

        return {"attacks": result_charts.attacks, **super().drawers()}


class CrossRobustnessView(ExperimentView):
    study = "cross-robustness"
    claim = (
        "RobOT: cases picked by FOL also protect against fuzzers' findings. CovTesting: retraining on DeepHunter's "
        "cases gives no protection against PGD."
    )
    figures = (TESTED_ON_FUZZERS, TESTED_ANOTHER_WAY)


_COVERAGE = ("coverage",)
_ROBUSTNESS = ("robustness",)
AGAINST_ROBUSTNESS = Heatmap(
    title="Coverage against robustness", table="models", rows=_ROBUSTNESS, columns=_COVERAGE, is_answer=True
)


class CorrelationView(ExperimentView):
    study = "correlation"
    claim = (
        "DRTest and CovTesting: coverage says little about robustness, and a gain in one little about a gain in the "
        "other. The criteria mostly agree with each other."
    )
    heatmaps = (
        AGAINST_ROBUSTNESS,
        Heatmap(
            title="Gain against gain", table="gains", rows=_ROBUSTNESS, columns=_COVERAGE, of_gains=True, is_answer=True
        ),
        Heatmap(
            title="Attack and defence metrics against gains",
            table="gains",
            rows=_ROBUSTNESS + _COVERAGE,
            columns=("defence", "attack"),
            of_gains=True,
        ),
        Heatmap(title="Coverage against attack metrics", table="adversarial", rows=_COVERAGE, columns=("attack",)),
        Heatmap(title="Criteria against criteria", table="adversarial", rows=_COVERAGE, columns=_COVERAGE),
        Heatmap(
            title="All pairs, on clean images",
            table="models",
            rows=_COVERAGE + _ROBUSTNESS,
            columns=_COVERAGE + _ROBUSTNESS,
            is_worded=False,
        ),
    )


class GrowthView(ExperimentView):
    study = "growth"
    claim = (
        "CovTesting: the ratios level off early, and TKNP grows almost linearly, for PGD cases and clean images alike. "
        "An adaptive attack can break nearly every image while it limits the change in coverage."
    )
    figures = (SUCCESS, ADDING_NOTHING)
    heatmaps = (
        Heatmap(
            title="Criteria against criteria, by increments of a growing set",
            table="increments",
            rows=("coverage",),
            columns=("coverage",),
            is_worded=False,
        ),
    )

    @classmethod
    def findings_from(cls, tables: Tables) -> Iterator[Finding]:
        if "added" in tables:
            for attack, curves in tables["added"].groupby("source", sort=False):
                yield Finding(_added_in_all(str(attack), curves))
        yield from super().findings_from(tables)

    @classmethod
    def table_drawers(cls) -> Drawers:
        from faultlens.core.reports.charts import result_charts

        return {"added": _added_chart, "growth": result_charts.growth, **super().table_drawers()}


def _added_in_all(attack: str, curves: "pd.DataFrame") -> str:
    failures = curves["images"].max()
    last = curves[curves["images"] == failures]
    said = []
    for criterion, value in zip(last["criterion"], last["value"], strict=True):
        amount = f"{value:,.0f}" if traits_of(criterion).get("is_count") else f"{value:.1%}"
        said.append(f"{method_title(criterion)} +{amount}")
    return f"{attack}'s {failures:,} failures add to the clean images' coverage: {', '.join(said)}."


def _added_chart(table: "pd.DataFrame") -> "Chart":
    from faultlens.core.reports.charts import result_charts

    chart = result_charts.growth(table)
    chart.figure.update_xaxes(title_text="Failures", selector={"title_text": "Images"})
    chart.figure.update_yaxes(title_text="Added", col=1)
    note = "Beyond what all the clean test images cover. The coverage-limited attack knows those images."
    return replace(chart, title="Coverage that each attack adds", note=note, marks={})


class NestedSetsView(ExperimentView):
    study = "nested-sets"
    claim = "CovTesting: no measure of a model's quality rises steadily with the coverage of its training set."
    figures = (SET_COVERAGE, SET_ACCURACY, SET_METRICS)


class TransferView(ExperimentView):
    study = "transfer"
    claim = "CAGFuzz: its cases help every model about as much as that model's own FGSM cases, or more."
    figures = (BY_SOURCE,)


class AugmentationView(ExperimentView):
    study = "augmentation"
    claim = (
        "CAGFuzz: accuracy falls when generated cases join the test set (for LeNet-5, from 98.6% to 93.0%), and "
        "retraining on others wins it back."
    )
    figures = (BEFORE_AND_AFTER, OWN_CASES_BY_EPOCH, EQUAL_CASES_BY_EPOCH)

    @classmethod
    def findings_from(cls, tables: Tables) -> Iterator[Finding]:
        if "results" in tables:
            results = tables["results"]
            for method, rows in results[results["figure"] == BEFORE_AND_AFTER.key].groupby("group", sort=False):
                accuracy = dict(zip(rows["measure"], rows["value"], strict=True))
                yield Finding(
                    f"With {method_title(str(method))}'s cases in the test set, accuracy goes from "
                    f"{accuracy['Original, clean']:.1%} to {accuracy['Original, mixed']:.1%}. After retraining it is "
                    f"{accuracy['Retrained, mixed']:.1%}, and {accuracy['fresh']:.1%} under a fresh attack."
                )
        yield from super().findings_from(tables)


class FreshSelectionView(ExperimentView):
    study = "fresh-selection"
    claim = "None of the four papers asks this. RobOT picks its cases once, against the original weights."
    figures = (BY_COMPUTE,)


class PrioritisationView(ExperimentView):
    study = "prioritisation"
    claim = (
        "DeepGini: ranking unlabelled inputs by their Gini impurity finds mistakes far sooner than chance or coverage "
        "does. Surprise Adequacy: surprising inputs are likelier to be wrong. RobOT does not use FOL for this."
    )
    figures = (APFD, FIRST_TENTH, MISTAKES_FOUND)
