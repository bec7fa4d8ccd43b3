"""What the desk shows of a case: at once its images, and later what only the model can say."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import streamlit as st
from numpy.typing import NDArray

from faultlens.core.base import UserError
from faultlens.core.base.file_names import storable
from faultlens.core.base.method import UNCHANGED
from faultlens.core.base.phrases import number_text
from faultlens.core.base.pictures import Picture, data_uri, difference
from faultlens.core.base.titles import method_title
from faultlens.core.reports.charts import image_charts
from faultlens.core.reports.markup import blocks, cards
from faultlens.core.reports.text.terms import TERMS
from faultlens.dashboard.reviewing.session import ReviewSession
from faultlens.dashboard.server import engine_client

_STORED = ("ssim", "linf", "l2", "l0", "confidence", "zol", "fol", "deepgini")
_ASKED = ("actc", "nte", "psd", "rgb", "ric")
_CLASSES_SHOWN = 5
_BRIGHTEST_PERCENTILE = 98
_WAIT = 0.05  # seconds for which an answer to the desk may be held up
_ASKING = "review close-up"
_ASKER = ThreadPoolExecutor(1)


def shown(session: ReviewSession, rows: NDArray[np.int64]) -> Iterator[dict[str, Any]]:
    names = session.classes
    cases = session.table.iloc[rows].to_dict("records")
    for case, image, seed in zip(cases, session.cases.images(rows), session.cases.seeds(rows), strict=True):
        label = names[case["seed_label"]]
        prediction = names[case["prediction"]]
        about = {"name": case["case"], "label": label, "prediction": prediction, "answer": case["prediction"]}
        if session.is_labelling:
            yield about | _unlabelled(case, image, prediction)
            continue
        if case["method"] == UNCHANGED:
            yield about | _untouched(case, image, names)
            continue
        change, factor = difference(image, seed)
        origin = f"Made from {case['seed']} by {method_title(case['method'])}"
        if case["chain"]:
            origin += f": {case['chain']}"
        yield {
            **about,
            "figures": [
                _figure(seed, "Original", *cards.answer(label, case["seed_confidence"], right=True)),
                _figure(image, "Changed", *cards.answer(prediction, case["confidence"], right=False)),
                _figure(change, f"Difference ×{factor:g}", "grey is unchanged", "plain"),
            ],
            "facts": cards.facts({name: case[name] for name in _STORED}, storable(origin)) + _why_button(1),
        }


def close_up(session: ReviewSession, row: int) -> str | None:
    """Return saliency, probabilities and metrics as HTML; None while the model is still being asked."""
    about = (session.run.id, row)
    earlier, answer = st.session_state.get(_ASKING, (None, None))
    if earlier != about:
        if answer:
            answer.cancel()
        answer = _ASKER.submit(_close_up, session, session.table.iloc[row].to_dict(), row)
        st.session_state[_ASKING] = (about, answer)
    try:
        return str(answer.result(_WAIT))
    except TimeoutError:
        return None


def _why_button(picture: int) -> str:
    return f'<button class="fl-why-button" data-why-of="{picture}">Show the nearest training images</button>'


def _figure(pixels: Picture, title: str, caption: str, tone: str) -> dict[str, str]:
    return {"source": data_uri(pixels), "title": title, "caption": caption, "tone": tone}


def _unlabelled(case: dict[Any, Any], image: Picture, prediction: str) -> dict[str, Any]:
    caption = f"{prediction} {cards.sureness(case['confidence'])}"
    return {"figures": [_figure(image, case["seed"], caption, "plain")], "facts": _why_button(0)}


def _untouched(case: dict[Any, Any], image: Picture, names: list[str]) -> dict[str, Any]:
    caption, tone = cards.answer(names[case["prediction"]], case["confidence"], right=False)
    return {
        "figures": [_figure(image, f"Labelled {names[case['seed_label']]}", caption, tone)],
        "facts": blocks.text(
            f"{case['seed']}, as it is in the data. If the label is wrong, press M or relabel it.", "note"
        )
        + _why_button(0),
    }


def _close_up(session: ReviewSession, case: dict[Any, Any], row: int) -> str:
    metrics = {name: case[name] for name in _STORED}
    images = {"image": session.cases.images([row])[0], "seed": session.cases.seeds([row])[0]}
    try:
        found = engine_client.ask("close_up", session.run.request, **images, label=case["seed_label"])
    except UserError as error:
        inside = blocks.text(f"Probabilities and saliency need the model. {error}", "note")
    else:
        if case["method"] == UNCHANGED:
            return _inside_untouched(found, session.classes, None if session.is_labelling else case["seed_label"])
        metrics |= {name: found["metrics"][name] for name in _ASKED}
        inside = _inside(found, session.classes, case["seed_label"])
    rows = [(TERMS[name].title, number_text(value), TERMS[name].help) for name, value in metrics.items()]
    return inside + blocks.table(rows, ("Metric", "Value", "What it says"))


def _inside_untouched(found: dict[str, Any], classes: list[str], label: int | None) -> str:
    saliency = _saliency(found["saliency"][0], "Saliency")
    bars = image_charts.probabilities({"Probability": found["probabilities"][0]}, classes, label, _CLASSES_SHOWN)
    return blocks.grid([blocks.grid([saliency], "three"), bars], "inside")


def _saliency(saliency: NDArray[np.float32], title: str) -> str:
    brightest = max(float(np.percentile(saliency, _BRIGHTEST_PERCENTILE)), 1e-30)
    return cards.figure(image_charts.heat(saliency / brightest), title, "bright sways it most", is_input=False)


def _inside(found: dict[str, Any], classes: list[str], label: int) -> str:
    maps = [_saliency(found["saliency"][0], "Saliency before"), _saliency(found["saliency"][1], "Saliency after")]
    if (likeness := found["ssim_map"]) is not None:
        maps.append(
            cards.figure(image_charts.heat(1 - likeness), "SSIM map", "bright looks most changed", is_input=False)
        )
    before, after = found["probabilities"]
    bars = image_charts.probabilities({"Before": before, "After": after}, classes, label, _CLASSES_SHOWN)
    return blocks.grid([blocks.grid(maps, "three"), bars], "inside")
