"""Two models, image by image."""

from contextlib import suppress

import streamlit as st

from faultlens.core.base import Request, UserError
from faultlens.core.reports.markup import blocks
from faultlens.core.reports.text import changes
from faultlens.core.reports.views.studies.compare import CompareView
from faultlens.core.results import comparing
from faultlens.core.results.comparison import Comparison
from faultlens.core.results.per_image import has_per_image_results, per_image_results
from faultlens.core.store.run import Run
from faultlens.dashboard import page
from faultlens.dashboard.controls import (
    downloads,
    folding,
    history,
    in_view,
    names,
    progress,
    regressions,
    show,
    starting,
    widgets,
)
from faultlens.dashboard.server import render_cache, state, tabs

PAGE = page.Page(
    title="Compare",
    icon="difference",
    section="Fix and ship",
    order=80,
    question="Is the new model better than the last?",
    lead="Two runs, image by image: what was fixed, what regressed, and whether that is more than chance.",
    studies=("compare",),
)
_MAX_TRIED = 8  # earlier runs, in looking for one to start with


def render() -> None:
    measured = history.runs(has_per_image_results)
    run = history.current("compare", follows_sidebar=False)
    if run and measured and measured[0].created > run.created and not tabs.current().started:
        folding.unfold()  # there is a newer run to compare
    form = None
    if len(measured) > 1:
        form = _form(measured, run)
    else:
        show.text("Audit two models on the same images, and compare them here. Any two checks will do too.", "info")
        page.link("audit", "Audit a model")
    if run is None:
        return
    if len(measured) > 1 and form != run.request:
        show.text("Below is an earlier comparison, of other runs than those above.", "changes")
        form = None
    if not progress.follow(run, form):
        return
    view = CompareView(run)
    show.html(blocks.findings([changes.headline(view.result, *_models(view.result))], view.warnings()))
    regressions.draw(run, view.result)
    in_view.draw("versions", lambda: show.charts(render_cache.charts(run), run.id))
    with st.container(horizontal=True):
        downloads.report_button(run)
        downloads.other_reports(run)


def _models(comparison: Comparison) -> tuple[str, str]:
    """Return the two models' present names; or, where a run is gone or they read alike, the stored ones."""
    with suppress(UserError):
        sides = (comparison["first"], comparison["second"])
        first, second = (names.model_of(state.workspace().find(side["run"])) for side in sides)
        if first != second:
            return first, second
    return changes.side_names(comparison)


def _form(measured: list[Run], shown: Run | None) -> Request | None:
    by_id = {run.id: run for run in measured}
    titles = names.titles(measured)
    first, second = (shown.request.baseline, shown.request.candidate) if shown else (None, None)
    with folding.form(shown, "Compare other runs"):
        left, right = st.columns(2)
        with right:
            after = by_id[widgets.choose("New model", "compare after", titles, second)]
        if second != after.id or first not in by_id:
            first = _likeliest_before(after, measured).id
        with left:
            before = by_id[widgets.choose("Earlier model", f"compare before {after.id}", titles, first)]
        if obstacle := _obstacle(before, after):
            st.button("Compare", type="primary", disabled=True)
            show.text(obstacle, "warning")
            return None
        return starting.start_button("Compare", "compare", {"baseline": before.id, "candidate": after.id}, {})


def _likeliest_before(after: Run, measured: list[Run]) -> Run:
    """Return the newest run that can be paired with it: its baseline, or else an earlier one of the same study."""

    def unlikeliness(run: Run) -> tuple[bool, ...]:
        is_other_data = run.request.data != after.request.data
        return run.id != after.request.baseline, is_other_data, run.study != after.study, run.created > after.created

    others = sorted((run for run in measured if run.id != after.id), key=unlikeliness)
    return next((run for run in others[:_MAX_TRIED] if not _obstacle(run, after)), others[0])


def _obstacle(before: Run, after: Run) -> str:
    def find() -> str:
        try:
            comparing.compare(per_image_results(before), per_image_results(after), ("the earlier run", "the new run"))
        except UserError as error:
            return str(error)
        return ""

    return "Choose two different runs." if before.id == after.id else render_cache.once("obstacle", find, before, after)
