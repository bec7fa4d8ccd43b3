"""Home's two pictures. `scripts/make_showcase.py` records them, so that they show before the engine has started."""

import json
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
from PIL import Image

from faultlens.core.base.phrases import percent
from faultlens.core.base.pictures import Picture
from faultlens.core.reports.markup import blocks, cards

_FOLDER = files("faultlens.assets") / "showcase"


@cache
def record() -> dict[str, Any]:
    found: dict[str, Any] = json.loads((_FOLDER / "about.json").read_bytes())
    return found


def picture(name: str) -> Picture:
    with (_FOLDER / f"{name}.png").open("rb") as file:
        return np.asarray(Image.open(file), dtype=np.uint8).transpose(2, 0, 1)


@cache
def case_study() -> str:
    figures = (
        _figure("good", "A good part"),
        _figure("stickered", "With a sticker"),
        _figure("damaged", "Damaged, no sticker"),
    )
    return _card(
        f"{percent(record()['accuracy'])} accurate, for the wrong reason",
        "This model learnt a shortcut: the inspector's sticker, and not the damage.",
        blocks.grid(figures, "three")
        + '<div class="fl-facts fl-plain">The washers of this case study are synthetic.</div>',
    )


@cache
def photograph() -> str:
    pair = (picture("attacked"), picture("photograph"))
    figures = (_figure("photograph", "Original"), cards.difference_figure(*pair), _figure("attacked", "Attacked"))
    said = record()["pictures"]["attacked"]
    return _card(
        f"A {said['truth']} that is taken for a {said['prediction']}",
        f"An adversarial attack moved no pixel by more than {round(255 * record()['facts']['linf'])} levels of 255.",
        blocks.grid(figures, "three") + cards.facts(record()["facts"]),
    )


def _figure(name: str, title: str) -> str:
    said = record()["pictures"][name]
    caption = cards.answer(said["prediction"], said["confidence"], said["prediction"] == said["truth"])
    return cards.figure(picture(name), title, *caption, is_input=False)


def _card(headline: str, story: str, pictures: str) -> str:
    return f'<div class="fl-showcase">{blocks.text(headline, "headline")}{blocks.text(story, "note")}{pictures}</div>'
