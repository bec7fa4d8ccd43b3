"""The Playground's controls: an image, an attack and a budget."""

from dataclasses import dataclass
from typing import Any

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from faultlens.core.base import Request
from faultlens.core.base.named_sets import default_eps
from faultlens.core.base.norms import NORM_TITLES, Norm
from faultlens.core.base.numbers import eps_text
from faultlens.core.base.pictures import Picture
from faultlens.core.reports.text.terms import TERMS
from faultlens.dashboard.controls import forms, widgets
from faultlens.dashboard.server import engine_client

_ATTACKS = ("pgd", "fgsm", "apgd", "square")
_SUFFIXES = ["png", "jpg", "jpeg", "webp", "bmp"]
_UPLOAD_MEGABYTES = 50
_UPLOADED = "playground uploaded image"
_LEVELS = 255
# The slider ends at a multiple of the usual budget, and starts a quarter of the way along.
_LINF_REACH = 2
_L2_REACH = 3
_L2_STEPS = 20  # in the usual budget
_START_AT_ONE_IN = 4


@dataclass(frozen=True)
class Attack:
    name: str
    norm: str
    eps: float
    budgets: list[float]  # all that the slider offers
    titles: list[str]  # and how it writes them
    target: int | None = None  # the class that it aims at

    @property
    def given(self) -> dict[str, Any]:
        return {"attack": self.name, "norm": self.norm, "eps": self.eps}


def upload(label: str, key: str) -> bytes | None:
    """Return the image last given in any view. Streamlit forgets a file once its field has left the page."""
    file = st.file_uploader(label, _SUFFIXES, key=key, max_upload_size=_UPLOAD_MEGABYTES, on_change=_keep, args=(key,))
    kept: bytes | None = st.session_state.get(_UPLOADED)
    if kept is not None and file is None:
        st.button("Remove your image", icon=":material/close:", on_click=st.session_state.pop, args=(_UPLOADED, None))
    return kept


def _keep(key: str) -> None:
    file = st.session_state[key]
    st.session_state[_UPLOADED] = None if file is None else file.getvalue()


def image(request: Request, shelf: dict[str, Any], uploaded: bytes | None, key: str) -> tuple[Picture, int]:
    """Offer the shelf, and return the image to show with its label. While there is an upload, the list names that."""
    if uploaded is not None:
        st.selectbox("Image", ["Your own"], disabled=True, help="Remove your file to choose another.")
        pixels, label = engine_client.ask("uploaded", request, content=uploaded)
        return pixels, label
    titles = {place: f"{place + 1}. {shelf['classes'][label]}" for place, label in enumerate(shelf["labels"])}
    place = widgets.choose("Image", key, titles)
    return shelf["images"][place], shelf["labels"][place]


def attack_and_norm(left: DeltaGenerator, right: DeltaGenerator) -> tuple[str, str]:
    about = {name: forms.schema(["attack"], name) for name in _ATTACKS}
    titles = {name: one["title"] for name, one in about.items()}
    explanation = "\n\n".join(f"{one['title']}: {one['summary']}" for one in about.values())
    with left:
        name = widgets.choose("Attack", "playground attack", titles, help=explanation)
    with right:
        norm = widgets.choose("Norm", "playground norm", NORM_TITLES)
    return name, norm


def budget(request: Request, name: str, norm: str) -> Attack:
    usual = default_eps(request.data, norm)
    if norm == Norm.LINF:
        levels = range(round(_LINF_REACH * _LEVELS * usual) + 1)
        budgets = [level / _LEVELS for level in levels]
        titles = [f"{level}/{_LEVELS}" for level in levels]
    else:
        budgets = [round(usual * step / _L2_STEPS, 4) for step in range(_L2_REACH * _L2_STEPS + 1)]
        titles = [eps_text(eps) for eps in budgets]
    place = widgets.kept(
        st.select_slider,
        "Budget ε",
        f"playground budget {norm} {usual}",
        len(budgets) // _START_AT_ONE_IN,
        range(len(budgets)),
        format_func=titles.__getitem__,
        help=TERMS["eps"].help,
    )
    return Attack(name, norm, budgets[place], budgets, titles)
