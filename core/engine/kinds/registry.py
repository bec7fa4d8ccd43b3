"""Every method, filed by kind and name. Modules are found by walking their packages, so there is no list to edit."""

import pkgutil
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from functools import cache
from importlib import import_module
from typing import Any, TypeVar, dataclass_transform

from faultlens.core.base import UserError, brief, plugins, titles
from faultlens.core.base.method import GENERATOR_KINDS, Method
from faultlens.core.base.options import used_by
from faultlens.core.base.schema import MethodSchema, describe, find, is_built_in

MethodT = TypeVar("MethodT", bound=Method)

_METHOD_PACKAGES = ("attacks", "corruptions", "coverage", "fuzzers", "selection", "training")
_OTHER_PACKAGES = ("evaluation", "checks", "studies.commands", "studies.experiments")
_PACKAGES = (*(f"methods.{name}" for name in _METHOD_PACKAGES), *_OTHER_PACKAGES)
_CLASSES: dict[tuple[str, str], type[Method]] = {}
_BUILT_IN: set[tuple[str, str]] = set()  # their keys, also where a plug-in has taken one


@dataclass_transform(kw_only_default=True, frozen_default=True)
def register(cls: type[MethodT]) -> type[MethodT]:
    """Offer a method in every front end. Use it as a class decorator.

    Args:
        cls: A subclass of a kind of method, such as `Attack`, `Criterion` or `Selector`. Its `name` is what users
            type: small letters, digits and hyphens. `title` is what they read, and defaults to the name. The first
            paragraph of its docstring is shown to them. Each annotated attribute is an `option`, or a `ClassVar`.

    Returns:
        The class, made a frozen dataclass that takes its options as keywords. Registering the same class again, as a
        notebook does, replaces it.

    Raises:
        UserError: It is of no known kind, its name is unfit or another plug-in's, or an option is not one that a form
            can show.
    """
    cls.__doc__ = cls.__doc__ or " "  # or `dataclass` would make one of its signature
    cls = dataclass(frozen=True, kw_only=True)(cls)
    if is_built_in(cls):
        _BUILT_IN.add((cls.kind, cls.name))
    else:
        _admit(cls)
        _displace_built_in(cls)
    _CLASSES[cls.kind, cls.name] = cls
    schemas.cache_clear()
    return cls


def _admit(cls: type[Method]) -> None:
    """Refuse a method from outside that no front end could offer, or that would pass for another."""
    _load_built_in()
    what = cls.__qualname__
    if not issubclass(cls, Method) or not hasattr(cls, "kind"):
        raise UserError(f"{what} must be a subclass of Attack, AuditCheck, Corruption, Criterion or Selector.")
    if not re.fullmatch(r"[a-z][a-z0-9-]*", str(getattr(cls, "name", ""))):
        raise UserError(f"{what} needs a `name` of small letters, digits and hyphens.")
    rivals = [other for other in _CLASSES.values() if other.name == cls.name and not is_built_in(other)]
    for other in rivals:
        if (other.__module__, other.__qualname__) != (cls.__module__, what):
            is_neighbour = other.__module__ == cls.__module__  # as after renaming the class in a notebook
            hint = f" It is the class {other.__qualname__}, which only a class of that name replaces."
            raise UserError(
                f"{what} cannot be named {cls.name!r}: another plug-in has that name.{hint if is_neighbour else ''}"
            )
    for entry in fields(cls):
        if "help" not in entry.metadata:
            raise UserError(f"Declare {what}.{entry.name} with faultlens.option, or as a ClassVar.")
    cls.title = vars(cls).get("title", cls.name)
    cls.require_well_declared()
    describe([cls])


def _displace_built_in(plug_in: type[Method]) -> None:
    """A plug-in wins its name, so that a new built-in method never breaks one."""
    for key in _namesakes(plug_in):
        _CLASSES.pop(key, None)


def _namesakes(cls: type[Method]) -> list[tuple[str, str]]:
    """Return the keys of the methods that its name could also mean. Attacks and fuzzers share their names."""
    return [(kind, cls.name) for kind in (GENERATOR_KINDS if cls.kind in GENERATOR_KINDS else (cls.kind,))]


def displacements(method: Method) -> Iterator[str]:
    """Say of each plug-in among `method` and its options that it stands in the place of a built-in method."""
    cls = type(method)
    if not is_built_in(cls) and _BUILT_IN.intersection(_namesakes(cls)):
        yield f"{cls.name} is the plug-in {cls.__qualname__} here, and not the built-in method of that name."
    for entry in fields(method):
        value = getattr(method, entry.name)
        for inner in value if isinstance(value, tuple) else (value,):
            if isinstance(inner, Method):
                yield from displacements(inner)


@cache
def _load_built_in() -> None:
    for name in _PACKAGES:
        package = import_module(f"faultlens.core.{name}")
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            import_module(module.name)


@cache
def plugin_problems() -> list[str]:
    """Load the plug-ins, and say which could not be. A broken one must not take the rest of faultlens with it."""
    problems = []
    for entry in plugins.installed():
        try:
            entry.load()
        except Exception as error:
            problems.append(plugins.blame(error) or f"The plug-in {entry.name} could not be loaded. {brief(error)}")
        else:
            package = entry.module.partition(".")[0]
            if not any(cls.__module__.partition(".")[0] == package for cls in _CLASSES.values()):
                problems.append(f"The plug-in {entry.name} registered no method. Is @faultlens.register missing?")
    return problems


def classes() -> tuple[type[Method], ...]:
    _load_built_in()
    plugin_problems()
    return tuple(_CLASSES[key] for key in sorted(_CLASSES))


@cache
def schemas() -> list[MethodSchema]:
    described = describe(classes())
    titles.learn(described)
    return described


def build(kinds: list[str], name: str, options: Mapping[str, Any], prefix: str = "") -> Method:
    """Make a method from resolved options. One that a stored request lacks takes its default."""
    schema = find(schemas(), kinds, name)
    values: dict[str, Any] = {}
    for option in schema["options"]:
        key = prefix + option["name"]
        value = options.get(key, option["default"])
        names = used_by(option, key, value)
        methods = [build(option["kinds"], own_name, options, own_prefix) for own_prefix, own_name in names.items()]
        if methods:
            value = methods if option["many"] else methods[0]
        values[option["name"]] = tuple(value) if isinstance(value, list) else value
    return _CLASSES[schema["kind"], name](**values)


def options_of(method: Method, prefix: str = "") -> dict[str, Any]:
    """Return the options from which `build` makes this method again."""
    flat: dict[str, Any] = {}
    for entry in fields(method):
        key = prefix + entry.name
        value = getattr(method, entry.name)
        if isinstance(value, Method):
            flat[key] = value.name
            flat |= options_of(value, f"{key}.")
        elif isinstance(value, tuple):
            flat[key] = [item.name if isinstance(item, Method) else item for item in value]
            for item in value:
                if isinstance(item, Method):
                    flat |= options_of(item, f"{key}.{item.name}.")
        else:
            flat[key] = value
    return flat
