"""Charts of evaluation, coverage and fuzzing, each from the run's table of the same name."""

import math

import pandas as pd
import plotly.graph_objects as go

from faultlens.core.base.norms import NORM_TITLES
from faultlens.core.base.phrases import change_text
from faultlens.core.base.titles import method_title, traits_of
from faultlens.core.reports.charts.chart import (
    BLUE,
    GREY,
    Chart,
    as_percent,
    bars,
    colours,
    densities,
    finish,
    label,
    lines,
    name_of,
    with_share,
)
from faultlens.core.reports.charts.marks import GrowthPoint, WeakClass, add_columns, by_key
from faultlens.core.reports.charts.training_charts import WHISKERS

_WIDEST_PLAIN_AXIS = 20  # the budget over the least one tried
_LOG_TICK = 4  # the factor from one to the next
_MAX_NARROW_STAGES = 4
_WEAKEST = 10
_NAME_LENGTH = 16
_BARS_PER_CLASS = 2  # clean and robust
_PANELS_ACROSS = 4
_POINT_SIZE = 4
_FEW_MOMENTS = 4  # a shorter line needs markers to be seen
_FRAME_HEIGHT = 110
_LAYER_HEIGHT = 24
_SURPRISE_COLUMNS = {"lsa": True, "dsa": False}  # whether each spans enough for a log scale


def curve(table: pd.DataFrame) -> Chart:
    """Draw accuracy against budget; with a column `model`, a line for each."""
    asked = float(table.loc[table["headline"], "eps"].iloc[0])
    tried = table[table["eps"] > 0]
    is_log = asked > _WIDEST_PLAIN_AXIS * tried["eps"].min()
    shown = with_share(tried if is_log else table)
    axes = ("Budget (log scale)" if is_log else "Budget", "Accuracy")
    figure = lines(shown, "eps", "value", "model" if "model" in table else None, axes)
    for eps in table.loc[table["headline"], "eps"].unique():
        figure.add_vline(eps, line={"color": GREY, "dash": "dot", "width": 1})
    if is_log:
        figure.update_xaxes(type="log")
        ticks = [asked / _LOG_TICK**step for step in range(int(math.log(asked / tried["eps"].min(), _LOG_TICK)) + 1)]
    else:
        ticks = [asked * step / 2 for step in range(5)]
    figure.update_xaxes(tickvals=ticks, ticktext=[change_text(tick, asked) if tick else "0" for tick in ticks])
    note = (
        "The dotted line is the budget asked for. The other points come from a short attack, so they may be too high."
    )
    return Chart("Accuracy against budget", note, as_percent(figure), table)


def by_class(table: pd.DataFrame) -> Chart:
    shown = with_share(table)
    last_first = list(shown["measure"].unique())[::-1]  # the clean accuracy only breaks ties
    weakest = shown.pivot_table("value", "label", "measure").sort_values(last_first).index[:_WEAKEST]
    shown = shown.set_index("label").loc[weakest].assign(name=lambda rows: rows["name"].str[:_NAME_LENGTH])
    alike = shown.groupby("name")["measure"].transform("size") > _BARS_PER_CLASS
    shown["name"] = shown["name"].where(~alike, shown["name"] + " " + shown.index.astype(str))
    figure = as_percent(bars(shown, "name", "value", "measure", ("Class", "Accuracy")))
    names = dict(zip(table["label"], table["name"], strict=True))
    classes = [WeakClass(index, names[index]) for index in weakest.tolist()]
    words = [_class_words(names[index], shown.loc[[index]]) for index in weakest]
    add_columns(figure, classes, words, x=shown["name"].drop_duplicates().map(label), width=1, offset=-0.5)
    return Chart("The weakest classes", WHISKERS, figure, table, marks=by_key(classes))


def _class_words(name: str, rows: pd.DataFrame) -> str:
    rates = [f"{name_of(row['measure'])}: {row['count']:,} of {row['total']:,}" for row in rows.to_dict("records")]
    return "<br>".join([label(name), *rates])


def stages(table: pd.DataFrame) -> Chart:
    """Draw a bar for each attack, whose rounds may be several rows."""
    by_attack = table.groupby("attack", sort=False)
    shown = by_attack.last().assign(broke=by_attack["broke"].sum())
    names = [f"{_stage_name(str(attack))}<br>broke {count:,}" for attack, count in shown["broke"].items()]
    note = "Each attack runs on the images that those before it left correct, or on the nearest to breaking."
    if "passes" in table and table["passes"].sum():
        shares = by_attack["passes"].sum() / table["passes"].sum()
        names = [f"{name}<br>{share:.0%} of passes" for name, share in zip(names, shares, strict=True)]
    figure = bars(with_share(shown.reset_index()), "attack", "value", None, ("After this attack", "Accuracy"))
    figure.update_xaxes(tickvals=list(range(len(names))), ticktext=names, tickangle=0, tickfont_size=11)
    return Chart("What each attack added", note, as_percent(figure), table, wide=len(names) > _MAX_NARROW_STAGES)


def _stage_name(stage: str) -> str:
    attack, _, steps = stage.rpartition("-")
    return label(f"{name_of(attack)}, {steps} steps" if steps.isdigit() else name_of(stage))


