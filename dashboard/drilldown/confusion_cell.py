"""Behind a cell of the confusion matrix: the images of one class that got one answer."""

from functools import partial

from faultlens.core.base.phrases import plural
from faultlens.core.reports.charts.chart import Chart
from faultlens.core.reports.charts.marks import ConfusionCell
from faultlens.core.reports.views.studies.check import CheckView
from faultlens.core.store.run import Run
from faultlens.dashboard.controls import show
from faultlens.dashboard.drilldown import clean_images, marks
from faultlens.dashboard.server import state


def chart(run: Run, one: Chart) -> None:
    state.server().answers.warm_up()  # it reads the images
    behind = marks.Behind("The images in this cell", "Click a cell to see its images.", partial(images, run))
    marks.chart(one, run.id, behind)


def images(run: Run, cell: ConfusionCell) -> None:
    names = CheckView(run).answer_names
    answer = names[cell.prediction]
    is_right = cell.label == cell.prediction
    outcome = "that the model has right" if is_right else f"taken for {answer}"
    show.text(f"{plural(cell.count, 'image')} of {names[cell.label]} {outcome}", "headline")
    table = run.table("images")
    if "prediction" not in table:
        show.text("This run is from a release that did not store each image's answer. Check again to see them.", "info")
        return
    found = table.loc[(table["label"] == cell.label) & (table["prediction"] == cell.prediction), "image"]
    caption, tone = (f"✓ {answer}", "right") if is_right else (f"✗ {answer}", "wrong")
    clean_images.strip(run, [clean_images.Entry(image, image, caption, tone) for image in found], cell.key)
