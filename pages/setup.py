"""Bring a model and images, and check that they are wired together correctly."""

from typing import Any

import streamlit as st

from faultlens.core.base import limits
from faultlens.core.base.model_names import is_onnx
from faultlens.core.base.request import DATA_SETTINGS, INTERPOLATIONS, MODEL_SETTINGS, Request
from faultlens.core.reports.markup import blocks
from faultlens.core.reports.views.studies.check import CheckView
from faultlens.core.store.archives import keep_upload, keep_uploads
from faultlens.core.store.run import Run
from faultlens.dashboard import page, sidebar
from faultlens.dashboard.behind import confusion_cell
from faultlens.dashboard.controls import forms, history, progress, show, widgets
from faultlens.dashboard.server import engine_client, state

PAGE = page.Page(
    title="Set-up",
    icon="tune",
    section="",
    order=20,
    question="Is my model wired to my images correctly?",
    lead="A wrong robustness figure is often a wrong normalisation or class order. Check here first.",
    studies=("check",),
)
_LIMITS = (
    f"Up to {limits.UPLOAD_MEGABYTES >> 10} GB an upload, {limits.ZIP_FILES:,} files or {limits.UNPACKED_BYTES >> 30} "
    f"GB in a zip, and {limits.PIXELS // 10**6} megapixels an image."
)


def render() -> None:
    form = _form()
    run = history.current("check")
    if run is None:
        show.text("Nothing has been checked yet. Press Check to see the images as the model does.", "info")
    elif progress.follow(run, form):
        _result(run)


def _form() -> Request | None:
    subject = state.visitor().subject
    with st.container(border=True):
        left, right = st.columns(2, gap="large")
        with left:
            model = _model() or {name: subject[name] for name in MODEL_SETTINGS if name in subject}
        with right:
            data = _data() or {name: subject[name] for name in DATA_SETTINGS if name in subject}
        with st.expander(
            "Preprocessing and class names", expanded=bool(model.get("weights")) or is_onnx(model.get("model", ""))
        ):
            settings = {**model, **data, **_preprocessing(), "device": subject["device"]}
        return progress.start_button("Check", "check", settings, {})


def _model() -> dict[str, Any] | None:
    choices = {"sidebar": "The sidebar's", "own": "My weights", "onnx": "ONNX", "hub": "From a hub"}
    source = widgets.switch("Model", "setup model", choices)
    if source == "sidebar":
        return None
    if source == "onnx":
        return {"model": _onnx_file()}
    if source == "hub":
        hint = (
            "timm:NAME, hf:OWNER/NAME, torchvision:NAME, or the path of a folder that save_pretrained wrote. It brings "
            "its own size, normalisation and class names."
        )
        return {"model": _hub_name("timm:resnet18.a1_in1k", hint)}
    names = {name: name for name in state.catalog()["architectures"]} | {"hub": "one from a hub…"}
    name = widgets.choose("Architecture", "setup architecture", names, "resnet20")
    name = _hub_name("torchvision:resnet18", "The architecture that the weights are for.") if name == "hub" else name
    weights = _file("Weights", "setup weights", ["safetensors", "pt", "pth", "th", "ckpt", "bin", "tar"])
    explanation = "For a checkpoint that holds several sets of weights. Empty takes the usual one."
    key = widgets.kept(
        st.text_input,
        "Weights key (optional)",
        "setup weights key",
        "",
        placeholder="e.g. model_ema",
        help=explanation,
    )
    show.text("For a class of your own, start with: faultlens --model FILE.py:NAME --trust-code", "note")
    return {"model": name, "weights": weights or "", "weights_key": key.strip() or None}


def _onnx_file() -> str:
    values, key = state.visitor().values, "setup onnx"
    label = "An .onnx file, with its .data file if it has one"
    uploads = st.file_uploader(
        label, accept_multiple_files=True, key=key, on_change=values.pop, args=(f"{key} file", None)
    )
    graphs = [upload.name for upload in uploads if upload.name.lower().endswith(".onnx")]
    if uploads and len(graphs) != 1:
        show.text(f"Give one file whose name ends in .onnx. These have {len(graphs) or 'none'}.", "warning")
        return ""
    if uploads and f"{key} file" not in values:
        stored = keep_uploads(state.workspace(), {upload.name: upload.getvalue() for upload in uploads})
        values[f"{key} file"] = next(path for path in stored if path.suffix.lower() == ".onnx")
    given = _uploaded_or_typed(key, bool(uploads))
    advice = "The file does not say how to resize or normalise: give that under Preprocessing."
    show.text(f"{advice} Up to {limits.ONNX_BYTES >> 20:,} MB in all.", "note")
    return given or ""


def _hub_name(example: str, explanation: str) -> str:
    return widgets.kept(st.text_input, "Name", f"setup hub {example}", example, help=explanation).strip()


def _data() -> dict[str, Any] | None:
    if widgets.switch("Images", "setup data", {"sidebar": "The sidebar's", "own": "My images"}) == "sidebar":
        return None
    data = _file("A zip of images, or an .npz", "setup images", ["zip", "npz"])
    show.text(f"A folder for each class, or a labels.csv of file and label. {_LIMITS}", "note")
    return {"data": data or ""}


