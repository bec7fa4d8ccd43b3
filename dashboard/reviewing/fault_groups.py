"""A run's cases in groups that are judged whole. The groups are of the cases as found, so no verdict moves one."""

from collections.abc import Sequence
from functools import partial

import pandas as pd
import streamlit as st

from faultlens.core.base import UserError
from faultlens.core.base.method import UNCHANGED
from faultlens.core.base.phrases import plural
from faultlens.core.reports.markup import blocks, cards, tables
from faultlens.core.store.act_log import id_of
from faultlens.core.store.reviews import VERDICTS, Verdict, counts_as_failure
from faultlens.dashboard.controls import gallery, history, show, widgets
from faultlens.dashboard.reviewing.session import GROUP, VIEW, ReviewSession
from faultlens.dashboard.server import engine_client, state

_BUTTONS = {Verdict.FAILURE: "Real failure", Verdict.INVALID: "Not valid", Verdict.UNSURE: "Unsure"}
_PER_PAGE = 5
_EXAMPLES = 8
_MAX_TYPICAL = 2000  # cases among which the examples are sought
_PROBLEM = "review problem"
_DONE = "review done"


def groups_by_features(session: ReviewSession) -> pd.DataFrame:
    found: pd.DataFrame = engine_client.ask("faults", session.run.request, run=session.run.id)
    return _mistakes_apart(found, session)


def _mistakes_apart(groups: pd.DataFrame, session: ReviewSession) -> pd.DataFrame:
    """Give clean mistakes groups of their own, first: a verdict on one of those can change the label file."""
    keys = pd.DataFrame({"is_changed": session.table["method"] != UNCHANGED, "group": groups["group"]})
    return groups.assign(group=keys.groupby(["is_changed", "group"]).ngroup())


def fault_groups(session: ReviewSession) -> None:
    with st.container(horizontal=True, vertical_alignment="center"):
        _undo_button(session)
        st.html(blocks.text(session.progress()) + tables.validity(session.table))
    with st.container():  # always there, so that a message does not move the widgets below it
        _say_what_happened()
    by_features = True
    try:
        if not session.run.is_done:
            raise UserError("The run has not finished.")
        with st.spinner("Grouping the failures"):
            table = session.table.join(groups_by_features(session))
    except UserError as error:
        show.text(f"These are grouped by confusion pair alone. {error}", "note")
        by_features = False
        table = _mistakes_apart(_by_pair(session.table), session)
    groups = list(table.groupby("group").groups.values())
    show.text(f"{len(table):,} cases fall into {len(groups)} groups, the commonest confusions first.", "note")
    place = st.container()
    for number in range(len(groups))[gallery.page_of(len(groups), _PER_PAGE, f"faults {session.run.id}")]:
        rows = table.loc[groups[number]]
        with place, st.container(border=True, gap="xsmall"):
            _describe(session, number, rows)
            _buttons(session, number, rows["case"], can_open=by_features)


def _by_pair(table: pd.DataFrame) -> pd.DataFrame:
    pairs = table.groupby(["seed_label", "prediction"])
    largest_first = pairs.ngroup() - pairs["case"].transform("size") * len(table)
    return table.assign(group=largest_first.rank(method="dense") - 1, oddness=0)


