"""Draws a run's map in one colouring, and returns the lasso. The browser's end is assets/feature_map.js."""

from functools import cache
from html import escape
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import streamlit as st

from faultlens.core.reports.charts.chart import BLUE, GREEN, GREY, ORANGE, PINK, RED, SKY

LASSO = "lasso"  # in the URL
_DISTINCT = (BLUE, ORANGE, GREEN, PINK, SKY, RED, "#B8A900", "#7E57C2", "#8D5524", "#00B8B0")
_RISING = ("#3B4CC0", "#6FA8DC", "#B8B8A0", ORANGE, RED)
_DIGITS = 4


class Colouring(NamedTuple):
    codes: list[int]  # for each image, its place in the other two
    names: list[str]
    colours: list[str]


def by_mistake(correct: "pd.Series[bool]") -> Colouring:
    return Colouring((~correct).astype(int).tolist(), ["correct", "misclassified"], [GREY, RED])


def by_values(values: "pd.Series[Any]") -> Colouring:
    """Many numbers get five ranges of equal count."""
    numbers = pd.to_numeric(values.replace("", np.nan), errors="coerce")
    if numbers.nunique() > len(_DISTINCT) and numbers.count() >= values.replace("", np.nan).count():
        codes = ((numbers.rank(method="min") - 1) * len(_RISING) // numbers.count()).fillna(len(_RISING)).astype(int)
        ends = numbers.groupby(codes).agg(["min", "max"]).reindex(range(len(_RISING)))
        names = [f"{low:.3g} to {high:.3g}" for low, high in ends.to_numpy()]
        return Colouring(codes.tolist(), [*names, "not given"], [*_RISING, GREY])
    return by_names(values)


def by_names(values: "pd.Series[Any]") -> Colouring:
    """The commonest get a colour each."""
    texts = values.astype(str).replace("", "not given")
    names = sorted(texts.value_counts().index[: len(_DISTINCT)])
    codes = texts.map({name: place for place, name in enumerate(names)}).fillna(len(names)).astype(int)
    return Colouring(codes.tolist(), [*names, "others"], [*_DISTINCT[: len(names)], GREY])


def draw(run: str, places: pd.DataFrame, colouring: Colouring, cases: pd.DataFrame | None) -> str:
    """Return the lasso's key, which the URL holds too; or an empty text."""
    key = f"feature map {run} {st.session_state.get('lassos cleared', 0)}"

    def drawn() -> None:
        st.query_params[LASSO] = st.session_state[key]["lasso"]

    counts = pd.Series(colouring.codes).value_counts()
    lasso = st.query_params.get(LASSO, "")
    data = {
        **{axis: places[axis].astype(float).round(_DIGITS).tolist() for axis in ("x", "y")},
        "codes": colouring.codes,
        "colours": colouring.colours,
        "order": counts.index.tolist(),
        "cases": [] if cases is None else cases[["x", "y", "from_x", "from_y"]].to_numpy(float).round(_DIGITS).tolist(),
        "lasso": lasso,
    }
    _component()(key=key, data=data, on_lasso_change=drawn)
    entries = [
        f'<span><i style="background:{colouring.colours[code]}"></i>{escape(colouring.names[code])}</span>'
        for code in sorted(counts.index)
    ]
    if cases is not None:
        entries.append("<span>× a failure, joined to its original</span>")
    st.html(f'<div class="fl-legend">{"".join(entries)}</div>')
    return lasso


def clear() -> None:
    st.query_params.pop(LASSO, None)
    st.session_state["lassos cleared"] = st.session_state.get("lassos cleared", 0) + 1


@cache
def _component() -> Any:
    script = (files("faultlens.assets") / "feature_map.js").read_text("utf-8")
    return st.components.v2.component("faultlens_feature_map", js=script, isolate_styles=False)
