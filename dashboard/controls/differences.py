"""Says in which settings a stored run differs from the form above it."""

from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from faultlens.core.base import Request
from faultlens.core.base.norms import NORM_TITLES, threat_text
from faultlens.core.base.numbers import eps_text
from faultlens.core.base.options import used_by
from faultlens.core.base.request import SETTINGS, title_of
from faultlens.core.base.schema import MethodSchema, OptionSchema, find
from faultlens.core.base.titles import method_title
from faultlens.core.results.labels import model_label
from faultlens.core.store.people.same_files import same_value
from faultlens.core.store.workspace import is_run_id
from faultlens.dashboard.server import state

_SAID_OTHERWISE = ("device", "norm", "eps")
_FILES = ("weights", "classes", "data", "reference", "suite", "baseline")
_UNSET = {"limit": "all"}


def between(made: Request, form: Request) -> list[str]:
    """Return a phrase for each difference, such as "Steps 40 (above: 10)"."""
    if made.study != form.study:
        return [f"a run of `{made.study}`"]
    return [*_settings(made, form), *_options(made, form)]


def value_text(value: Any, unset: str = "none") -> str:
    if value is None:
        return unset
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, list):
        return ",".join(map(value_text, value)) or "none"
    if isinstance(value, float):
        return eps_text(value)
    return str(value)


def _settings(made: Request, form: Request) -> Iterator[str]:
    for name in SETTINGS:
        then = getattr(made, name)
        now = getattr(form, name)
        if name not in _SAID_OTHERWISE and not same_value(name, then, now, state.workspace()):
            yield _phrase(title_of(name), _setting_text(name, then), _setting_text(name, now))
    same_choice = made.norm == form.norm and made.eps == form.eps
    same_budget = made.norm == form.norm and made.budget == form.budget
    if not same_choice and not same_budget:
        yield _phrase("Budget", _budget_text(made), _budget_text(form))


def _budget_text(request: Request) -> str:
    if request.eps is None:
        return f"{NORM_TITLES[request.norm]} default"
    return threat_text(request.norm, request.eps)


def _setting_text(name: str, value: Any) -> str:
    if name == "model":
        return model_label({"model": value}, state.workspace().root)
    if isinstance(value, str) and is_run_id(value):
        return f"run {value[-6:]}"
    if name in _FILES and value:
        return PurePath(value).name
    return value_text(value, _UNSET.get(name, "none"))


def _options(made: Request, form: Request) -> Iterator[str]:
    study = find(state.catalog()["methods"], ["study"], form.study)
    yield from _options_of(study, "", made, form)


def _options_of(owner: MethodSchema, prefix: str, made: Request, form: Request) -> Iterator[str]:
    """Two different methods are one difference, whatever their own options are."""
    for option in owner["options"]:
        key = prefix + option["name"]
        now = form.options[key]
        then = made.options.get(key, now)
        if then != now:
            yield _phrase(option["title"], _option_text(option, then), _option_text(option, now))
            continue
        for start, name in used_by(option, key, now or ()).items():
            yield from _options_of(find(state.catalog()["methods"], option["kinds"], name), start, made, form)


def _option_text(option: OptionSchema, value: Any) -> str:
    if not option["kinds"] or not value:
        return value_text(value, "auto")
    names = value if option["many"] else [value]
    return ", ".join(map(method_title, names))


def _phrase(title: str, then: str, now: str) -> str:
    if then == now:
        return f"{title} {then} (above: another of that name)"
    return f"{title} {then} (above: {now})"
