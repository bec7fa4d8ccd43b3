"""Results of long studies that ship with faultlens, each with the command that made it."""

import json
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import pandas as pd


@dataclass(frozen=True)
class Recorded:
    name: str
    study: str
    title: str
    command: str
    device: str
    tables: dict[str, pd.DataFrame]


@cache
def recorded() -> list[Recorded]:
    found = []
    for folder in sorted((files("faultlens.assets") / "recorded").iterdir(), key=lambda folder: folder.name):
        about = json.loads((folder / "about.json").read_bytes())
        tables = {name: pd.read_csv((folder / f"{name}.csv").open("rb")) for name in about["tables"]}
        found.append(Recorded(folder.name, about["study"], about["title"], about["command"], about["device"], tables))
    return found
