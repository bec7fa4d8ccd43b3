"""Pictures of why a model fails: a cue that carries a class, and images beside their copies."""

from collections.abc import Sequence

import pandas as pd

from faultlens.core.reports.markup import blocks, cards
from faultlens.core.results.copies import Likeness
from faultlens.core.results.shortcuts import CarriedCue, Cue
from faultlens.core.store.cases import Pixels

_PICTURES_OF_AN_EXAMPLE = 4


def cue_examples(cue: CarriedCue, pictures: Pixels, classes: Sequence[str]) -> str:
    """Return, for each example, the image that gave the cue, the cue, and another image before and after it got it."""
    name = cue["class"]
    examples = []
    for label, (donor, alone, before, after) in zip(
        cue["examples"], pictures.reshape(-1, _PICTURES_OF_AN_EXAMPLE, *pictures.shape[1:]), strict=True
    ):
        figures = [
            cards.figure(donor, name, f"✓ {name}", "right"),
            cards.figure(alone, "Its cue", "amplified" if cue["cue"] == Cue.TEXTURE else cue["cue"], is_input=False),
            cards.figure(before, classes[label], f"✓ {classes[label]}", "right"),
            cards.figure(
                after, "With the cue", f"{'✗' if cue['sign'] else '→'} {name}", "wrong" if cue["sign"] else "plain"
            ),
        ]
        examples.append(blocks.grid(figures, "quartet"))
    return blocks.grid(examples, "examples")


def copy_pairs(pairs: pd.DataFrame, pictures: Pixels, classes: Sequence[str]) -> str:
    """`pairs` are rows of the table `duplicates`, and `pictures` has two for each."""
    drawn = []
    for place, pair in enumerate(pairs.to_dict("records")):
        first = cards.figure(pictures[2 * place], pair["image"], classes[pair["label"]])
        is_named = pair["other_label"] < len(classes)  # reference images may have other classes
        other = classes[pair["other_label"]] if is_named else str(pair["other_label"])
        tone = "plain" if pair["label"] == pair["other_label"] else "wrong"
        second = cards.figure(pictures[2 * place + 1], pair["other"], other, tone)
        words = {Likeness.EXACT: "the same pixels", Likeness.GROUP: "the same item"}.get(pair["kind"], "a near copy")
        drawn.append(f'<div class="fl-copy">{first}{second}{blocks.text(words, "note")}</div>')
    return blocks.grid(drawn, "pairs")
