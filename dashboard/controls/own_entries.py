"""The visitor's own models and data sets: those that are stored, launched with, or used by their runs."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from faultlens.core.base import Request
from faultlens.core.base.file_names import storable
from faultlens.core.base.model_names import TRAINED_FOR_PROOFS
from faultlens.core.base.named_sets import NAMED_SETS
from faultlens.core.base.request import ADJUSTMENTS, PYTHON_OBJECT
from faultlens.core.reports.views.lookup import view_of
from faultlens.core.results.labels import model_label, preprocessing_label
from faultlens.core.store.people.entries import SETTINGS_OF, Entries, Entry, part_of
from faultlens.core.store.workspace import is_run_id
from faultlens.dashboard.controls import differences, history
from faultlens.dashboard.server import engine_client, state

_USUAL_DATA = Request(study="").data
_MARK_DIGITS = 4
_ADJUSTMENT_TITLES = {"classes": "class names of", "pixel_max": "pixel max", "bgr": "BGR"}


def store() -> Entries:
    return Entries(state.workspace(), state.person())


def listed(kind: str) -> list[Entry]:
    launched = entry_of(state.launched_with(), kind, state.server().launched)
    used = [launched] if is_own(launched) else []
    found = store().listed([*used, *_used_by_runs(kind)])
    return [entry for entry in found if entry.kind == kind and not _has_lost_its_run(entry)]


def shipped_for_proofs(data: str) -> list[str]:
    """Return the models that were trained for proofs on this very data set."""
    return [name for name in shipped_for(data) if name.endswith(TRAINED_FOR_PROOFS)]


def shipped_for(data: str) -> list[str]:
    """Return the models that are on offer to everyone for this data."""
    shipped = state.catalog()["models"]
    family = NAMED_SETS[data].family if data in NAMED_SETS else ""
    if family == "photos":
        return [*shipped[family], *engine_client.IMAGENET_MODELS]
    return shipped.get(family) or [f"{name}@{home}" for home, names in shipped.items() for name in names]


def entry_of(settings: Mapping[str, Any], kind: str, changed: float = 0.0) -> Entry:
    own = part_of(settings, kind)
    name = own.get("model", "")
    is_ours = _is_built_in(name.partition("@")[0]) and "weights" not in own
    only_for = settings.get("data", _USUAL_DATA) if is_ours else None
    return Entry(kind=kind, settings=own, only_for=only_for, changed=changed)


def is_own(entry: Entry) -> bool:
    """Say whether it needs an entry, since it is not on offer anyway."""
    name = entry.settings.get(entry.kind, PYTHON_OBJECT)
    if name == PYTHON_OBJECT:
        return False
    if len(entry.settings) > 1:
        return True
    if entry.kind == "data":
        return name not in NAMED_SETS
    return not is_run_id(name) and not _is_built_in(name) and name not in shipped_for(entry.only_for or "")


def is_in_sidebar() -> bool:
    """Say whether the sidebar has a model or data of the visitor's own, or a model that they trained."""
    subject = state.visitor().subject
    return is_run_id(subject["model"]) or any(is_own(entry_of(subject, kind)) for kind in SETTINGS_OF)


def keep(settings: Mapping[str, Any], *, readjusts: bool = False) -> None:
    """Store the model and data that these settings name. With `readjusts`, in place of their other adjustments."""
    for kind in SETTINGS_OF:
        entry = entry_of(settings, kind)
        if is_own(entry) and readjusts:
            store().readjust(entry)
        elif is_own(entry):
            store().keep(entry)


def adjustments_of(settings: Mapping[str, Any], kind: str) -> dict[str, Any]:
    """Return how this model or data set was last read, if it is the visitor's own."""
    entry = entry_of(settings, kind)
    entries = store()
    known = next((other.settings for other in listed(kind) if entries.same_source(entry, other)), {})
    return {name: value for name, value in known.items() if name in ADJUSTMENTS}


def title(entry: Entry, among: Sequence[Entry] | None = None) -> str:
    """Return its one name. Where another would read alike, it has a mark that does not depend on their order."""
    own = _plain_title(entry)
    among = listed(entry.kind) if among is None else among
    alike = [other for other in among if other.id != entry.id and _plain_title(other) == own]
    if not alike:
        return own
    folder = _folder(entry)
    is_telling = folder and folder not in map(_folder, alike)
    return f"{own}, in {folder}" if is_telling else f"{own}, #{entry.id[:_MARK_DIGITS]}"


def _plain_title(entry: Entry) -> str:
    return entry.name or source(entry) + preprocessing_label(entry.settings)


def _folder(entry: Entry) -> str:
    """An upload's folder says nothing, and the host's are not for visitors."""
    folder = PurePath(entry.settings.get("weights") or entry.settings[entry.kind]).parent
    is_hidden = state.is_shared() or folder.is_relative_to(state.workspace().uploads)
    return "" if is_hidden else storable(folder.name)


def source(entry: Entry) -> str:
    if entry.kind == "model":
        return model_label(entry.settings, state.workspace().root)
    return storable(PurePath(entry.settings["data"]).name)


def adjustments_text(settings: Mapping[str, Any]) -> str:
    return "; ".join(_adjustment(name, settings[name]) for name in ADJUSTMENTS if settings.get(name))


def _adjustment(name: str, value: Any) -> str:
    said = _ADJUSTMENT_TITLES.get(name, name)
    if value is True:
        return said
    return f"{said} {PurePath(value).name if name in ('classes', 'reference') else differences.value_text(value)}"


def _used_by_runs(kind: str) -> Iterator[Entry]:
    """Yield the latest use of each. Most runs repeat a few settings, and cost only a look-up."""
    settled = set()
    for run in history.offered():
        key = repr((part_of(vars(run.request), kind), run.request.data))
        if key in settled or (kind == "data" and run.is_of_new_images):  # those are offered on Monitor
            continue
        entry = entry_of(run.request.settings, kind, run.created.timestamp())
        if not is_own(entry):
            settled.add(key)
        elif run.is_done and (kind == "data" or view_of(run).uses_given_model):
            settled.add(key)
            yield entry


def _is_built_in(model: str) -> bool:
    return any(model in names for names in state.catalog()["models"].values())


def _has_lost_its_run(entry: Entry) -> bool:
    model = entry.settings.get("model", "")
    return is_run_id(model) and not history.runs(lambda run: run.id == model)
