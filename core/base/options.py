"""Turns the options that a user gave into the full, checked set that a request stores.

Options are flat, with dotted keys: {"method": "pgd", "method.steps": 40}. A user may drop the start of a key
(`steps=40`); the least nested option of that name takes it.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from faultlens.core.base import limits
from faultlens.core.base.errors import UserError, unknown
from faultlens.core.base.method import Method
from faultlens.core.base.numbers import parse_number, parse_whole
from faultlens.core.base.schema import MethodSchema, OptionSchema, find

_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


def resolve(
    methods: Sequence[MethodSchema], study: str, given: Mapping[str, Any], defaults: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Return every option of the study and of the methods it uses. `defaults`, by full key, replace their own."""
    # An option's own name may be written with hyphens; a method's name on the way to it, such as km-st, keeps them.
    left = {re.sub(r"-(?=[^.]*$)", "_", str(key)): value for key, value in given.items()}
    resolved: dict[str, Any] = {}
    level = {option["name"]: option for option in find(methods, ["study"], study)["options"]}
    while level:
        taken = _take_matching(left, list(level))
        deeper: dict[str, OptionSchema] = {}
        for key, option in level.items():
            if key in taken:
                resolved[key] = parse(option, taken[key])
            else:
                resolved[key] = (defaults or {}).get(key, option["default"])
            for prefix, name in used_by(option, key, resolved[key]).items():
                deeper |= {prefix + inner["name"]: inner for inner in find(methods, option["kinds"], name)["options"]}
        level = deeper
    if left:
        key = next(iter(left))
        known = resolved if "." in key else {name.rpartition(".")[2] for name in resolved}
        raise unknown(f"option of {resolved.get('method', study)}", key, known)
    return resolved


def used_by(option: OptionSchema, key: str, value: Any) -> dict[str, str]:
    """Return the methods that an option's value names, each under the start of its own options' keys."""
    if option["type"] != "method":
        return {}
    return {f"{key}.{name}.": name for name in value} if option["many"] else {f"{key}.": value}


def possible_models(methods: Sequence[MethodSchema], study: str, given: Mapping[str, Any]) -> Iterator[str]:
    """Yield the texts among a study's options that may name a model. A plug-in's free text always may."""
    resolved = resolve(methods, study, given)
    waiting = [("", find(methods, ["study"], study))]
    while waiting:
        prefix, method = waiting.pop()
        for option in method["options"]:
            key = prefix + option["name"]
            value = resolved[key]
            for start, name in used_by(option, key, value).items():
                waiting.append((start, find(methods, option["kinds"], name)))
            is_free_text = option["type"] == "str" and not option["choices"]
            is_undeclared = is_free_text and not method["built_in"] and value != option["default"]
            if value and (option["names_model"] or is_undeclared):
                yield from value if option["many"] else [value]


def changed(methods: Sequence[MethodSchema], study: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fewest options that resolve to `options` again."""
    kept: dict[str, Any] = {}
    for key in sorted(options, key=lambda key: key.count(".")):
        if resolve(methods, study, kept).get(key) != options[key]:
            kept[key] = options[key]
    return kept


def parse(option: OptionSchema, value: Any) -> Any:
    """Convert text or a Python value to the option's type, and check it."""
    if option["optional"] and (value is None or str(value).lower() in ("auto", "none", "")):
        return None
    if not option["many"]:
        return _parse_one(option, value)
    if isinstance(value, str):
        value = split_at_commas(value)
    items = value if isinstance(value, list | tuple) else [value]
    if not items and option["default"] != []:
        raise UserError(f"{option['name']} needs at least one value.")
    return list(dict.fromkeys(_parse_one(option, item) for item in items))


def split_at_commas(text: str) -> list[str]:
    """Split a list, but not the class name in a rule such as `recall[crack, deep]>=0.9`."""
    items: list[str] = []
    for piece in text.split(","):
        if items and "[" in items[-1] and not re.search(r"\]\s*[<>=≤≥][^\]]*$", items[-1]):
            items[-1] += f",{piece}"
        else:
            items.append(piece)
    return items


def _take_matching(left: dict[str, Any], keys: list[str]) -> dict[str, Any]:
    taken: dict[str, Any] = {}
    for name in list(left):
        matches = [key for key in keys if key == name or key.endswith(f".{name}")]
        if len(matches) > 1:
            raise UserError(f"The option {name!r} could mean {' or '.join(matches)}. Give the longer name.")
        if matches:
            if matches[0] in taken:
                raise UserError(f"The option {matches[0]!r} is given twice.")
            taken[matches[0]] = left.pop(name)
    return taken


def _parse_one(option: OptionSchema, value: Any) -> Any:
    name = option["name"]
    low = option["low"]
    high = option["high"]
    if option["type"] == "bool":
        if str(value).lower() not in _TRUTH:
            raise UserError(f"{name} must be true or false, not {value!r}.")
        return _TRUTH[str(value).lower()]
    if isinstance(value, Method) or (isinstance(value, type) and issubclass(value, Method)):
        own_name = getattr(value, "name", "")
        raise UserError(
            f"Give a method by its name, {own_name!r}, once @faultlens.register is on its class. Its options go in "
            "`options`."
        )
    if option["type"] in ("str", "method"):
        if option["choices"] is None:
            return str(value).strip()
        choice = str(value).strip().lower()
        if choice not in option["choices"]:
            raise unknown(name, value, option["choices"])
        return choice
    number = parse_whole(value, name) if option["type"] == "int" else parse_number(value, name)
    if low is not None and number < low:
        raise UserError(f"{name} must be at least {low:g}, not {value}.")
    if high is not None and number > high:
        hint = f" For {number:g}%, give {number / 100:g}." if high == 1 and number <= 100 else ""
        raise UserError(f"{name} must be at most {high:g}, not {value}.{hint}")
    if abs(number) > limits.OPTION_SIZE:  # a search that overflows would find nothing, and look like robustness
        raise UserError(f"{name} must be at most {limits.OPTION_SIZE:g}, not {value}.")
    return number
