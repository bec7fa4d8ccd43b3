"""Test cases as HTML, in sharp pixels."""

import math
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from faultlens.core.base.method import UNCHANGED
from faultlens.core.base.pictures import Picture, data_uri, difference
from faultlens.core.base.titles import method_title
from faultlens.core.reports.markup.blocks import grid, text
from faultlens.core.reports.text.terms import TERMS
from faultlens.core.store.cases import CaseSet
from faultlens.core.store.reviews import VERDICTS, Verdict

_FACTS = {"ssim": ".2f", "linf": ".3f", "l2": ".2f", "l0": ".0%"}


def figure(
    pixels: Picture, title: str, caption: str = "", tone: str = "plain", *, is_input: bool = True, image: str = ""
) -> str:
    """Return one image between its title and caption. The tones are plain, right and wrong.

    In the dashboard, a click on a picture that `is_input` to the model explains its prediction. `image` is its id, for
    a picture that is smaller than the model's input.
    """
    why = f' data-why="{escape(image)}"' if is_input else ""
    return (
        f'<figure class="fl-figure"><div class="fl-figure-title" title="{escape(title)}">{escape(title)}</div>'
        f'<img class="fl-pixels"{why} alt="{escape(title or caption)}" src="{data_uri(pixels)}">'
        f'<figcaption class="fl-{tone}" title="{escape(caption)}">{escape(caption)}</figcaption></figure>'
    )


def sureness(confidence: float) -> str:
    if math.isnan(confidence):  # of a model that returns only classes
        return ""
    return ">99%" if confidence > 0.995 else f"{confidence:.0%}"


def answer(name: str, confidence: float, right: bool) -> tuple[str, str]:
    """Return the caption and tone for a prediction. The mark says what the colour does."""
    return f"{'✓' if right else '✗'} {name} {sureness(confidence)}", "right" if right else "wrong"


def difference_figure(image: Picture, seed: Picture) -> str:
    pixels, factor = difference(image, seed)
    return figure(pixels, f"Difference ×{factor:g}", "grey is unchanged", is_input=False)


def facts(values: Mapping[str, Any], lead: str = "") -> str:
    def one(name: str, layout: str) -> str:
        shown = "not available" if math.isnan(values[name]) else format(values[name], layout)
        return f'<span title="{escape(TERMS[name].help)}">{TERMS[name].title} <b>{shown}</b></span>'

    spans = [f"<span>{escape(lead)}</span>"] if lead else []
    return f'<div class="fl-facts">{"".join(spans + [one(*fact) for fact in _FACTS.items()])}</div>'


def case_card(cases: CaseSet, row: int) -> str:
    """Return the original, the changed image and their difference, with both answers and any verdict."""
    case = cases.row(row)
    classes = cases.about["classes"]
    image = cases.images([row])[0]
    seed = cases.seeds([row])[0]
    figures = [
        figure(
            seed, "Original", *answer(classes[case.get("seed_label", case["label"])], case["seed_confidence"], True)
        ),
        figure(image, "Changed", *answer(classes[case["prediction"]], case["confidence"], False)),
        difference_figure(image, seed),
    ]
    below = facts(case, method_title(case["method"]))
    if case["method"] == UNCHANGED:
        title = f"Labelled {classes[case.get('seed_label', case['label'])]}"
        figures = [figure(image, title, *answer(classes[case["prediction"]], case["confidence"], False))]
        below = f'<div class="fl-facts">{escape(case["seed"])}, untouched</div>'
    if case["chain"]:
        below += f'<div class="fl-facts fl-plain">{escape(case["chain"])}</div>'
    if verdict := case.get("review"):
        words = verdict_text(verdict, classes[case["label"]])
        below += f'<div class="fl-facts"><span class="fl-verdict fl-{escape(verdict)}">{escape(words)}</span></div>'
    return f'<div class="fl-card">{grid(figures, "three")}{below}</div>'


def verdict_text(verdict: str, label: str, titles: Mapping[str, str] = VERDICTS) -> str:
    return f"{titles[verdict]}: {label}" if verdict == Verdict.RELABELLED else titles[verdict]


def case_cards(cases: CaseSet, rows: Sequence[int]) -> str:
    return grid((case_card(cases, row) for row in rows), "cards")


def varied_rows(cases: CaseSet, count: int) -> list[int]:
    """Return the first cases, taking each class in turn. They are not chosen for looking good."""
    first = cases.table.head(1000)
    return list(first.groupby("label").cumcount().sort_values(kind="stable").index[:count])


def gallery(table: pd.DataFrame) -> str:
    """Return a strip of images for each `source` of a table that holds their `pixels` and `shape`."""
    strips = []
    for source, rows in table.groupby("source", sort=False):
        pictures = (
            np.array(pixels, dtype=np.uint8).reshape(shape)
            for pixels, shape in zip(rows["pixels"], rows["shape"], strict=True)
        )
        strips.append(text(str(source), "chart-title") + grid((figure(one, "") for one in pictures), "strip"))
    return "".join(strips)
