"""Reads the flags of a TOML file. Their values are checked later, as those of the command line are."""

import os
import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from faultlens.core.base import UserError, unknown
from faultlens.core.base.caveats import texts
from faultlens.core.base.model_names import HUB_PREFIXES, ModelSource, holds_pretrained
from faultlens.core.base.named_sets import NAMED_SETS
from faultlens.core.base.request import SETTINGS
from faultlens.core.base.study_commands import LAST_RUN, REPEATED_FLAGS, Flags
from faultlens.core.inputs.data.text import read_text
from faultlens.core.store.locating import holds_images, lists_classes
from faultlens.core.store.workspace import names_a_run

Values = dict[str, Any]  # as the parser leaves them: text, a switch, or a list of texts

THRESHOLDS = ("fail_under", "target")
GATES = (*THRESHOLDS, "require")
PAIRS = ("set", "model_arg")  # lists of NAME=VALUE, which are overruled name by name
_ONLY_GATES = ("fail_under", "require")  # `target` is also the class that an attack aims at
_NUMBER_LISTS = [name for name, declared in SETTINGS.items() if declared.is_list]
_PATHS = [*(name for name, declared in SETTINGS.items() if declared.placeholder in ("FILE", "DIR")), "workspace", "to"]
_BACKSLASHES = "Put a Windows path in single quotes, or write it with /."
_SLIPS = {"\\": _BACKSLASHES, "\xa0“”": "Type its no-break spaces or curly quotes again as plain ones."}
_FORM = 'Write NAME = VALUE, with text and fractions quoted: eps = "8/255".'


class Config(NamedTuple):
    top: Values
    tables: dict[str, Values]  # by command
    notes: list[str]


def read_config(name: str, flags_of: Mapping[str | None, Flags]) -> Config:
    """All tables are checked, so that a slip shows whichever command runs."""
    if not os.path.isfile(os.path.expanduser(name)):
        raise UserError(f"There is no config file {name!r}.")
    path = Path(name).expanduser()
    document, notes = _read(path)
    tables = {key: table for key, table in document.items() if key in flags_of and isinstance(table, dict)}
    every = {flag: about for flags in flags_of.values() for flag, about in flags.items()}
    top = _values({key: document[key] for key in document if key not in tables}, every, path, None, flags_of)
    return Config(top, {key: _values(table, flags_of[key], path, key) for key, table in tables.items()}, notes)


def salvaged_path(name: str, flag: str, command: str) -> str | None:
    """Return the path that a file gives a command for `flag`, whatever else is wrong with the file."""
    path = Path(os.path.abspath(os.path.expanduser(name)))
    try:
        lines = read_text(path).content.splitlines()
    except (OSError, UserError):
        return None
    document: dict[str, Any] = {}
    kept = ""
    for line in lines:
        with suppress(tomllib.TOMLDecodeError, RecursionError):
            document = tomllib.loads(f"{kept}{line}\n")
            kept += f"{line}\n"
    own = document.get(command)
    given = (own if isinstance(own, dict) and flag in own else document).get(flag)
    return _located(flag, given, path.parent) if isinstance(given, str) else None


def _read(path: Path) -> tuple[dict[str, Any], list[str]]:
    text, notes = read_text(path)
    try:
        document = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        hints = [hint for letters, hint in _SLIPS.items() if any(letter in text for letter in letters)]
        raise UserError(f"{path} is not valid TOML: {error}. {' '.join([*hints, _FORM])}") from None
    if not document:  # it would run the built-in model, with no gate
        raise UserError(f"{path} has no flags in it. {_FORM}")
    return document, texts(notes)


def _values(
    table: Mapping[str, Any], flags: Flags, path: Path, command: str | None, commands: Iterable[str | None] = ()
) -> Values:
    where = f"[{command}] of {path}" if command else str(path)
    values: Values = {}
    for key, given in table.items():
        flag = key.replace("-", "_")
        if flag == "config":
            raise UserError(f"{where} names another config file. Keep all the flags in one.")
        if flag not in flags:
            known = [*map(spelled, flags), *filter(None, commands)]
            raise unknown(f"key in {where}:", key, set(known) - {"config"})
        if flag in values:
            raise UserError(f"{where} has {spelled(flag)} twice.")
        is_switch = flags[flag][0] is None
        values[flag] = _value(flag, given, is_switch, f"{key} in {where}", Path(os.path.abspath(path)).parent)
    _refuse_stray_gates(values, flags, where, is_any_study=command == "study")
    return values


