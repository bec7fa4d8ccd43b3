"""A study's tables as charts and sentences. Ours are worded from the numbers, whatever the paper found."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from faultlens.core.base.rates import rate
from faultlens.core.reports.charts import correlations
from faultlens.core.reports.charts.chart import Chart, bars, densities, lines, name_of
from faultlens.core.reports.markup import blocks, cards
from faultlens.core.reports.text.papers import FIGURES, Figure

Tables = Mapping[str, pd.DataFrame]


def pooled(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the mean over seeds of each point. Its interval spans both the sampling error and the seeds' range."""
    rows = rows.reindex(columns=["group", "x", "measure", "value", "total"]).astype({"value": float, "total": float})
    by_point = rows.groupby(["group", "x", "measure"], sort=False)
    found = by_point.agg(
        value=("value", "mean"),
        least=("value", "min"),
        most=("value", "max"),
        seeds=("value", "size"),
        total=("total", "max"),
    )
    found = found.dropna(subset="value").reset_index()
    spans = [
        rate(round(value * total), int(total)) if total > 0 else None
        for value, total in zip(found["value"], found["total"], strict=True)
    ]
    low, high = (np.array([span[side] if span else np.nan for span in spans], dtype=float) for side in ("low", "high"))
    return found.assign(low=np.fmin(low, found["least"]), high=np.fmax(high, found["most"]))


def figures(results: pd.DataFrame) -> list[tuple[Figure, pd.DataFrame]]:
    found = []
    for name, rows in results.groupby("figure", sort=False):
        about = FIGURES.get(str(name))
        if about is None:  # R2, on one of several pools
            about = FIGURES["R2"]._replace(title=f"{FIGURES['R2'].title}: {name_of(str(name).partition(' ')[2])} cases")
        found.append((about, pooled(rows)))
    return found


def charts(results: pd.DataFrame) -> list[Chart]:
    found = []
    for about, table in figures(results):
        rates, measures = bool((table["total"] > 0).all()), table["measure"].nunique()
        if about.x:
            figure = lines(
                table.sort_values("x", kind="stable"),
                "x",
                "value",
                "group",
                (about.x, about.y),
                panel="measure",
                across=min(4, measures),
                shared=rates,
            )
            figure.update_xaxes(tickformat=".0%" if "hare" in about.x else None)
        elif rates:
            figure = bars(
                table.assign(measure=table["measure"].map(name_of)),
                "measure",
                "value",
                "group",
                ("Measured on", about.y),
            )
        else:
            figure = bars(
                table.assign(group=table["group"].map(name_of)),
                "group",
                "value",
                None,
                ("Method", about.y),
                panel="measure",
            )
        figure.update_yaxes(**({"tickformat": ".0%", "range": [-0.03, 1.03]} if rates else {"rangemode": "tozero"}))
        found.append(Chart(about.title, _sizes(table), figure, table, wide=True))
    return found


def _sizes(table: pd.DataFrame) -> str:
    seeds, totals = int(table["seeds"].max()), table["total"].dropna()
    note = f"The mean of {seeds} training seeds." if seeds > 1 else "One seed."
    if totals.empty:
        return note
    counts = f"{totals.min():,.0f}" + (f" to {totals.max():,.0f}" if totals.max() > totals.min() else "")
    return (
        f"{note} Rates are of {counts} images. Whiskers span the 95% interval{' and the seeds’ range' * (seeds > 1)}."
    )


def compared(about: Figure, table: pd.DataFrame) -> list[str]:
    """Say, for each measure at the last point, how the groups stand against the control or the best of them."""
    found, last = [], table[table["x"] == table["x"].max()]
    for measure, part in last.groupby("measure", sort=False):
        rows = {row["group"]: row for row in part.sort_values("value", ascending=False).to_dict("records")}
        base = rows.pop(about.control if about.control in rows else next(iter(rows)))
        sides: dict[str, list[str]] = {}
        for row in rows.values():
            sides.setdefault(_standing(row, base), []).append(_figure(row))
        others = "".join(f" {side}: {', '.join(names)}." for side, names in sides.items())
        found.append(f"{name_of(measure)}: {_figure(base)}.{others}")
    return found


