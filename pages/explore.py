"""A map of the images by the model's features, in which a lasso shows its images."""

from functools import partial

import pandas as pd
import streamlit as st

from faultlens.core.base import Request, UserError, rate
from faultlens.core.base.phrases import counts, percent, plural
from faultlens.core.reports.export.labels import sheet_text
from faultlens.core.reports.markup import blocks, cards
from faultlens.core.results.audit import OWN_COLUMNS, written_labels
from faultlens.core.results.feature_map import FOL, PLACES, THUMBNAILS, within
from faultlens.core.store import named_slices
from faultlens.core.store.run import Run
from faultlens.dashboard import page
from faultlens.dashboard.controls import (
    actions,
    feature_map,
    folding,
    forms,
    gallery,
    history,
    names,
    progress,
    show,
    starting,
    widgets,
)
from faultlens.dashboard.server import engine_client, render_cache, state

PAGE = page.Page(
    title="Explore",
    icon="scatter_plot",
    section="Test",
    order=40,
    question="Where among the images does the model fail?",
    lead="Images that look alike to the model lie close together. Drag around some to see them.",
    studies=("explore",),
    asks_engine=True,
)
_IMAGES = 10_000
_ON_A_PAGE = 24


def render() -> None:
    run = history.current("explore")
    with folding.form(run):
        form = _form()
    if run is None:
        show.text("There is no map yet. Press Draw the map.", "info")
        return
    with st.container():  # so that the map keeps its place when the progress bar goes
        progress.follow(run, form)
        if run.is_done and run.summary["warnings"]:
            show.html(blocks.findings([], run.summary["warnings"]))
    if PLACES in run.table_names():
        _map(run)
    _named_slices()


def _form() -> Request | None:
    first, second = st.columns([1.6, 11], vertical_alignment="bottom")
    with first:
        settings = state.visitor().subject | {"limit": forms.limit("explore", _IMAGES)}
    with second:
        return starting.start_button("Draw the map", "explore", settings, {}, estimate=True)


def _table(run: Run) -> pd.DataFrame:
    """Return a row for each image, with its place and its classes by name."""
    images = run.table("images")
    classes = pd.Series([*run.table("classes")["name"], "NaN"]).to_numpy()
    own = {"class": classes[images["label"]], "predicted": classes[images["prediction"]]}
    table = images.filter(OWN_COLUMNS).assign(**own).join(run.table(PLACES))
    table = table.join(images.drop(columns=list(OWN_COLUMNS), errors="ignore").add_prefix("column "))
    return table.join(run.table(FOL)) if FOL in run.table_names() else table


@st.fragment
def _map(run: Run) -> None:
    table = render_cache.once("map table", partial(_table, run), run)
    is_labelled = bool(table["labelled"].iloc[0])
    left, right = st.columns([7, 6], gap="medium")
    with left:
        first, second = st.columns([2, 3])
        with first:
            colouring = _colouring(run, table, is_labelled=is_labelled)
        with second:
            source = _failures_to_lay(run)
        with st.container():
            cases = _placed(run, source) if source else None
        lasso = feature_map.draw(run.id, table, colouring, cases)
    with right:
        chosen = within(lasso, table)
        if chosen is None:
            show.text("Drag around some points, or click on them, to see their images here.", "info")
            show.text("Nearness on the map is real, but the gaps between groups are not to scale (t-SNE).", "note")
            return
        _selection(run, table[chosen], lasso, is_labelled=is_labelled)
    if source and cases is not None:
        _cases_within(source, cases, lasso)


def _colouring(run: Run, table: pd.DataFrame, *, is_labelled: bool) -> feature_map.Colouring:
    titles = {"class": "Class", "clean": "Mistake"} if is_labelled else {}
    titles |= {"predicted": "Prediction", "confidence": "Confidence"} | ({FOL: "FOL"} if FOL in table else {})
    titles |= {name: name.capitalize() for name in table.columns if name.startswith("column ")}
    name = widgets.choose("Colour by", "explore colour", titles)
    if name == "clean":
        return feature_map.by_mistake(table[name])
    colour = feature_map.by_names if name in ("class", "predicted") else feature_map.by_values
    return render_cache.once(("colours", name), partial(colour, table[name]), run)


def _failures_to_lay(run: Run) -> Run | None:
    same = [one for one in history.with_failures() if one.request.data == run.request.data and one.study != run.study]
    offered = {"": "Nothing", **names.titles([one for one in same if one.is_done and not one.is_for_labelling])}
    chosen = widgets.choose("Lay over it the failures of", "explore overlay", offered)
    return state.workspace().find(chosen) if chosen else None


