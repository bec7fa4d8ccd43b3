"""One case at a time, judged from the keyboard."""

from typing import Any

import numpy as np
import pandas as pd
import streamlit as st

from faultlens.core.base.errors import UserError
from faultlens.core.reports.charts import image_charts
from faultlens.core.reports.markup import blocks, cards
from faultlens.core.reports.text.sentences import number_text
from faultlens.core.reports.text.terms import TERMS
from faultlens.core.reports.text.titles import method_title
from faultlens.core.store.reviews import VERDICTS
from faultlens.dashboard.controls import show
from faultlens.dashboard.reviewing.judging import CURRENT, ReviewSession
from faultlens.dashboard.server import engine_client, state

_OWN = ("ssim", "linf", "l2", "l0", "confidence", "zol", "fol", "deepgini")
_ASKED = ("actc", "nte", "psd", "rgb", "ric")


def one_by_one(session: ReviewSession, shown: pd.DataFrame) -> None:
    values = state.visitor().values
    places = (shown["case"] == values.get(CURRENT)).to_numpy().nonzero()[0]
    place = int(places[0]) if len(places) else 0
    row, case = int(shown.index[place]), shown.iloc[place].to_dict()

    def move(by: int) -> None:
        values[CURRENT] = shown["case"].iloc[min(max(place + by, 0), len(shown) - 1)]

    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
        st.button("Back", shortcut="Left", on_click=move, args=(-1,), disabled=place == 0)
        st.button("Next", shortcut="Right", on_click=move, args=(1,), disabled=place == len(shown) - 1)
        session.buttons("one", lambda: [row], keys=True, then=lambda: move(1))
        session.note_field("one")
    verdict = VERDICTS.get(case["review"], "Not yet judged") + (f": {case['note']}" if case["note"] else "")
    question = f"Does the changed image still show {session.classes[case['seed_label']]}?"
    st.html(
        blocks.text(question, "chart-title") + blocks.text(f"Case {place + 1:,} of {len(shown):,} · {verdict}", "note")
    )
    image, seed = session.cases.images([row])[0], session.cases.seeds([row])[0]
    st.html(blocks.grid((*cards.case_figures(session.cases, row), image_charts.flip(seed, image)), "large"))
    steps = f": {case['chain']}" if case["chain"] else ""
    show.text(f"Made from {case['seed']} by {method_title(case['method'])}{steps}", "note")
    metrics = {name: case[name] for name in _OWN}
    try:
        with st.spinner("Asking the model"):
            found = engine_client.ask("close_up", session.run.request, image=image, seed=seed, label=case["seed_label"])
    except UserError as error:
        show.text(f"Probabilities and saliency need the model. {error}", "note")
    else:
        metrics |= {name: found["metrics"][name] for name in _ASKED}
        _inside(session, found, case["seed_label"])
    rows = [(TERMS[name].title, number_text(value), TERMS[name].help) for name, value in metrics.items()]
    st.html(blocks.table(rows, ("Metric", "Value", "What it says")))


def _inside(session: ReviewSession, found: dict[str, Any], label: int) -> None:
    before, after = found["probabilities"]
    maps = [
        cards.figure(
            image_charts.heat(one / max(float(np.percentile(one, 98)), 1e-30)),
            f"Saliency {when}",
            "bright sways it most",
        )
        for when, one in zip(("before", "after"), found["saliency"], strict=True)
    ]
    if (likeness := found["ssim_map"]) is not None:
        maps.append(cards.figure(image_charts.heat(1 - likeness), "SSIM map", "bright looks most changed"))
    left, right = st.columns([3, 2], gap="medium")
    left.html(blocks.grid(maps, "three"))
    right.html(image_charts.probabilities({"Before": before, "After": after}, session.classes, label, 5))
