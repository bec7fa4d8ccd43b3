"""The choice of other models' runs to show beside one."""

from collections import Counter
from collections.abc import Callable
from datetime import timedelta

import streamlit as st

from faultlens.core.store.run import Run
from faultlens.dashboard.controls import history, names, progress, show, widgets

_STARTED_TOGETHER = timedelta(seconds=2)


def chosen_runs(run: Run, comparable: Callable[[Run], bool], if_none: str) -> dict[str, Run]:
    """Draw the choice, and return `run` and the finished ones chosen, by their models' names; none if none is alike."""
    st.header("Models side by side")
    alike = history.runs_of(run.study, lambda other: other.id != run.id and comparable(other))
    if not alike:
        show.text(if_none, "note")
        return {}
    together = [other.id for other in alike if abs(other.created - run.created) < _STARTED_TOGETHER] or [alike[0].id]
    chosen = widgets.choose_many("Compare with", f"{run.study} compare {run.id}", names.titles(alike), together)
    runs = [run, *(other for other in alike if other.id in chosen and (other.is_done or progress.follow(other)))]
    models = {one.id: names.model_of(one) for one in runs}
    times = Counter(models.values())
    samples = {tuple(sorted(one.table("images")["image"])) for one in runs if "images" in one.table_names()}
    if len(samples) > 1:
        sizes = " and ".join(f"{size:,}" for size in sorted(map(len, samples)))
        show.text(f"These runs had different samples, of {sizes} images. A part of any gap comes from that.", "warning")
    return {models[one.id] + (f" · run {one.id[-6:]}" if times[models[one.id]] > 1 else ""): one for one in runs}