def _standing(row: Mapping[Any, Any], base: Mapping[Any, Any]) -> str:
    if not (row["total"] > 0 or row["seeds"] > 1):
        return "Beside that"
    if row["low"] > base["high"] or row["high"] < base["low"]:
        return f"Clearly {'higher' if row['low'] > base['high'] else 'lower'}"
    return f"Not distinguishable from {name_of(base['group'])}"


def _figure(row: Mapping[object, object]) -> str:
    def shown(value: object) -> str:
        return format(value, ".1%" if float(str(row["total"])) > 0 else ",.0f" if float(str(value)) >= 100 else ".3g")

    spread = f" ({shown(row['least'])} to {shown(row['most'])})" if row["least"] != row["most"] else ""
    return f"{name_of(row['group'])} {shown(row['value'])}{spread}"


def fol_charts(table: pd.DataFrame) -> list[Chart]:
    found = []
    for by, rows in (("model", table[table["attack"] == "pgd"]), ("attack", table[table["model"] == "Original"])):
        figure, bins = densities(
            {str(name): part["fol"] for name, part in rows.groupby(by, sort=False)}, "FOL (log scale)", log=True
        )
        found.append(
            Chart(f"FOL by {by}", "Of PGD's failures." if by == "model" else "Against the original.", figure, bins)
        )
    return found


def _fol_sentence(table: pd.DataFrame) -> str:
    from scipy.stats import mannwhitneyu

    groups = {key: rows["fol"] for key, rows in table.groupby(["model", "attack"], sort=False)}
    base, said = groups.pop(("Original", "pgd"), None), []
    if base is None:
        return "PGD found no failure against the original, so there is no FOL to compare with."
    for (model, attack), values in groups.items():
        if model == "Original" or attack == "pgd":
            side = "lower" if values.median() < base.median() else "higher"
            side = side if mannwhitneyu(values, base).pvalue < 0.05 else "not distinguishable"
            name = name_of(attack) if model == "Original" else model
            said.append(f"{name}: {values.median():.3g} ({side}, n = {len(values):,})")
    first = f"The median FOL of PGD's {len(base):,} failures against the original is {base.median():.3g}."
    return f"{first} {'; '.join(said)}."


def findings(tables: Tables) -> list[str]:
    found = [_fol_sentence(tables["fol"])] if "fol" in tables else []
    answered = (correlations.VIEWS[key] for key in ("D1", "D2"))
    found += [correlations.answer(tables[view.table], view) for view in answered if view.table in tables]
    for key, view in correlations.VIEWS.items():
        if view.table in tables and key not in ("D1 all", "C4 growing"):
            found.append(correlations.worded(tables[view.table], view))
    for about, table in figures(tables["results"]) if "results" in tables else ():
        if not about.title.startswith(("PGD's metrics", "By epoch")):
            last = table["x"].max()
            where = (
                f" ({about.x.partition(',')[0].lower()}: {last:{'.0%' if 'hare' in about.x else 'g'}})"
                if about.x
                else ""
            )
            lines_of_it = compared(about, table)
            found += (
                [f"{about.title}{where}.", *lines_of_it]
                if len(lines_of_it) <= 4
                else [f"{about.title}{where}. {' '.join(lines_of_it)}"]
            )
    return found


def selection_lesson(results: pd.DataFrame) -> str:
    table = pooled(results)
    last = table[table["x"] == table["x"].max()]
    replayed, fresh = (last.loc[last["measure"] == name, "value"] for name in ("replayed", "fresh"))
    return (
        f"Retraining on {results['cases'].max():,.0f} picked cases fixed between {replayed.min():.1%} and "
        f"{replayed.max():.1%} of the known failures, depending on the strategy. "
        f"Under a fresh attack, at most {fresh.max():.1%} of images stayed right."
    )


def gallery(table: pd.DataFrame) -> str:
    rows = []
    for name, part in table.groupby("source", sort=False):
        pictures = (
            np.array(pixels, dtype=np.uint8).reshape(shape)
            for pixels, shape in zip(part["pixels"], part["shape"], strict=True)
        )
        rows.append(
            blocks.text(str(name), "chart-title") + blocks.grid((cards.figure(one, "") for one in pictures), "strip")
        )
    return "".join(rows)
