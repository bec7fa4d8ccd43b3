"""Behind a weak class: its images, by what became of each."""

from collections.abc import Sequence
from functools import partial

import pandas as pd

from faultlens.core.base.phrases import plural
from faultlens.core.reports.charts.chart import Chart
from faultlens.core.reports.charts.marks import WeakClass
from faultlens.core.store.run import Run
from faultlens.dashboard.controls import gallery, reviewed, show
from faultlens.dashboard.drilldown import clean_images, marks


def charts(run: Run, some: Sequence[Chart]) -> None:
    behind = marks.Behind("The images of this class", "Click a class to see its images.", partial(_images, run))
    show.charts(some, run.id, partial(marks.chart, behind=behind))


def _images(run: Run, weak: WeakClass) -> None:
    table = run.table("images")
    table = table[table["label"] == weak.label]
    show.text(f"{weak.name}: {table['robust'].sum():,} of {plural(len(table), 'image')} stay correct", "headline")
    lost = table.loc[table["clean"] & ~table["robust"], "image"]
    stored = _broken(run, lost, weak.key)
    groups = {
        "Not robust, and no failure stored: untested, or lost to rounding": lost[~lost.isin(stored)],
        "Wrong before any attack": table.loc[~table["clean"], "image"],
        "Correct after every attack": table.loc[table["robust"], "image"],
    }
    for title, images in groups.items():
        if len(images):
            show.text(f"{title} ({len(images):,})", "chart-title")
            clean_images.strip(run, [clean_images.Entry(image, image) for image in images], f"{weak.key} {title}")


def _broken(run: Run, images: "pd.Series[str]", key: str) -> set[str]:
    """Show the stored failures of these images, and return the images that have one."""
    if not run.has_cases:
        return set()
    cases = reviewed.marked(run)
    seeds = cases.table["seed"]
    seeds = seeds[seeds.isin(images)].drop_duplicates()
    if len(seeds):
        show.text(f"Broken by an attack ({len(seeds):,})", "chart-title")
        gallery.gallery(cases, seeds.index.tolist(), key, gallery.ONE_ROW)
    return set(seeds)
