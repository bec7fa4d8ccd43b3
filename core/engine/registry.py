"""Every method, filed by kind and name. Modules are found by walking their packages, so there is no list to edit."""

import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cache
from importlib import import_module
from typing import Any, TypeVar, dataclass_transform

from faultlens.core.base.method import Method
from faultlens.core.base.options import used_by
from faultlens.core.base.schema import MethodSchema, describe, find

MethodT = TypeVar("MethodT", bound=Method)

_PACKAGES = ("attacks", "coverage", "fuzzers", "selection", "training", "studies")
_CLASSES: dict[tuple[str, str], type[Method]] = {}


@dataclass_transform(kw_only_default=True, frozen_default=True)
def register(cls: type[MethodT]) -> type[MethodT]:
    """Make `cls` a frozen dataclass of its options, and offer it in every front end."""
    cls = dataclass(frozen=True, kw_only=True)(cls)
    _CLASSES[cls.kind, cls.name] = cls
    return cls


@cache
def classes() -> tuple[type[Method], ...]:
    for name in _PACKAGES:
        package = import_module(f"faultlens.core.{name}")
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            import_module(module.name)
    return tuple(_CLASSES[key] for key in sorted(_CLASSES))


@cache
def schemas() -> list[MethodSchema]:
    return describe(classes())


def build(kinds: list[str], name: str, options: Mapping[str, Any], prefix: str = "") -> Method:
    """Make a method from resolved options. One that a stored request lacks takes its default."""
    schema = find(schemas(), kinds, name)
    values: dict[str, Any] = {}
    for option in schema["options"]:
        key = prefix + option["name"]
        value = options.get(key, option["default"])
        if used := [build(option["kinds"], one, options, start) for start, one in used_by(option, key, value).items()]:
            value = used if option["many"] else used[0]
        values[option["name"]] = tuple(value) if isinstance(value, list) else value
    return _CLASSES[schema["kind"], name](**values)


def options_of(method: Method, prefix: str = "") -> dict[str, Any]:
    """Return the options from which `build` makes this method again."""
    flat: dict[str, Any] = {}
    for entry in fields(method):
        key, value = prefix + entry.name, getattr(method, entry.name)
        if isinstance(value, Method):
            flat |= {key: value.name} | options_of(value, f"{key}.")
        elif isinstance(value, tuple):
            flat[key] = [item.name if isinstance(item, Method) else item for item in value]
            for item in (item for item in value if isinstance(item, Method)):
                flat |= options_of(item, f"{key}.{item.name}.")
        else:
            flat[key] = value
    return flat
