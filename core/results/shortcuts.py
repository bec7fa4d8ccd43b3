"""What the audit stores of the cues that carry a class, and how it says so."""

from enum import StrEnum
from typing import Literal, TypedDict

from faultlens.core.base import Rate
from faultlens.core.base.phrases import counts, percent
from faultlens.core.results.findings import Finding, repair_of

METHOD = "shortcut"  # of the cases that are images with a transplanted cue
PICTURES = "cue_{}"  # by the cue's number: for each example the donor, the cue alone, and an image before and after


class Cue(StrEnum):
    """The narrowest first."""

    REGION = "region"
    BORDER = "border"
    COLOUR = "colour"
    TEXTURE = "texture"


CUE_WORDS: dict[str, str] = {
    Cue.REGION: "a small region",
    Cue.BORDER: "the image's border",
    Cue.COLOUR: "the overall colour",
    Cue.TEXTURE: "the fine texture",
}
Sign = Literal["one place", "same pixels", "everywhere", ""]

# Not a class statement, since `class` is one of its keys.
CarriedCue = TypedDict(
    "CarriedCue",
    {
        "number": int,
        "class": str,
        "label": int,
        "cue": str,
        "carried": Rate,  # of other classes' images, those that are put in this class once they have the cue
        "control": Rate,  # the same, with the cue taken from an image of another class
        "sign": Sign,  # why it is called a shortcut; empty for a region that is only shown
        "examples": list[int],  # the label of the image in each example
    },
)

_SIGNS = {
    "one place": " The region lies at the same place in most images.",
    "same pixels": " The region holds nearly the same pixels in most images.",
    "everywhere": "",
}


def _follows(cue: CarriedCue) -> str:
    return (
        f"Given {CUE_WORDS[cue['cue']]} of an image of {cue['class']}, {counts(cue['carried'])} images of other "
        f"classes are called {cue['class']} ({percent(cue['carried'])})."
    )


def caveat_text(cue: CarriedCue) -> str:
    return (
        f"The model tells {cue['class']} by a shortcut, {CUE_WORDS[cue['cue']]}, so its clean scores hold only for "
        "images that have that cue too."
    )


def finding(cue: CarriedCue) -> Finding:
    key = PICTURES.format(cue["number"])
    if not cue["sign"]:
        sentence = f"The model tells {cue['class']} by a small region, which may be the real evidence. {_follows(cue)}"
        return Finding(
            sentence, "Look at the region. If it shows the class itself, all is well.", subset=key, severity="low"
        )
    sentence = f"The model takes a shortcut to {cue['class']}. {_follows(cue)}{_SIGNS[cue['sign']]}"
    advice = (
        "If the cue is no part of the class, repair the model. If it is the real evidence, accept the caveat shortcut."
    )
    return Finding(sentence, advice, severity="high", subset=key, hardening=repair_of("shortcuts"))
