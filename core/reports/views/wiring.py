"""What `check` found, as HTML and a chart."""

import numpy as np
import plotly.graph_objects as go

from faultlens.core.base.numbers import eps_text
from faultlens.core.reports.charts.chart import Chart, finish, label
from faultlens.core.reports.markup import blocks, cards
from faultlens.core.store.run import Run

_MOST_CLASSES = 20
_OUTPUTS = {
    "logits": "Raw scores, used as they are.",
    "log-probabilities": "Used as they are.",
    "softmax": "Attacks use the scores before it.",
    "sigmoid": "Attacks use the scores before it.",
    "probabilities": "Attacks use their logarithms.",
}


def tiles(run: Run) -> str:
    summary = run.summary
    steps, seen = summary["preprocessing"], summary["input"]
    done = [f"{name} {steps[name]}" for name in ("resize", "crop") if steps[name]]
    done += [steps["interpolation"]] if steps["resize"] else []
    done += ["BGR"] if steps["bgr"] else []
    done += [
        f"{name} {', '.join(eps_text(round(v, 5)) for v in steps[name])}" for name in ("mean", "std") if steps[name]
    ]
    items = (
        blocks.rate_tile("clean", summary["clean"], key=True),
        blocks.tile(
            "Input",
            "×".join(map(str, seen["shape"])),
            f"Pixels from {seen['low']:.2g} to {seen['high']:.2g}",
            "; ".join(done) or "No preprocessing.",
        ),
        blocks.tile(
            "Output",
            summary["output"].capitalize(),
            f"{len(summary['classes']):,} classes",
            _OUTPUTS[summary["output"]],
        ),
        blocks.tile("Gradients", "Usable" if summary["gradients"] else "Missing", "", "Most attacks follow them."),
    )
    return blocks.grid(items, "tiles")


def samples(run: Run) -> str:
    names, labelled = (*run.summary["classes"], "NaN"), run.summary.get("labelled", True)
    figures = []
    for pixels, row in zip(run.pictures("samples"), run.table("samples").to_dict("records"), strict=True):
        caption, tone = cards.answer(names[row["prediction"]], row["confidence"], row["label"] == row["prediction"])
        shown = (names[row["label"]], caption, tone) if labelled else (row["image"], caption[2:], "plain")
        figures.append(cards.figure(pixels, *shown))
    return blocks.grid(figures, "strip")


def confusion(run: Run) -> Chart:
    table, names = run.table("confusion"), (*run.summary["classes"], "NaN")
    wrong = table[table["label"] != table["prediction"]].sort_values("count", ascending=False)
    ranked = dict.fromkeys([*wrong[["label", "prediction"]].to_numpy().flatten(), *table["label"]])
    shown = sorted(list(ranked)[:_MOST_CLASSES])
    counts = (
        table.pivot_table("count", "label", "prediction", "sum")
        .reindex(index=shown, columns=shown)
        .fillna(0)
        .to_numpy()
    )
    ticks = [label(f"{index} {names[index][:18]}" if names[index] != str(index) else index) for index in shown]
    heatmap = go.Heatmap(
        z=np.where(counts > 0, counts, np.nan),
        hoverongaps=False,
        x=ticks,
        y=ticks,
        text=np.where(counts > 0, counts.astype(int).astype(str), ""),
        texttemplate="%{text}",
        colorscale=[[0, "#DCEBF5"], [1, "#0072B2"]],
        showscale=False,
        xgap=1,
        ygap=1,
        hovertemplate="%{z} of class %{y} taken for %{x}<extra></extra>",
    )
    figure = finish(go.Figure(heatmap), "The model's answer", "True class", 420).update_layout(margin_t=4)
    figure.update_xaxes(type="category", showgrid=False).update_yaxes(
        type="category", autorange="reversed", showgrid=False
    )
    note = "A well-wired model fills the diagonal."
    if len(ranked) > _MOST_CLASSES:
        note += f" Only the {_MOST_CLASSES} most confused classes are drawn."
    return Chart("Confusion matrix", note, figure, table)