def _refuse_stray_gates(values: Values, flags: Flags, where: str, is_any_study: bool) -> None:
    """In TOML, a line that is added at the end of a file belongs to the last table, whichever that is."""
    for table in PAIRS:
        for name in map(name_in, values.get(table, ())):
            gate = name.rpartition(".")[2]
            is_tested = table == "set" and (is_any_study or name in flags)
            if gate in _ONLY_GATES and not is_tested:
                raise UserError(
                    f"{where} has {spelled(name)} in its table {spelled(table)}, where it would test nothing. Move it "
                    "to the top, or under its own command's name, such as [audit] or [evaluate]."
                )


def _value(flag: str, given: Any, is_switch: bool, what: str, folder: Path) -> str | bool | list[str]:
    if is_switch:
        if not isinstance(given, bool):
            raise UserError(f"{what} must be true or false, without quotes, not {given!r}.")
        return given
    if flag in PAIRS and isinstance(given, dict):
        if flag == "model_arg":
            return [f"{name}={value!r}" for name, value in given.items()]
        return list(_option_pairs(given, "", what, folder))
    if flag in REPEATED_FLAGS:
        items = given if isinstance(given, list) else [given]
        if not items:
            raise UserError(f"{what} is an empty list. Give at least one, or leave the key out.")
        return [_text(item, what) for item in items]
    if flag in _NUMBER_LISTS and isinstance(given, list):
        return ",".join(_text(item, what) for item in given)
    if flag == "classes" and isinstance(given, list):
        names = [_text(item, what) for item in given]
        if any("," in name for name in names) or not lists_classes(",".join(names)):
            raise UserError(
                f"{what} must be two names or more, without commas in them. Otherwise, name a file of them."
            )
        return ",".join(names)
    return _located(flag, _text(given, what), folder)


def _option_pairs(table: Mapping[str, Any], prefix: str, what: str, folder: Path) -> Iterable[str]:
    """TOML reads `generator.steps = 5` as a table within a table."""
    for name, given in table.items():
        if isinstance(given, dict):
            yield from _option_pairs(given, f"{prefix}{name}.", what, folder)
            continue
        items = given if isinstance(given, list) else [given]
        texts = [str(item).lower() if isinstance(item, bool) else _text(item, what) for item in items]
        yield f"{prefix}{name}={','.join(_model_beside(text, folder) for text in texts)}"


def _text(given: Any, what: str) -> str:
    if isinstance(given, bool) or not isinstance(given, str | int | float):
        raise UserError(f"{what} takes one text or number, not {given}.")
    if any(letter in str(given) for letter in "\b\t\n\f\r\0"):  # "data\test" holds a tab
        raise UserError(f"{what} holds a control character: {given!r}. {_BACKSLASHES}")
    return str(given)


def _located(flag: str, text: str, folder: Path) -> str:
    """Return a path as seen from the file's folder. A name, such as a built-in model's, stays."""
    if not text:
        return text
    beside = os.path.join(folder, os.path.expanduser(text))
    if flag == "model":
        is_saved_folder = not text.startswith(HUB_PREFIXES) and holds_pretrained(beside)
        is_path = ModelSource.of(text).is_path or is_saved_folder
    elif flag in ("data", "reference"):
        is_path = text not in NAMED_SETS or holds_images(beside)
    elif flag == "classes":
        is_path = os.path.exists(beside) or not lists_classes(text)
    elif flag == "baseline":
        is_path = not names_a_run(text) and (text != LAST_RUN or os.path.exists(beside))
    else:
        is_path = flag in _PATHS
    return beside if is_path else text


def _model_beside(text: str, folder: Path) -> str:
    """An option may name a model's file. Which options do is not known here, so the file must be there."""
    is_there = ModelSource.of(text).is_path and os.path.exists(os.path.join(folder, ModelSource.of(text).path))
    return os.path.join(folder, text) if is_there else text


def name_in(pair: str) -> str:
    return pair.partition("=")[0].strip().replace("-", "_")


def spelled(flag: str) -> str:
    return flag.replace("_", "-")