def _describe(session: ReviewSession, number: int, rows: pd.DataFrame) -> None:
    names = session.classes
    failing = rows[counts_as_failure(rows)]
    named = rows.assign(label=rows["seed_label"]) if failing.empty else failing
    pairs = named[["label", "prediction"]].value_counts()
    label, said = pairs.index[0]
    title = f"{names[label]} taken for {names[said]}"
    if failing.empty:
        title = f"No longer a fault: {title}"
    elif len(rows[["seed_label", "prediction"]].drop_duplicates()) > 1:
        title = f"Rarer confusions that look alike to the model: {title}"
    if rows["method"].iloc[0] == UNCHANGED:
        title = f"Untouched images. {title}"
    if len(pairs) > 1:
        title += f", and {plural(len(pairs) - 1, 'other pair')}"
    about = [f"{plural(len(rows), 'case')} from {plural(rows['seed'].nunique(), 'distinct seed')}"]
    for verdict, count in rows.loc[rows["review"] != "", "review"].value_counts().items():
        about.append(f"{VERDICTS[str(verdict)].lower()}: {count:,}")
    st.html(blocks.text(f"{number + 1}. {title}", "chart-title") + blocks.text(" · ".join(about), "note"))

    typical = named.nsmallest(_MAX_TYPICAL, "oddness").drop_duplicates("seed").head(_EXAMPLES)
    figures = []
    for pixels, case in zip(session.cases.images(typical.index), typical.to_dict("records"), strict=True):
        caption = f"{names[case['label']]} → {names[case['prediction']]}" if len(pairs) > 1 else ""
        figures.append(cards.figure(pixels, "", caption))
    st.html(blocks.grid(figures, "strip"))


def _buttons(session: ReviewSession, number: int, cases: "pd.Series[str]", *, can_open: bool) -> None:
    # The key holds what the buttons are for, so that a click is never taken for one on a later group in this place.
    key = f"fault {session.run.id} {cases.iloc[0]} {len(cases)}"
    names = history.distinct(dict(enumerate(session.classes)))
    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
        st.caption("Judge the group:", width="content")
        for verdict, label in _BUTTONS.items():
            st.button(label, f"{key} {verdict}", on_click=partial(_give, session, cases, verdict))
        st.selectbox(
            "Correct label",
            list(names),
            None,
            names.__getitem__,
            f"{key} label",
            placeholder="Relabel as…",
            on_change=partial(_relabel, session, cases, f"{key} label"),
            label_visibility="collapsed",
            width=150,
        )
        if can_open:
            st.button("See them all", f"{key} open", on_click=_open, args=(session.run.id, number), type="tertiary")


def _give(session: ReviewSession, cases: "pd.Series[str]", verdict: Verdict, label: int | None = None) -> None:
    try:
        session.reviews.give(session.reviewer, cases.tolist(), verdict, label)
    except UserError as error:
        st.session_state[_PROBLEM] = str(error)
    else:
        st.session_state[_DONE] = f"Saved: {len(cases):,} {VERDICTS[verdict].lower()}."


def _relabel(session: ReviewSession, cases: "pd.Series[str]", key: str) -> None:
    label = st.session_state[key]
    st.session_state[key] = None
    if label is not None:
        _give(session, cases, Verdict.RELABELLED, label)


def _undo_button(session: ReviewSession) -> None:
    """The button is for the act that is the latest as it is drawn, whatever another tab does meanwhile."""
    own = session.reviews.standing_of(session.reviewer)
    latest = next(reversed(own), "")
    label = f"Undo ({plural(len(own[latest]['cases']), 'case')})" if own else "Undo"
    undo = partial(_undo, session, id_of(latest))
    st.button(label, f"undo {latest}", icon=":material/undo:", shortcut="Z", on_click=undo, disabled=not own)


def _undo(session: ReviewSession, act_id: str) -> None:
    try:
        cases: Sequence[str] = session.reviews.undo(session.reviewer, undoes=act_id)
    except UserError as error:
        st.session_state[_PROBLEM] = str(error)
    else:
        st.session_state[_DONE] = f"Undone, for {plural(len(cases), 'case')}." if cases else "It was already undone."


def _say_what_happened() -> None:
    if problem := st.session_state.pop(_PROBLEM, None):
        show.text(problem, "error")
    if done := st.session_state.pop(_DONE, None):
        st.toast(done, duration=2)


def _open(run_id: str, number: int) -> None:
    state.visitor().values[GROUP] = run_id, number
    widgets.preset(VIEW, "gallery")
