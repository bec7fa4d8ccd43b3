"""Judge a run's failures: by the group, by the page, or one by one."""

import pandas as pd
import streamlit as st

from faultlens.core.base.errors import UserError
from faultlens.core.reports.markup import blocks, cards, tables
from faultlens.core.reports.text.sentences import plural
from faultlens.core.store.reviews import VERDICTS, Verdict
from faultlens.dashboard import page
from faultlens.dashboard.controls import downloads, gallery, history, show, widgets
from faultlens.dashboard.reviewing.case_detail import one_by_one
from faultlens.dashboard.reviewing.case_filters import chosen_cases, fault_groups
from faultlens.dashboard.reviewing.judging import GROUP, VIEW, ReviewSession, open_case
from faultlens.dashboard.server import state

PAGE = page.Page(
    title="Review",
    icon="rule",
    section="Break",
    order=50,
    question="Which of these failures are real?",
    lead="A case counts only if it still shows its class. Selection, retraining and export follow your verdicts.",
    asks_engine=True,
)
_VIEWS = {"faults": "Faults", "gallery": "Gallery", "one": "One by one"}
_PER_PAGE, _ACROSS, _GROUPS_PER_PAGE, _EXAMPLES = 9, 3, 5, 8


def render() -> None:
    runs = history.with_failures()
    if not runs:
        show.text("There are no failures to review yet.", "info")
        page.link("generate", "Generate some")
        return
    first, second, third = st.columns([6, 2.4, 1.6], vertical_alignment="bottom")
    with first:
        run = history.choose_run("Cases", "review run", runs, "run")
    with second:
        explanation = "Verdicts are kept under this name. Where two reviewers disagree, a case is unsure."
        session = ReviewSession(
            run, widgets.kept(st.text_input, "Reviewer", "reviewer", state.usual_reviewer(), help=explanation)
        )
    table = session.table
    with third, st.popover("Export", icon=":material/download:", width="stretch"):
        downloads.export_buttons(
            run, int(((table["review"] != Verdict.INVALID) & (table["label"] != table["prediction"])).sum())
        )
        downloads.report_button(run)
    with st.container(horizontal=True, vertical_alignment="center"):
        view = widgets.switch("View", VIEW, _VIEWS, label_visibility="collapsed")
        session.undo_button()
        st.html(
            blocks.text(f"{(table['review'] != '').sum():,} of {len(table):,} cases judged") + tables.validity(table)
        )
    with st.container():  # always there, so that a message does not move the widgets below it
        session.say_what_happened()
    if view == "faults":
        _faults(session)
    elif (shown := chosen_cases(session)).empty:
        show.text("No case passes these filters.", "info")
    else:
        (_gallery if view == "gallery" else one_by_one)(session, shown)
    page.link("harden", "Retrain on the valid cases", cases=run.id)


def _faults(session: ReviewSession) -> None:
    table, by_features = session.table, True
    try:
        if not session.run.is_done:
            raise UserError("The run has not finished.")
        with st.spinner("Grouping the failures"):
            table = table.join(fault_groups(session))
    except UserError as error:
        show.text(f"These are grouped by confusion pair alone. {error}", "note")
        by_features, pairs = False, table.groupby(["seed_label", "prediction"])
        table = table.assign(
            group=(pairs.ngroup() - pairs["case"].transform("size") * len(table)).rank(method="dense") - 1, oddness=0
        )
    groups = [rows for _, rows in table.groupby("group").groups.items()]
    show.text(
        f"{len(table):,} failures fall into {len(groups)} groups, the commonest confusions first.",
        "note",
    )
    place = st.container()
    for number in range(len(groups))[gallery.page_of(len(groups), _GROUPS_PER_PAGE, f"faults {session.run.id}")]:
        with place, st.container(border=True, gap="xsmall"):
            _fault(session, number, table.loc[groups[number]], can_open=by_features)


def _fault(session: ReviewSession, number: int, rows: pd.DataFrame, can_open: bool) -> None:
    names, pairs = session.classes, rows[["seed_label", "prediction"]].value_counts()
    label, said = pairs.index[0]
    title = f"{names[label]} taken for {names[said]}"
    if len(pairs) > 1:
        title = f"Rarer confusions that look alike to the model: {title}, and {plural(len(pairs) - 1, 'other pair')}"
    judged = "".join(
        f" · {VERDICTS[str(name)].lower()}: {count:,}" for name, count in rows["review"].value_counts().items() if name
    )
    about = f"{plural(len(rows), 'case')} from {plural(rows['seed'].nunique(), 'distinct seed')}{judged}"
    st.html(blocks.text(f"{number + 1}. {title}", "chart-title") + blocks.text(about, "note"))
    typical = rows.nsmallest(2000, "oddness").drop_duplicates("seed").head(_EXAMPLES)
    captions = [
        "" if len(pairs) == 1 else f"{names[a]} → {names[b]}"
        for a, b in zip(typical["seed_label"], typical["prediction"], strict=True)
    ]
    st.html(blocks.grid(map(cards.figure, session.cases.images(typical.index), [""] * len(typical), captions), "strip"))
    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
        st.caption("Judge the group:", width="content")
        session.buttons(f"fault {number}", lambda: list(rows.index))
        if can_open:
            st.button(
                "See them all",
                f"open fault {number}",
                on_click=_open_group,
                args=(session.run.id, number),
                type="tertiary",
            )


def _open_group(run: str, number: int) -> None:
    state.visitor().values[GROUP] = run, number
    widgets.preset(VIEW, "gallery")


def _gallery(session: ReviewSession, shown: pd.DataFrame) -> None:
    bar, grid = st.container(horizontal=True, vertical_alignment="center", gap="xsmall"), st.container(gap="xsmall")
    here = shown.iloc[gallery.page_of(len(shown), _PER_PAGE, f"review {session.run.id}")]
    keys = {int(row): f"tick {session.run.id} {row}" for row in here.index}

    def untick() -> None:
        st.session_state.update(dict.fromkeys(keys.values(), False))

    with bar:
        scopes = {"ticked": "The ticked cases", "page": "This whole page", "all": "All that pass the filters"}
        scope = widgets.choose("Judge", "review scope", scopes, label_visibility="collapsed", width=210)
        everyone = list(shown.index if scope == "all" else keys)
        session.buttons(
            "bulk",
            lambda: [row for row in everyone if scope != "ticked" or st.session_state.get(keys[row])],
            then=untick,
        )
        session.note_field("bulk")
    grid.html(blocks.text(f"{len(shown):,} cases pass the filters.", "note"))
    for start in range(0, len(here), _ACROSS):
        for column, row in zip(grid.columns(_ACROSS), list(keys)[start:], strict=False):
            with column, st.container(gap=None):
                st.html(cards.case_card(session.cases, row))
                with st.container(horizontal=True, horizontal_alignment="distribute", vertical_alignment="center"):
                    verdict = VERDICTS.get(str(here.at[row, "review"]), "not yet judged").lower()
                    st.checkbox(f"Tick :gray[({verdict})]", key=keys[row])
                    st.button(
                        "Look closer", f"open {row}", on_click=open_case, args=(here.at[row, "case"],), type="tertiary"
                    )