def attacks(table: pd.DataFrame) -> Chart:
    found = with_share(table).reindex(columns=["attack", "value", "ass", "ald_l2", "ald_linf"]).dropna()
    figure = go.Figure()
    colour = colours(list(found["attack"]))
    for number, row in enumerate(found.to_dict("records")):
        figure.add_scatter(
            x=[row["ass"]],
            y=[row["value"]],
            name=label(method_title(row["attack"])),
            mode="markers",
            marker={"size": 13, "color": colour[row["attack"]], "symbol": number},
            hovertext=f"L2 {row['ald_l2']:.3g}, L∞ {row['ald_linf']:.3g}",
        )
    finish(figure, "Mean SSIM (right is less visible)", "Images broken")
    figure.update_yaxes(tickformat=".0%", range=[-0.05, 1.08])
    unheld = table.loc[~table["norm"].isin(NORM_TITLES), "attack"].tolist() if "norm" in table else []
    free = [method_title(name) for name in found["attack"] if name in unheld]
    note = f"Each on the same {table['total'].max()} images."
    if free:
        note += f" Not held to the budget: {', '.join(free)}."
    return Chart("Success against visibility", note, figure, table)


def growth(table: pd.DataFrame) -> Chart:
    columns = table[["source", "criterion", "images", "value"]]
    points = [GrowthPoint(*row) for row in columns.itertuples(index=False)]
    figure = lines(
        table.assign(key=[point.key for point in points]),
        "images",
        "value",
        "source",
        ("Images", "Coverage"),
        panel="criterion",
        across=_PANELS_ACROSS,
        shared=False,
        keys="key",
    )
    figure.update_traces(marker={"symbol": "circle", "size": _POINT_SIZE})
    figure.update_yaxes(rangemode="tozero")
    for place, name in enumerate(table["criterion"].unique()):
        row, column = divmod(place, _PANELS_ACROSS)
        tick_format = "," if traits_of(name).get("is_count") else ".1~%"
        figure.update_yaxes(tickformat=tick_format, row=row + 1, col=column + 1)
    note = "Each set of images on its own, in a random order."
    return Chart("How coverage grows", note, figure, table, wide=True, marks=by_key(points))


def layers(table: pd.DataFrame) -> Chart:
    shown = table.assign(layer=table["layer"].map(label))
    figure = as_percent(lines(shown, "layer", "value", "criterion", ("Layer", "Coverage")))
    figure.update_layout(height=360)
    note = "From the input to the output, for all images together."
    return Chart("Coverage by layer", note, figure, table, wide=True)


def neuron_map(table: pd.DataFrame) -> Chart:
    """Draw a square for each neuron. Each carries its row of the table."""
    marker = {
        "symbol": "square",
        "size": 9,
        "color": table["active"],
        "cmin": 0,
        "cmax": 1,
        "colorscale": "Viridis",
        "colorbar": {"title": {"text": "Active on"}, "tickformat": ".0%"},
    }
    points = go.Scatter(
        x=table["neuron"],
        y=table["layer"].map(label),
        customdata=[[row] for row in range(len(table))],
        mode="markers",
        marker=marker,
        unselected={"marker": {"opacity": 0.6}},
        hovertemplate="%{y}, neuron %{x}: active on %{marker.color:.0%}<extra></extra>",
    )
    figure = finish(go.Figure(points), "Neuron", "Layer", _FRAME_HEIGHT + _LAYER_HEIGHT * table["layer"].nunique())
    figure.update_yaxes(autorange="reversed", showgrid=False).update_xaxes(showgrid=False, zeroline=False)
    note = "On what share of the clean images each is active. Wide layers show their first neurons only."
    return Chart("A map of the neurons", note, figure, table[["layer", "neuron", "active"]], wide=True)


def surprise(table: pd.DataFrame) -> list[Chart]:
    found = []
    for score, may_be_log in _SURPRISE_COLUMNS.items():
        if score not in table or table[score].isna().all():
            continue
        groups = {str(name): rows[score] for name, rows in table.groupby("source", sort=False)}
        log = may_be_log and table[score].min() > 0
        title = score.upper()
        figure, bins = densities(groups, f"{title} (log scale)" if log else title, log=log)
        note = "Further right is less like the training images. The end bins hold any far outliers."
        found.append(Chart(f"Surprise: {title}", note, figure, bins))
    return found


def fuzzing(table: pd.DataFrame) -> Chart:
    titles = {
        "findings": "Distinct failures",
        "seeds_broken": "Seeds broken",
        "coverage": method_title(table["criterion"].iloc[0]),
    }
    long = table.melt("seconds", list(titles)).replace({"variable": titles})
    figure = lines(
        long,
        "seconds",
        "value",
        None,
        ("Seconds", "So far"),
        panel="variable",
        markers=len(table) < _FEW_MOMENTS,
        shared=False,
    )
    figure.update_yaxes(rangemode="tozero").update_layout(height=240, margin_t=30)
    figure.update_yaxes(tickformat="," if traits_of(table["criterion"].iloc[0]).get("is_count") else ".0%", col=3)
    return Chart("The search so far", "Many failures from one seed are often one fault.", figure, table, wide=True)


def similarity(table: pd.DataFrame) -> Chart:
    figure = go.Figure(go.Bar(x=table["similarity"], y=table["mutants"], marker_color=BLUE))
    finish(figure, "Cosine similarity of deep features", "Mutants judged", 240)
    figure.add_vline(table["threshold"].iloc[0], line={"color": GREY, "dash": "dot"})
    note = f"By {table['features'].iloc[0]}. Mutants left of the line are dropped; the option Similarity moves it."
    return Chart("How alike are the mutants?", note, figure, table, wide=True)


def gan(table: pd.DataFrame) -> Chart:
    figure = lines(table, "step", "value", "loss", ("Step", "Loss"))
    return Chart("CycleGAN training", "The cycle loss is how much a round trip changes an image.", figure, table)
