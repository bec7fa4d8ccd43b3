"""Turns what `--data` names into Data."""

from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Any

from faultlens.core.base.errors import UserError
from faultlens.core.base.named_sets import NAMED_SETS
from faultlens.core.base.request import LIVE
from faultlens.core.data.arrays import from_arrays, read_npz
from faultlens.core.engine.data import Data


def load_data(name: str, live: Any = None) -> Data:
    if live is not None:
        if not isinstance(live, tuple | list) or len(live) != 2:
            raise UserError(f"data must be a name, a path or a pair (images, labels), not {type(live).__name__}.")
        return from_arrays({"x": live[0], "y": live[1]}, "the given data")
    if name == LIVE:
        raise UserError("This run's data was a Python object. Hand it to the library again, as `data`.")
    if name in NAMED_SETS:
        with (files("faultlens.assets") / "data" / f"{name}.npz").open("rb") as embedded:
            data = read_npz(embedded, name)  # type: ignore[arg-type]
        return replace(data, classes=NAMED_SETS[name].classes, family=NAMED_SETS[name].family)
    path = Path(name)
    if not path.is_file():
        raise UserError(f"There is no file {name}.")
    with path.open("rb") as file:
        return read_npz(file, path.name)
