"""The lesson on what an attack's failure does and does not show."""

from collections.abc import Iterator, Mapping
from typing import Any

import streamlit as st

from faultlens.core.base import Request
from faultlens.core.base.phrases import change_text, plural
from faultlens.core.base.request import MODEL_SETTINGS
from faultlens.core.reports.markup import blocks, cards
from faultlens.dashboard.controls import own_entries, show, widgets
from faultlens.dashboard.controls.names import model_name
from faultlens.dashboard.server import engine_client
from faultlens.dashboard.teaching.stage import Stage

Found = Mapping[str, Any]  # of one model: the answer to `attacks_against_proofs`

_SCALES = {"usual": 1, "quarter": 1 / 4, "twentieth": 1 / 20}  # of the usual budget
_HEADS = ("Correct at first", "After noise", "After FGSM (one step)", "After APGD (many)", "Proved", "Open")
_WEAK_ATTACKS = {"FGSM": 2, "noise": 1}  # the place of each in `standing`
_GROUPS = {
    "missed": "FGSM failed, and APGD broke them",
    "open": "Open: neither broken nor proved",
    "proved": "Proved: no attack can succeed",
}


def lesson(stage: Stage) -> None:
    show.text(
        "An attack that succeeds settles the matter. One that fails has tried only some of the possible changes, and "
        "a better one may yet succeed. A proof covers them all at once, but it can fail on a robust image too."
    )
    budgets = {name: scale * stage.request.budget for name, scale in _SCALES.items()}
    titles = {name: f"L∞ {change_text(eps, stage.request.budget)}" for name, eps in budgets.items()}
    chosen = widgets.switch("Budget", "failed attacks budget", titles)
    with st.spinner("Attacking, and then proving"):
        found = {
            model_name(request.settings): engine_client.ask("attacks_against_proofs", request, eps=budgets[chosen])
            for request in _requests(stage)
        }
    total = next(iter(found.values()))["total"]
    st.html(blocks.table((_row(name, one) for name, one in found.items()), (f"Of {total} images", *_HEADS)))
    headline, *others = conclusions(found)
    st.html(blocks.text(headline, "headline") + "".join(map(blocks.text, others)))
    if names := own_entries.shipped_for_proofs(stage.request.data):
        show.text(
            f"{names[0]} was trained for proofs. For a model of your own, choose Certified training on Harden.", "note"
        )
    _examples(found, stage.classes)


def conclusions(found: Mapping[str, Found]) -> Iterator[str]:
    """Say what the counts show, the headline first."""
    yield _headline(found)
    for name, one in found.items():
        yield f"{name}: {_what_is_known(one)}"


def _headline(found: Mapping[str, Found]) -> str:
    """Name the best attack whose failure a better one overturned, on the model where that was commonest."""
    for attack, place in _WEAK_ATTACKS.items():
        missed = {name: one["standing"][place] - one["standing"][-1] for name, one in found.items()}
        name = max(missed, key=missed.__getitem__)
        if missed[name]:
            survivors = plural(found[name]["standing"][place], "image")
            return f"Against {name}, {attack} failed on {survivors}, but a better attack broke {missed[name]} of them."
    return "Here no better attack broke an image on which noise had failed. That alone does not show that none can."


def _what_is_known(one: Found) -> str:
    unbroken = one["standing"][-1]
    proved = one["proved"]
    if not unbroken:
        return "every image is wrong or broken, so nothing is left to prove."
    failed = f"every attack failed on {plural(unbroken, 'image')}"
    if proved is None:
        cause = one["obstacle"]["refusal"] or "The network is too large for a proof."
        return f"{failed}, which shows only that at most so many are robust. {cause}"
    if proved == unbroken:
        return f"{failed}, and each is proved. So exactly that many are robust."
    hurried = " in the short time given" if one["out_of_time"] else ""
    proofs = f"a proof was found for {proved or 'none'}{hurried}"
    return f"{failed}, and {proofs}. So anything from {proved} to {unbroken} may be robust."


def _row(name: str, one: Found) -> tuple[object, ...]:
    unbroken = one["standing"][-1]
    proved = one["proved"]
    return (name, *one["standing"], "not possible" if proved is None else proved, unbroken - (proved or 0))


def _examples(found: Mapping[str, Found], classes: tuple[str, ...]) -> None:
    """Show a few images of each kind, from the model that has most of them on show."""
    groups = [group for group in _GROUPS if any(group in one["examples"] for one in found.values())]
    for column, group in zip(st.columns(len(_GROUPS), gap="medium"), groups, strict=False):
        examples = {name: one["examples"].get(group, ()) for name, one in found.items()}
        name = max(examples, key=lambda name: len(examples[name]))
        figures = (cards.figure(pixels, "", classes[label]) for pixels, label in examples[name])
        column.html(blocks.text(f"{_GROUPS[group]} ({name})", "note") + blocks.grid(figures, "quartet"))


def _requests(stage: Stage) -> list[Request]:
    """Return the models on show, and those shipped for this data that were trained for proofs."""
    shown = {request.model for request in stage.requests}
    names = [name for name in own_entries.shipped_for_proofs(stage.request.data) if name not in shown]
    rest = {name: value for name, value in stage.request.settings.items() if name not in MODEL_SETTINGS}
    return stage.requests + [engine_client.request_for("check", rest | {"model": name}) for name in names]
