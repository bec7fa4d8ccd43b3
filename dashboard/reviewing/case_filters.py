"""Which of a run's cases to look at, and in what order."""

import pandas as pd
import streamlit as st

from faultlens.core.reports.text.terms import TERMS
from faultlens.core.reports.text.titles import method_title
from faultlens.core.store.reviews import VERDICTS
from faultlens.dashboard.controls import history, widgets
from faultlens.dashboard.reviewing.judging import GROUP, ReviewSession
from faultlens.dashboard.server import engine_client, state

_SCORES = ("confidence", "fol", "ssim", "linf", "l2", "lsa", "dsa")
_BY_NAME = {"label": "Class", "pair": "Confusion pair", "method": "Method", "review": "Review state"}
_MOST_PAIRS = 200


def fault_groups(session: ReviewSession) -> pd.DataFrame:
    found: pd.DataFrame = engine_client.ask("faults", session.run.request, run=session.run.id)
    return found


def chosen_cases(session: ReviewSession) -> pd.DataFrame:
    """Draw the filters, and return the rows of the case table that pass, in order."""
    table, names, key = session.table, session.classes, f"review {session.run.id}"
    table = table.assign(pair=table["label"] * len(names) + table["prediction"])
    counts = table["pair"].value_counts().head(_MOST_PAIRS)
    offers = {
        "label": {int(label): names[label] for label in sorted(table["label"].unique())},
        "pair": {int(pair): " → ".join(names[side] for side in divmod(pair, len(names))) for pair in counts.index},
        "method": {method: method_title(method) for method in table["method"].unique()},
        "review": {"": "Not yet judged", **VERDICTS},
    }
    *columns, order_place, more_place = st.columns([3, 3.6, 2.6, 3, 3.6, 2], vertical_alignment="bottom")
    for column, (name, titles) in zip(columns, offers.items(), strict=True):
        with column:
            value = widgets.choose(_BY_NAME[name], f"{key} {name}", history.distinct({"all": "All", **titles}))
        table = table if value == "all" else table[table[name] == value]
    with order_place:
        scores = {
            f"{side} {name}": f"{TERMS[name].title}, {side} first" for name in _SCORES for side in ("lowest", "highest")
        }
        orders = {"found": "As found", "doubtful": "Doubtful first", **_BY_NAME, **scores}
        order = widgets.choose(
            "Order", "review order", orders, help="Doubtful cases are those least like their original."
        )
    with more_place, st.popover("Ranges", width="stretch"):
        for name in _SCORES[:5]:
            low, high = float(session.table[name].min()), float(session.table[name].max())
            if low < high:
                least, most = widgets.kept(
                    st.slider,
                    TERMS[name].title,
                    f"{key} {name} {high}",
                    (low, high),
                    low,
                    high,
                    step=(high - low) / 100,
                    format="%.3g",
                    help=TERMS[name].help,
                )
                slack = (high - low) / 1000
                table = (
                    table if (least, most) == (low, high) else table[table[name].between(least - slack, most + slack)]
                )
    return _ordered(_in_group(session, table), order, session)


def _in_group(session: ReviewSession, table: pd.DataFrame) -> pd.DataFrame:
    values = state.visitor().values
    run, group = values.get(GROUP, ("", 0))
    if run != session.run.id:
        return table
    st.button(f"Only fault {group + 1}", icon=":material/close:", on_click=values.pop, args=(GROUP, None))
    groups = fault_groups(session)
    return table[table.index.isin(groups.index[groups["group"] == group])]


def _ordered(table: pd.DataFrame, order: str, session: ReviewSession) -> pd.DataFrame:
    if order == "found":
        return table
    side, _, name = ("lowest ssim" if order == "doubtful" else order).rpartition(" ")
    if name not in table:
        with st.spinner("Scoring surprise"):
            table = table.join(engine_client.ask("surprise", session.run.request, run=session.run.id))
    return table.loc[table[name].sort_values(ascending=side != "highest", kind="stable").index]
