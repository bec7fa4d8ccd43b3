"""An upload box and a field for a path. Giving one empties the other, so that only the file in use is on screen."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import streamlit as st

from faultlens.core.store.archives import keep_uploads
from faultlens.dashboard.controls import actions, show, widgets
from faultlens.dashboard.server import state, tabs


def one_file(label: str, key: str, suffixes: list[str]) -> str:
    """Return the path of the file that was given, or nothing."""
    upload = st.file_uploader(label, suffixes, key=_box(key), on_change=_box_changed, args=(key,))
    return _given(key, [upload] if upload else [], lambda stored: stored[0])


def onnx_file(key: str) -> str:
    label = "An .onnx file, with its .data file if it has one"
    uploads = st.file_uploader(label, accept_multiple_files=True, key=_box(key), on_change=_box_changed, args=(key,))
    graphs = [upload for upload in uploads if _is_graph(upload.name)]
    if uploads and len(graphs) != 1:
        show.text(f"Give one file whose name ends in .onnx. These have {len(graphs) or 'none'}.", "warning")
        return ""
    return _given(key, uploads, lambda stored: next(path for path in stored if _is_graph(path.name)))


def _given(key: str, uploads: Sequence[Any], main_file: Callable[[list[Path]], Path]) -> str:
    uploaded = st.session_state.setdefault(f"{key} file", state.visitor().values.get(f"{key} file"))
    if uploads and not uploaded:
        stored = keep_uploads(state.workspace(), {upload.name: upload.getvalue() for upload in uploads})
        uploaded = main_file(stored)
        _set_uploaded(key, uploaded)
    if uploaded and not uploads:
        with st.container(horizontal=True, vertical_alignment="center"):
            show.text(f"Using {uploaded.name}, uploaded earlier.", "note")
            actions.button("Clear", f"clear {key}", partial(_drop_upload, key), type="tertiary")
    if state.is_shared():
        return str(uploaded or "")
    typed = widgets.kept(st.text_input, "Or a path on this machine", f"{key} path", "", on_change=_typed, args=(key,))
    if path := typed.strip().strip('"'):
        if uploaded:  # they came from two tabs
            _drop_upload(key)
            st.rerun()
        return path
    return str(uploaded or "")


def _box(key: str) -> str:
    """Return the upload box's key. A new key is the only way to empty it."""
    return f"{key} {st.session_state.get(f'{key} emptied', 0)}"


def _box_changed(key: str) -> None:
    _set_uploaded(key, None)
    tabs.current().notice = None
    if st.session_state.get(_box(key)):
        widgets.preset(f"{key} path", "")


def _typed(key: str) -> None:
    uploaded = st.session_state.get(f"{key} file")
    if uploaded and st.session_state[f"{key} path"].strip():
        _drop_upload(key)
        tabs.current().notice = tabs.Notice(f"The path takes the place of the upload {uploaded.name}.", "info")


def _drop_upload(key: str) -> None:
    _set_uploaded(key, None)
    st.session_state[f"{key} emptied"] = st.session_state.get(f"{key} emptied", 0) + 1


def _set_uploaded(key: str, path: Path | None) -> None:
    st.session_state[f"{key} file"] = path
    state.visitor().values[f"{key} file"] = path


def _is_graph(name: str) -> bool:
    return name.lower().endswith(".onnx")
