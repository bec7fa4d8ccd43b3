"""Widgets made from the options that methods declare, and those for the settings that pages share."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import streamlit as st

from faultlens.core.base import Request
from faultlens.core.base.named_sets import default_eps
from faultlens.core.base.norms import NORM_TITLES
from faultlens.core.base.numbers import eps_text
from faultlens.core.base.options import used_by
from faultlens.core.base.schema import MethodSchema, OptionSchema, find
from faultlens.core.reports.text.terms import TERMS
from faultlens.dashboard.controls import fields, owners, show, widgets
from faultlens.dashboard.server import state

_ACROSS = 4


def schema(kinds: list[str], name: str) -> MethodSchema:
    return find(state.catalog()["methods"], kinds, name)


def option_of(study: str, name: str) -> OptionSchema:
    return next(option for option in schema(["study"], study)["options"] if option["name"] == name)


def method(study: str, label: str, key: str) -> MethodSchema:
    """Draw the choice of a study's `method`, and return the one chosen."""
    option = option_of(study, "method")
    return schema(option["kinds"], widgets.choose(label, key, _titles(option), option["default"], help=option["help"]))


def options(
    owner: MethodSchema, key: str, prefix: str = "", skip: Collection[str] = (), drawn: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Draw the options of `owner` and of the methods that it uses, and return them as `--set` takes them.

    `drawn` holds the values of options that have their widget elsewhere on the page.
    """
    values = dict(drawn or {})
    taken = [option for option in owner["options"] if option["name"] not in skip]
    shown = [option for option in taken if option["name"] not in values]
    for first in range(0, len(shown), _ACROSS):
        for column, option in zip(st.columns(_ACROSS, vertical_alignment="bottom"), shown[first:], strict=False):
            with column:
                values[prefix + option["name"]] = _widget(option, f"{key} {owner['name']} {prefix}{option['name']}")
    for option in taken:
        name = prefix + option["name"]
        for start, used in used_by(option, name, values[name] or ()).items():
            if (inner := schema(option["kinds"], used))["options"]:
                show.text(f"Options of {inner['title']}", "note")
                values |= options(inner, key, start)
    return values


def side_by_side(owner: MethodSchema, some: Sequence[OptionSchema], key: str, prefix: str = "") -> dict[str, Any]:
    """Draw one row of the options of `owner`, and return them as `--set` takes them."""
    values = {}
    for column, option in zip(st.columns(len(some), vertical_alignment="bottom"), some, strict=True):
        with column:
            values[prefix + option["name"]] = _widget(option, f"{key} {owner['name']} {prefix}{option['name']}")
    return values


def criteria(study: str) -> dict[str, Any]:
    """Draw the choice of coverage criteria, where those of plug-ins are ticked too. `options` then takes it."""
    option = option_of(study, "criteria")
    added = [name for name in option["choices"] or () if not schema(option["kinds"], name)["built_in"]]
    return {"criteria": _widget({**option, "default": option["default"] + added}, f"{study} criteria")}


def some_or_usual(study: str, name: str, label: str) -> list[str]:
    """Draw an option whose usual choice is long, as empty until a person narrows it. `options` then takes it."""
    option = option_of(study, name)
    usual: list[str] = option["default"]
    settings = {"placeholder": f"the usual {len(usual)}", "help": option["help"], "owner": owners.in_sidebar()}
    return widgets.choose_many(label, f"{study} {name}", _titles(option), [], **settings) or usual


def budget(key: str, own_bound: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Draw the norm and the budget, side by side. An empty budget is the usual one for the data."""
    owner = owners.in_sidebar()
    left, right = st.columns(2)
    with left:
        explanation = f"How a change is measured. L∞: {TERMS['linf'].help} L2: {TERMS['l2'].help}"
        norm = widgets.choose("Norm", f"{key} norm", NORM_TITLES, help=explanation, owner=owner)
    usual = eps_text(default_eps(state.visitor().subject["data"], norm))
    with right:
        hint = "its own" if own_bound else usual
        eps = widgets.typed("Budget ε", f"{key} eps {norm}", placeholder=hint, help=TERMS["eps"].help, owner=owner)
    return {"norm": norm, "eps": eps}


def preset_budget(key: str, request: Request) -> None:
    """Make a page's budget, for the sidebar's model and data, that of `request`."""
    owner = owners.in_sidebar()
    widgets.preset(f"{key} norm", request.norm, owner)
    widgets.preset(f"{key} eps {request.norm}", "" if request.eps is None else eps_text(request.eps), owner)


def preset_option(key: str, method: str, name: str, value: Any) -> None:
    """Set an option that `side_by_side` will draw, for the sidebar's model and data."""
    widgets.preset(f"{key} {method} {name}", value, owners.in_sidebar())


def limit(
    key: str, default: int | None, label: str = "Images", empty: str = "all", owner: str | None = None
) -> str | None:
    explanation = "A seeded sample, spread over the classes."
    return widgets.typed(label, f"{key} limit", default, placeholder=empty, help=explanation, owner=owner)


def effort(key: str, *, seconds: bool = True, test_images: bool = False) -> dict[str, Any]:
    """Draw the seed, the time budget, and how many images to report on."""
    owner = owners.in_sidebar()
    columns = st.columns(_ACROSS)
    with columns[0]:
        explanation = "The same seed gives the same result."
        settings = {"seed": widgets.typed("Random seed", f"{key} seed", 0, help=explanation, owner=owner)}
    if seconds:
        with columns[1]:
            explanation = "Stop after this long, and keep what was found."
            settings["seconds"] = widgets.typed(
                "Time budget (seconds)", f"{key} seconds", placeholder="none", help=explanation, owner=owner
            )
    if test_images:
        with columns[2]:
            settings["limit"] = limit(key, None, "Test images", owner=owner)
    return settings


def _titles(option: OptionSchema) -> dict[str, str]:
    choices = option["choices"] or []
    if not option["kinds"]:
        return {name: name for name in choices}
    found = sorted((schema(option["kinds"], name) for name in choices), key=lambda one: one["kind"])
    titles = {}
    for one in found:
        is_usual_kind = one["kind"] == option["kinds"][0]
        titles[one["name"]] = one["title"] if is_usual_kind else f"{one['title']} ({one['kind']})"
    return titles


def _widget(option: OptionSchema, key: str) -> Any:
    label = option["title"]
    default = option["default"]
    common: dict[str, Any] = {"help": fields.in_words(option["help"]), "owner": owners.in_sidebar()}
    if option["choices"] and option["many"]:
        empty = "auto" if option["optional"] else "Choose at least one" if default else "none"
        chosen = widgets.choose_many(label, key, _titles(option), default or [], placeholder=empty, **common)
        return (chosen or None) if option["optional"] else chosen
    if option["choices"]:
        titles = ({"auto": "auto"} if option["optional"] else {}) | _titles(option)
        return widgets.choose(label, key, titles, default, **common)
    if option["type"] == "bool" and not option["optional"]:
        return widgets.kept(st.toggle, label, key, default, **common)
    if option["type"] == "bool":
        return widgets.choose(label, key, {"auto": "auto", "true": "yes", "false": "no"}, **common)
    shown = _default_text(option)
    return widgets.typed(label, key, shown, placeholder=shown or "auto", **common) or default


def _default_text(option: OptionSchema) -> str:
    default = option["default"]
    if default is None:
        return ""
    return ",".join(map(str, default)) if option["many"] else str(default)
