"""Names the model and data that a setting was given for, so that it is in force for no other."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from faultlens.core.base import Request
from faultlens.core.base.request import DATA_SETTINGS, MODEL_SETTINGS
from faultlens.core.store.run import Run
from faultlens.dashboard.server import state

_DEFAULTS = Request(study="").settings
_DIGITS = 12


def of(settings: Mapping[str, Any]) -> str:
    """Return a short name for these settings of model and data. That of the default ones is empty."""
    given = {name: settings.get(name) for name in (*MODEL_SETTINGS, *DATA_SETTINGS)}
    own = {name: value for name, value in given.items() if value and value != _DEFAULTS[name]}
    if not own:
        return ""
    return hashlib.sha256(json.dumps(own).encode()).hexdigest()[:_DIGITS]


def of_run(run: Run) -> str:
    """A run on new images goes with the labelled ones that they were compared with."""
    labelled = {"data": run.request.reference, "reference": None} if run.is_of_new_images else {}
    return of(run.request.settings | labelled)


def in_sidebar() -> str:
    return of(state.visitor().subject)
