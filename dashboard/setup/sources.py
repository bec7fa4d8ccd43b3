"""The choice of which model to check, and on which images."""

import hashlib
import os
from dataclasses import replace
from typing import Any

import streamlit as st

from faultlens.core.base import limits
from faultlens.core.base.model_names import ModelSource
from faultlens.core.base.request import ADJUSTMENTS
from faultlens.core.store.people.entries import part_of
from faultlens.dashboard.controls import own_entries, owners, show, widgets
from faultlens.dashboard.server import state
from faultlens.dashboard.setup import file_fields
from faultlens.dashboard.setup.adjusting import Source

_SIDEBAR = "sidebar"
_MODELS = {_SIDEBAR: "The sidebar's", "own": "My weights", "onnx": "ONNX", "hub": "From a hub"}
_DATA = {_SIDEBAR: "The sidebar's", "own": "My images"}
_WEIGHTS = ["safetensors", "pt", "pth", "th", "ckpt", "bin", "tar"]
_ENOUGH_TO_TELL = 2**20  # bytes of an ONNX file
_LIMITS = (
    f"Up to {limits.UPLOAD_MEGABYTES >> 10} GB an upload, {limits.ZIP_FILES:,} files or {limits.UNPACKED_BYTES >> 30} "
    f"GB in a zip, and {limits.PIXELS // 10**6} megapixels an image."
)


def data() -> Source:
    if widgets.switch("Images", "setup data", _DATA) == _SIDEBAR:
        return _from_sidebar("data", owners.of(part_of(state.visitor().subject, "data")))
    path = file_fields.one_file("A zip of images, or an .npz", "setup images", ["zip", "npz", "parquet"])
    show.text(f"A folder for each class, or a labels.csv of file and label; or a Parquet data set. {_LIMITS}", "note")
    return _from_file("data", "data", {"data": path})


def model(images: Source) -> Source:
    choice = widgets.switch("Model", "setup model", _MODELS)
    if choice == _SIDEBAR:
        chosen = part_of(state.visitor().subject, "model")
        if own_entries.entry_of(chosen, "model").only_for:
            return _from_sidebar("model", owners.of(chosen | images.settings), is_given=images.is_given)
        return _from_sidebar("model", owners.of(chosen))
    if choice == "onnx":
        return _onnx()
    return _hub() if choice == "hub" else _weights()


def show_the_sidebars() -> None:
    widgets.preset("setup model", _SIDEBAR)
    widgets.preset("setup data", _SIDEBAR)


def ask_for_files() -> None:
    widgets.preset("setup model", "own")
    widgets.preset("setup data", "own")


def _onnx() -> Source:
    path = file_fields.onnx_file("setup onnx")
    advice = "The file does not say how to resize or normalise: give that under Preprocessing."
    show.text(f"{advice} Up to {limits.ONNX_BYTES >> 20:,} MB in all.", "note")
    source = _from_file("model", "model", {"model": path})
    if not os.path.isfile(path):
        return source
    with open(path, "rb") as graph:  # its path changes when its .data file is uploaded after it, and its bytes do not
        start = hashlib.sha256(graph.read(_ENOUGH_TO_TELL)).hexdigest()
    return replace(source, owner=owners.of({"model": f"{start} {os.path.getsize(path)}"}))


def _hub() -> Source:
    explanation = (
        "timm:NAME, hf:OWNER/NAME, torchvision:NAME, or the path of a folder that save_pretrained wrote. It brings "
        "its own size, normalisation and class names."
    )
    settings = {"model": _hub_name("timm:resnet18.a1_in1k", explanation)}
    is_refused_path = state.is_shared() and ModelSource.of(settings["model"]).is_path
    known = {} if is_refused_path else own_entries.adjustments_of(settings, "model")
    return Source(settings, known, owners.of(settings), bool(settings["model"]))


def _weights() -> Source:
    names = {name: name for name in state.catalog()["architectures"]} | {"hub": "one from a hub…"}
    name = widgets.choose("Architecture", "setup architecture", names, "resnet20")
    if name == "hub":
        name = _hub_name("torchvision:resnet18", "The architecture that the weights are for.")
    path = file_fields.one_file("Weights", "setup weights", _WEIGHTS)
    key = widgets.typed(
        "Weights key",
        "setup weights key",
        placeholder="optional, e.g. model_ema",
        help="For a checkpoint that holds several sets of weights. Empty takes the usual one.",
        owner=owners.of({"weights": path}),
        disabled=not path,
    )
    show.text("For a class of your own, start with `faultlens --model FILE.py:NAME --trust-code`.", "note")
    return _from_file("model", "weights", {"model": name, "weights": path, "weights_key": key})


def _hub_name(example: str, explanation: str) -> str:
    return widgets.kept(st.text_input, "Name", f"setup hub {example}", example, help=explanation).strip()


def _from_sidebar(kind: str, owner: str, *, is_given: bool = True) -> Source:
    chosen = part_of(state.visitor().subject, kind)
    settings = {name: value for name, value in chosen.items() if name not in ADJUSTMENTS}
    known = {name: value for name, value in chosen.items() if name in ADJUSTMENTS}
    return Source(settings, known, owner, is_given)


def _from_file(kind: str, name: str, settings: dict[str, Any]) -> Source:
    """What is typed belongs to the file, which the setting `name` gives: trying another architecture keeps it."""
    path = os.path.expanduser(settings[name])
    if not os.path.exists(path):
        return Source(settings, {}, "no file", is_given=False)
    file = {name: os.path.realpath(path)}
    return Source(settings, own_entries.adjustments_of(settings | file, kind), owners.of(file))
