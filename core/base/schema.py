"""Methods described as plain data, so that front ends can list and check options without importing them."""

from collections.abc import Iterable, Sequence
from dataclasses import Field, fields
from types import NoneType, UnionType
from typing import Any, TypedDict, Union, get_args, get_origin, get_type_hints

from faultlens.core.base.errors import UserError, unknown
from faultlens.core.base.method import Method, ModelName, Traits


class OptionSchema(TypedDict):
    name: str
    title: str
    type: str  # bool, int, float, str or method
    many: bool  # a list of that type
    optional: bool
    default: Any
    help: str
    low: float | None
    high: float | None
    choices: list[str] | None
    kinds: list[str]  # where the methods among `choices` are filed
    names_model: bool  # it takes what `--model` does


class MethodSchema(TypedDict):
    kind: str
    name: str
    title: str
    summary: str
    paper: str
    built_in: bool
    traits: Traits
    options: list[OptionSchema]


def describe(classes: Sequence[type[Method]]) -> list[MethodSchema]:
    """Describe every method. An option that takes a method may take any fitting one of `classes`."""
    return [
        MethodSchema(
            kind=cls.kind,
            name=cls.name,
            title=cls.title,
            summary=" ".join((cls.__doc__ or "").split("\n\n")[0].split()),
            paper=cls.paper,
            built_in=is_built_in(cls),
            traits=cls.traits(),
            options=[_describe_option(field, get_type_hints(cls)[field.name], classes) for field in fields(cls)],
        )
        for cls in classes
    ]


def is_built_in(cls: type) -> bool:
    return cls.__module__.startswith("faultlens.core.")


def find(methods: Iterable[MethodSchema], kinds: Sequence[str], name: str) -> MethodSchema:
    """Return the method of one of these kinds that has this name."""
    by_name = {method["name"]: method for method in methods if method["kind"] in kinds}
    if name not in by_name:
        raise unknown(" or ".join(kinds), name, by_name)
    return by_name[name]


def _describe_option(field: Field[Any], hint: Any, classes: Sequence[type[Method]]) -> OptionSchema:
    optional = get_origin(hint) in (Union, UnionType)
    if optional:
        (hint,) = (member for member in get_args(hint) if member is not NoneType)
    many = get_origin(hint) is tuple
    if many:
        hint = get_args(hint)[0]
    names_model = hint is ModelName
    if names_model:
        hint = str
    default: Any = field.default
    choices = field.metadata["choices"]
    kinds: list[str] = []
    if hint not in (bool, int, float, str) and not (isinstance(hint, type) and issubclass(hint, Method)):
        raise UserError(f"The option {field.name} must be a bool, int, float or str, or a tuple of one of these.")
    if issubclass(hint, Method):
        fitting = [cls for cls in classes if issubclass(cls, hint) and (not choices or cls.name in choices)]
        choices = choices or [cls.name for cls in fitting]
        kinds = sorted({cls.kind for cls in fitting})
        default = ([method.name for method in default] or choices) if many else default.name
    return OptionSchema(
        name=field.name,
        title=field.metadata["title"] or field.name.replace("_", " ").capitalize(),
        type="method" if kinds else hint.__name__,
        many=many,
        optional=optional,
        default=list(default) if isinstance(default, tuple) else default,
        help=field.metadata["help"],
        low=field.metadata["low"],
        high=field.metadata["high"],
        choices=list(choices) if choices else None,
        kinds=kinds,
        names_model=names_model,
    )