def _file(label: str, key: str, suffixes: list[str]) -> str | None:
    """Draw an upload box and a field for a path, and return the file that was given. A typed path comes first."""
    values = state.visitor().values
    upload = st.file_uploader(label, suffixes, key=key, on_change=values.pop, args=(f"{key} file", None))
    if upload and f"{key} file" not in values:
        values[f"{key} file"] = keep_upload(state.workspace(), upload.name, upload.getvalue())
    return _uploaded_or_typed(key, upload is not None)


def _uploaded_or_typed(key: str, is_in_the_box: bool) -> str | None:
    kept = state.visitor().values.get(f"{key} file")
    if kept and not is_in_the_box:
        show.text(f"Using {kept.name}, uploaded earlier.", "note")
    if state.is_shared():
        return str(kept) if kept else None
    typed = widgets.kept(st.text_input, "Or a path on this machine", f"{key} path", "").strip().strip('"')
    return typed or (str(kept) if kept else None)


def _preprocessing() -> dict[str, Any]:
    fields = {
        "mean": ("0.485,0.456,0.406", "What the model subtracts from pixels that run from 0 to 1."),
        "std": ("0.229,0.224,0.225", "What it then divides by. For a model that takes 0 to 255, give 1/255."),
        "resize": ("256", "256 scales the shorter side; 256x256 sets height and width."),
        "crop": ("224", "The centre to keep, after resizing."),
    }
    given: dict[str, Any] = {}
    *columns, method, last = st.columns([3, 3, 1.7, 1.7, 2.4, 1.6], vertical_alignment="bottom")
    for column, (name, (example, explanation)) in zip(columns, fields.items(), strict=True):
        with column:
            given[name] = widgets.kept(
                st.text_input, name.capitalize(), f"setup {name}", "", placeholder=f"e.g. {example}", help=explanation
            ).strip()
    with method:
        methods = {"": "usual", **{name: name for name in INTERPOLATIONS}}
        explanation = "How images are resized. The usual one is a hub model's own, and otherwise bilinear."
        given["interpolation"] = widgets.choose("Interpolation", "setup interpolation", methods, help=explanation)
    with last:
        given["bgr"] = widgets.kept(st.toggle, "BGR", "setup bgr", False, help="The model takes blue first.")
    left, middle, right = st.columns([9.4, 2, 2])
    with left:
        label = "Class names, one on each line, in the model's order"
        names = widgets.kept(st.text_area, label, "setup classes", "", height=68)
    with middle:
        explanation = "For images of more than 8 bits: the value that is white. It is 4095 for 12 bits."
        given["pixel_max"] = widgets.kept(
            st.text_input, "Pixel max", "setup pixel max", "", placeholder="auto", help=explanation
        ).strip()
    with right:
        given["limit"] = forms.limit("setup", 2000, "Images to check")
    if names.strip():
        given["classes"] = str(keep_upload(state.workspace(), "classes.txt", names.encode()))
    return {name: value for name, value in given.items() if value}


def _check_again(run: Run) -> None:
    (found,) = run.table("normalisation").to_dict("records")
    for name, value in found.items():
        widgets.preset(f"setup {name}", value)
    settings = run.request.settings | {str(name): value or None for name, value in found.items()}
    st.query_params["run"] = progress.submit(engine_client.request_for("check", settings)).id


def _result(run: Run) -> None:
    view = CheckView(run)
    visitor = state.visitor()
    if run.id in visitor.runs and visitor.values.get("setup adopted") != run.id:
        visitor.values["setup adopted"] = run.id
        sidebar.use(run.request.settings)
        st.rerun()
    show.result(run)
    if not view.summary["warnings"]:
        show.text("No sign of a wiring fault was found. Compare the clean accuracy with what you expect.", "info")
    if "normalisation" in run.table_names():
        st.button("Use that normalisation, and check again", type="primary", on_click=_check_again, args=(run,))
    st.html(view.tiles())
    if st.button("Break this model", icon=":material/bolt:"):
        sidebar.use(run.request.settings)
        page.go_to("generate")
    st.header("What the model sees")
    show.text("Images after resizing and cropping, with their label above and the model's answer below.", "note")
    st.html(view.samples())
    left, right = st.columns([2, 3], gap="large")
    with left:
        st.html(
            blocks.text("Class map", "chart-title") + blocks.text("Which label is which output of the model.", "note")
        )
        table = run.table("classes")
        shown = table[table["images"] > 0] if len(table) > 50 else table
        st.dataframe(shown.rename(columns=lambda name: name.replace("_", " ").capitalize()), hide_index=True)
    with right:
        for chart in view.charts():
            confusion_cell.chart(run, chart)
    if skipped := view.result["skipped"]:
        with st.expander(f"{len(skipped):,} files were skipped"):
            st.html(blocks.table([line] for line in skipped[:500]))
