"""Accuracy under noise, blur, weather and compression."""

import pandas as pd
import streamlit as st

from faultlens.core.base import Request, UserError
from faultlens.core.base.formats import DRAWS
from faultlens.core.base.phrases import rate_text
from faultlens.core.base.request import PYTHON_OBJECT
from faultlens.core.base.titles import method_summary, method_title
from faultlens.core.reports.charts import corruption_charts
from faultlens.core.reports.markup import blocks, ladders
from faultlens.core.reports.text.corruptions import worst_first
from faultlens.core.reports.views.studies.corrupt import CorruptView
from faultlens.core.results.per_image import variant_column
from faultlens.core.store.run import Run
from faultlens.dashboard import page, sidebar
from faultlens.dashboard.controls import (
    downloads,
    folding,
    forms,
    history,
    in_view,
    progress,
    show,
    side_by_side,
    starting,
    widgets,
)
from faultlens.dashboard.drilldown import corruption_cell, marks
from faultlens.dashboard.server import engine_client, render_cache, state

PAGE = page.Page(
    title="Corruptions",
    icon="foggy",
    section="Test",
    tab_of=page.BREAK,
    order=50,
    question="Does it hold in dim light, out of focus, or after JPEG?",
    lead="No attacker here. Each image is changed as a camera or the weather would change it, at five severities.",
    studies=("corrupt",),
    asks_engine=True,
)
_MAX_OFFERED = 200
_CHARTS_HEIGHT = 480
_SAME_IMAGES = ("data", "split", "limit", "seed")
_SAME_CHANGES = ("corruptions", "severities")


def render() -> None:
    run = history.current("corrupt")
    form = _form(run)
    if run is None:
        show.text("Nothing has been tested yet. Press Test to see which corruptions the model is weakest to.", "info")
        return
    if not progress.follow(run, form):
        return
    view = CorruptView(run)
    show.result(run)
    st.html(view.tiles())
    with st.container(horizontal=True, vertical_alignment="center"):
        downloads.report_button(run)
        if run.has_cases:
            page.link("review", "Review the failures", run=run.id)
        settings = run.request.settings
        can_be_loaded = PYTHON_OBJECT not in settings.values()
        if can_be_loaded and st.button("Train it on such corruptions", f"train {run.id}", icon=":material/shield:"):
            sidebar.hand_over(settings, "harden")
            page.go_to("harden", method="augment")
    if "ladders" in run.table_names():
        _one_image(view)
    in_view.draw(
        "heatmap", lambda: corruption_cell.charts(run, render_cache.charts(run)), _CHARTS_HEIGHT, now=marks.is_asked()
    )
    in_view.draw("models", lambda: _side_by_side(run), _CHARTS_HEIGHT)


def _form(shown: Run | None) -> Request | None:
    subject = state.visitor().subject
    with folding.form(shown):
        changes, images, models = st.columns([6, 2, 4])
        with changes:
            chosen = forms.some_or_usual("corrupt", "corruptions", "Corruptions")
        with images:
            settings = {"limit": forms.limit("corrupt", 200)}
        with models:
            others = widgets.choose_many(
                "Also test", "corrupt others", sidebar.models_for(subject["data"]), [], placeholder="other models"
            )
        with st.expander("More options"):
            options = forms.options(forms.schema(["study"], "corrupt"), "corrupt", drawn={"corruptions": chosen})
            settings |= forms.effort("corrupt")
        also = [sidebar.with_model(other) | settings for other in others]
        return starting.start_button("Test", "corrupt", subject | settings, options, also=also, estimate=True)


def _one_image(view: CorruptView) -> None:
    run = view.run
    st.header("One image at every severity")
    if PYTHON_OBJECT in (run.request.model, run.request.data):
        st.html(ladders.stored(run))
        return
    classes = run.env["model"]["classes"]
    labels = _offered(run)
    changes = {name: method_title(name) for name in worst_first(view.result["by_corruption"])}
    left, right, _ = st.columns([3, 5, 4])
    with left:
        corruption = widgets.choose("Corruption", f"corrupt change {run.id}", changes)
    with right:
        titles = {image: f"{classes[label]} · {image}" for image, label in labels.items()}
        image = widgets.choose("Image", f"corrupt image {run.id}", titles)
    try:
        with st.spinner("Asking the model"):
            found = engine_client.ask("severities_in_run", run.request, run=run.id, image=image, corruption=corruption)
    except UserError as error:
        show.text(f"Only the run's own example can be shown. {error}", "info")
        st.html(ladders.stored(run))
        return
    st.html(ladders.ladder(**found, label=labels[image], classes=classes))
    show.text(method_summary(corruption), "note")
    cause = "The model is random, or has changed since."
    if run.env.get("draws") != DRAWS:
        cause = "An earlier release made it, and drew other random numbers."
    stored = run.table("variants").set_index("image").loc[image]
    for severity in view.result["severities"]:
        if stored[variant_column(corruption, severity)] != (found["predictions"][severity] == labels[image]):
            show.text(f"These predictions differ from the run's. {cause}", "warning")
            break


def _offered(run: Run) -> dict[str, int]:
    """Return the labels of some images that the model has right, the run's own example first."""
    images = run.table("images")
    some = pd.concat([run.table("ladders").head(1), images[images["clean"]].head(_MAX_OFFERED)])
    return dict(zip(some["image"], map(int, some["label"]), strict=True))


def _side_by_side(run: Run) -> None:
    def comparable(other: Run) -> bool:
        same_images = all(getattr(other.request, name) == getattr(run.request, name) for name in _SAME_IMAGES)
        return same_images and all(
            set(other.request.options[key]) == set(run.request.options[key]) for key in _SAME_CHANGES
        )

    if_none = "Test another model on the same images and corruptions, or name some under Also test."
    runs = side_by_side.chosen_runs(run, comparable, if_none)
    if not runs:
        return
    results = {name: CorruptView(one).result for name, one in runs.items()}
    rows = [(name, rate_text(result["clean"]), rate_text(result["corrupted"])) for name, result in results.items()]
    st.html(blocks.table(rows, ("Model", "Clean", "Corrupted")))
    if len({_images_seen(one) for one in runs.values()}) > 1:
        show.text(
            "These models did not meet the very same images: their size, the data or the time differed.", "warning"
        )
    tables = [one.table("by_severity").assign(model=name) for name, one in runs.items()]
    show.chart(corruption_charts.side_by_side(pd.concat(tables)), "side by side")


def _images_seen(run: Run) -> tuple[object, ...]:
    return tuple(run.env["model"]["shape"]), run.env["data"]["fingerprint"], run.summary["untested"]
