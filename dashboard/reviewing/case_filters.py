"""Which of a run's cases to look at, and in what order."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import streamlit as st
from numpy.typing import NDArray

from faultlens.core.base.titles import method_title
from faultlens.core.reports.markup import blocks
from faultlens.core.reports.text.terms import TERMS
from faultlens.core.reports.views.audit_subsets import Subset
from faultlens.core.reports.views.lookup import view_of
from faultlens.core.store.reviews import VERDICTS
from faultlens.dashboard.controls import history, widgets
from faultlens.dashboard.reviewing.fault_groups import groups_by_features
from faultlens.dashboard.reviewing.marks import DISPUTED, NOT_JUDGED
from faultlens.dashboard.reviewing.session import GROUP, ReviewSession
from faultlens.dashboard.server import engine_client, render_cache, state, tabs

ONLY = "only"  # in the URL: the key of some cases, such as those of an audit's finding
_RANGED = ("confidence", "fol", "ssim", "linf", "l2")
_SCORES = (*_RANGED, "lsa", "dsa")
_BY_NAME = {"label": "Class", "pair": "Confusion pair", "method": "Method", "review": "Review state"}
_MAX_PAIRS = 200
_SLIDER_STEPS = 100
_LAST_LINK = "review link"
_ALL = "all"
_DISPUTED = "disputed"


@dataclass(frozen=True)
class Filters:
    equal: tuple[tuple[str, Any], ...]  # a column and its value
    between: tuple[tuple[str, float, float], ...]
    group: int | None
    only: str
    order: str

    def rows(self, session: ReviewSession) -> NDArray[np.int64]:
        """Return the rows of the case table that pass, in order."""
        table = session.table.assign(pair=_pairs(session, "label"))
        if self.only and (subset := _subset(session, self.only)):
            table = table.iloc[subset.rows]
        if self.group is not None:
            table = table[table.index.isin(np.flatnonzero(groups_by_features(session)["group"] == self.group))]
        for name, value in self.equal:
            if (name, value) == ("review", _DISPUTED):
                table = table[table["case"].isin(session.reviews.disputed())]
            else:
                table = table[table[name] == value]
        for name, least, most in self.between:
            table = table[table[name].between(least, most)]
        return _ordered(table, self.order, session).index.to_numpy(dtype=np.int64)


def filters(session: ReviewSession) -> Filters:
    """Draw the filters, and return what they are set to."""
    key = f"review {session.run.id}"
    _clear_for_a_link(key)
    *columns, order_place, ranges_place = st.columns([3, 3.6, 2.6, 3, 3.6, 2], vertical_alignment="bottom")
    equal = []
    for column, (name, titles) in zip(columns, _offers(session).items(), strict=True):
        with column:
            value = widgets.choose(_BY_NAME[name], f"{key} {name}", history.distinct({_ALL: "All", **titles}))
        if value != _ALL:
            equal.append((name, value))
    with order_place:
        scores = {
            f"{side} {name}": f"{TERMS[name].title}, {side} first" for name in _SCORES for side in ("lowest", "highest")
        }
        orders = {"found": "As found", "doubtful": "Doubtful first", **_BY_NAME, **scores}
        explanation = "Doubtful cases are those least like their original."
        order = widgets.choose("Order", "review order", orders, help=explanation)
    with ranges_place, st.popover("Ranges", width="stretch"):
        between = [narrowed for name in _RANGED if (narrowed := _range(session, name, key))]
    if between:  # the sliders are out of sight
        st.caption("Only " + ", ".join(f"{TERMS[name].title} {low:.3g} to {high:.3g}" for name, low, high in between))
    return Filters(tuple(equal), tuple(between), _group(session), _only(session), order)


def _clear_for_a_link(key: str) -> None:
    """A link to some cases must show them all, whatever was filtered before. A reload keeps the filters."""
    values = state.visitor().values
    link = (key, st.query_params.get(ONLY, ""))
    if link[1] and (tabs.current().is_arriving or link != values.get(_LAST_LINK)):
        for name in [name for name in values if name.startswith(f"{key} ") or name == GROUP]:
            del values[name]
            st.session_state.pop(name, None)
    values[_LAST_LINK] = link


def _pairs(session: ReviewSession, label: str) -> "pd.Series[int]":
    return session.table[label] * len(session.classes) + session.table["prediction"]


def _offers(session: ReviewSession) -> dict[str, dict[Any, str]]:
    """Offer labels as found and as corrected, so that relabelling the last case of one does not end its filter."""
    table = session.table
    names = session.classes
    labels = sorted({*table["seed_label"].unique(), *table["label"].unique()})
    pairs = [
        pair for label in ("seed_label", "label") for pair in _pairs(session, label).value_counts().index[:_MAX_PAIRS]
    ]
    return {
        "label": {int(label): names[label] for label in labels},
        "pair": {int(pair): " → ".join(names[side] for side in divmod(pair, len(names))) for pair in pairs},
        "method": {method: method_title(method) for method in table["method"].unique()},
        "review": {"": NOT_JUDGED, **VERDICTS, _DISPUTED: DISPUTED},
    }


def _range(session: ReviewSession, name: str, key: str) -> tuple[str, float, float] | None:
    low = float(session.table[name].min())
    high = float(session.table[name].max())
    if not low < high:
        return None
    step = (high - low) / _SLIDER_STEPS
    term = TERMS[name]
    least, most = widgets.kept(
        st.slider, term.title, f"{key} {name} {high}", (low, high), low, high, step=step, format="%.3g", help=term.help
    )
    slack = step / 10  # a slider's ends are rounded
    return None if (least, most) == (low, high) else (name, least - slack, most + slack)


def _group(session: ReviewSession) -> int | None:
    values = state.visitor().values
    run, group = values.get(GROUP, ("", 0))
    if run != session.run.id:
        return None
    st.button(f"Only fault {group + 1}", icon=":material/close:", on_click=values.pop, args=(GROUP, None))
    return int(group)


def _only(session: ReviewSession) -> str:
    key = st.query_params.get(ONLY, "")
    if not key:
        return ""
    subset = _subset(session, key)
    with st.container(horizontal=True, vertical_alignment="center"):
        words = f"Only these: {subset.title}" if subset else "The link names cases that this run does not have."
        st.html(blocks.text(words, "changes"), width="content")
        st.button("Show all", f"review all {key}", type="tertiary", icon=":material/close:", on_click=_show_all)
    return key if subset else ""


def _show_all() -> None:
    st.query_params.pop(ONLY, None)


def _subset(session: ReviewSession, key: str) -> Subset | None:
    return render_cache.once(("subset", key), lambda: view_of(session.run).subset(key, session.table), session.run)


def _ordered(table: pd.DataFrame, order: str, session: ReviewSession) -> pd.DataFrame:
    if order == "found":
        return table
    side, _, name = ("lowest ssim" if order == "doubtful" else order).rpartition(" ")
    if name not in table:
        with st.spinner("Scoring surprise"):
            table = table.join(engine_client.ask("surprise", session.run.request, run=session.run.id))
    return table.loc[table[name].sort_values(ascending=side != "highest", kind="stable").index]