def _placed(run: Run, source: Run) -> pd.DataFrame | None:
    try:
        with st.spinner("Placing the failures"):
            cases: pd.DataFrame = engine_client.ask("placed_cases", run.request, map_run=run.id, run=source.id)
    except UserError as error:
        show.text(str(error), "warning")
        return None
    if len(cases) < cases["of"].iloc[0]:
        show.text(f"These are {len(cases):,} of its {cases['of'].iloc[0]:,} failures, evenly picked.", "note")
    return cases


def _selection(run: Run, rows: pd.DataFrame, lasso: str, *, is_labelled: bool) -> None:
    if rows.empty:
        show.text("There is no image there. Drag around some points.", "info")
        return
    correct = rate(int(rows["clean"].sum()), len(rows))
    accuracy = f", of which {percent(correct)} are correct ({counts(correct)})" if is_labelled else ""
    show.text(f"{plural(len(rows), 'image')}{accuracy}.", "headline")
    with st.container(horizontal=True, vertical_alignment="center"):
        if run.is_done and (mistakes := int(history.cases(run).table["seed"].isin(rows["image"]).sum())):
            page.link("review", f"Review {plural(mistakes, 'mistake')}", run=run.id, view="gallery", only=lasso)
        sheet = partial(_sheet, run, rows, is_labelled=is_labelled)
        st.download_button("Export", sheet, "selection.csv", on_click="ignore", icon=":material/download:")
        if is_labelled:
            _keeping(rows, lasso)
        st.button("Clear", type="tertiary", icon=":material/close:", on_click=feature_map.clear)
    place = st.container()
    shown = rows.sort_values(["clean", "confidence"], kind="stable").iloc[gallery.page_of(len(rows), _ON_A_PAGE, lasso)]
    figures = []
    for pixels, row in zip(run.pictures(THUMBNAILS, shown.index.tolist()), shown.to_dict("records"), strict=True):
        title, (caption, tone) = row["class"], cards.answer(row["predicted"], row["confidence"], row["clean"])
        if not is_labelled:
            title, caption, tone = row["image"], f"{row['predicted']} {cards.sureness(row['confidence'])}", "plain"
        figures.append(cards.figure(pixels, title, caption, tone, image=row["image"]))
    note = (
        f"{'Mistakes' if is_labelled else 'The least sure'} come first. Click an image to see where the model looked."
    )
    place.html(blocks.grid(figures, "six") + blocks.text(note, "note"))


def _sheet(run: Run, rows: pd.DataFrame, *, is_labelled: bool) -> bytes:
    """Return a label file, which can be given as data from the images' folder."""
    written = pd.Series(written_labels(run.table("classes"))).to_numpy()
    sheet = pd.DataFrame({"file": rows["image"]} | ({"label": written[rows["label"]]} if is_labelled else {}))
    return sheet_text(
        sheet.join(rows.filter(regex="^column ").rename(columns=lambda name: name.removeprefix("column ")))
    )


def _keeping(rows: pd.DataFrame, lasso: str) -> None:
    with st.popover("Keep as a slice", icon=":material/bookmark:"), st.form(f"keep {lasso}", border=False):
        name = st.text_input("Name", placeholder="dark shoes")
        show.text("Every later audit of these images scores it, and a rule can name it: slice[NAME]>=0.9.", "note")
        if st.form_submit_button("Keep it", type="primary"):
            try:
                named_slices.keep(state.workspace(), name, rows["digest"])
            except UserError as error:
                show.text(str(error), "error")
            else:
                actions.perform(lambda: f"The slice {name} is kept, with {plural(len(rows), 'image')}.")
                st.rerun()


def _cases_within(source: Run, cases: pd.DataFrame, lasso: str) -> None:
    ends = (within(lasso, cases), within(lasso, cases[["from_x", "from_y"]].set_axis(["x", "y"], axis=1)))
    if ends[0] is not None and ends[1] is not None and (rows := cases["row"][ends[0] | ends[1]].tolist()):
        show.text(f"{plural(len(rows), 'failure')} with an end in the selection", "chart-title")
        gallery.gallery(history.cases(source), rows, f"placed {lasso}", gallery.ONE_ROW)


def _named_slices() -> None:
    if not (kept := named_slices.listed(state.workspace())):
        return
    with st.expander(f"Named slices ({len(kept)})"):
        for one in kept:
            with st.container(horizontal=True, vertical_alignment="center"):
                st.html(blocks.text(f"{one.name}: {plural(len(one.digests), 'image')}"), width="content")
                if not state.is_shared():  # where it may be another visitor's
                    key = f"remove slice {one.path.stem}"
                    actions.asking("Remove", key, "Remove this slice?", partial(_removing, one), type="tertiary")


def _removing(one: named_slices.NamedSlice) -> None:
    show.text(f"Later audits will not score {one.name}, and will refuse a rule that names it. No image is deleted.")
    actions.conclude("Remove it", f"really remove {one.path.stem}", partial(one.path.unlink, missing_ok=True))
