"""The preprocessing and class names that an ONNX file states in its metadata.

The keys are those of ONNX's MetadataProps, of Ultralytics' exporter, and the usual ones of export scripts.
"""

import ast
import re
from dataclasses import replace
from typing import Any

import numpy as np

from faultlens.core.base import Caveat, Code, UserError
from faultlens.core.engine.pixels import LEVELS
from faultlens.core.engine.preprocessing import Preprocessing
from faultlens.core.inputs.models.onnx.graph import Graph

_CLASS_KEYS = ("names", "class_names", "classes", "labels", "id2label", "categories")
_MEAN_AND_STD_KEYS = (("mean", "std"), ("image_mean", "image_std"))
_RANGES = {  # what black and white become
    "nominalrange_0_255": (0, 255),
    "normalized_0_1": (0, 1),
    "normalized_1_1": (-1, 1),
    "nominalrange_16_235": (16, 235),
}
_NUMBER = re.compile(r"-?\d*\.?\d+(?:[eE][-+]?\d+)?")


def stated_classes(graph: Graph) -> tuple[str, ...] | None:
    for key in _CLASS_KEYS:
        names = _listed(graph.metadata.get(key, ""))
        if len(names) > 1:
            return names
    return None


def stated_preprocessing(graph: Graph, file: str) -> tuple[Preprocessing, tuple[Caveat, ...]]:
    """Return the steps, and a caveat for each statement that cannot be followed."""
    stated = {key: value.strip().lower() for key, value in graph.metadata.items()}
    steps = Preprocessing(bgr=stated.get("image.bitmappixelformat", "").startswith("bgr"))
    unfollowed = ["Image.ColorSpaceGamma"] if stated.get("image.colorspacegamma", "srgb") != "srgb" else []
    if "ultralytics" in stated.get("author", "") + stated.get("description", "") or {"imgsz", "task"} <= stated.keys():
        steps = _as_ultralytics(steps, stated, file)

    takes_bytes = graph.input_type == np.uint8
    pixel_range = stated.get("image.nominalpixelrange", "nominalrange_0_255" if takes_bytes else "normalized_0_1")
    if pixel_range not in _RANGES:
        unfollowed.append("Image.NominalPixelRange")
    elif pixel_range != "normalized_0_1":
        black, white = _RANGES[pixel_range]
        steps = replace(steps, mean=(black / (black - white),) if black else None, std=(1 / (white - black),))
    for keys in _MEAN_AND_STD_KEYS:
        mean, std = (_numbers(stated.get(key, "")) for key in keys)
        if takes_bytes or not (mean or std):  # a graph that takes bytes normalises them itself
            continue
        if steps.std or not mean or not std or min(std) <= 0:
            unfollowed.append(" and ".join(keys))
            continue
        top = LEVELS if max(*mean, *std) > 1 else 1
        steps = replace(steps, mean=tuple(one / top for one in mean), std=tuple(one / top for one in std))
    notes = [f"faultlens cannot follow what {file} states as {what}. Give --mean and --std." for what in unfollowed]
    return steps, tuple(Caveat(Code.GUESSED_PREPROCESSING, note) for note in notes)


def _as_ultralytics(steps: Preprocessing, stated: dict[str, str], file: str) -> Preprocessing:
    """Its classifiers scale the shorter side to their size, keep the centre, and take pixels from 0 to 1."""
    if (task := stated.get("task", "classify")) != "classify":
        raise UserError(f"{file} is an Ultralytics model for the task {task!r}. Give one for the task 'classify'.")
    sides = [int(side) for side in _numbers(stated.get("imgsz", ""))]
    if not sides:
        return steps
    crop = f"{sides[0]}x{sides[-1]}"
    return replace(steps, resize=str(sides[0]) if sides[0] == sides[-1] else crop, crop=crop)


def _numbers(text: str) -> tuple[float, ...]:
    return tuple(map(float, _NUMBER.findall(text)))


def _listed(text: str) -> tuple[str, ...]:
    """Read names from a list or a dict by index, as Python or JSON writes one, or from between commas or lines."""
    try:
        found: Any = ast.literal_eval(text.strip())
    except (ValueError, SyntaxError, TypeError):
        return tuple(name.strip() for name in text.strip().split("\n" if "\n" in text.strip() else ","))
    if isinstance(found, dict):
        by_index = {str(key): name for key, name in found.items()}
        if not all(key.isdecimal() for key in by_index):  # from names to indices
            by_index = {str(index): name for name, index in found.items()}
        indices = list(map(str, range(len(found))))
        found = [by_index[index] for index in indices] if by_index.keys() == set(indices) else ()
    return tuple(map(str, found)) if isinstance(found, list | tuple) else ()
