"""`--config`: flags from a TOML file. Their values are checked later, as those of the command line are."""

import os
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from faultlens.core.base.caveats import texts
from faultlens.core.base.errors import UserError, unknown
from faultlens.core.base.model_names import HUB_PREFIXES, is_model_path, is_onnx, split_model_path
from faultlens.core.base.named_sets import NAMED_SETS
from faultlens.core.base.study_commands import LAST_RUN, REPEATED_FLAGS, Flags
from faultlens.core.data.text import read_text
from faultlens.core.store.requests import holds_images, lists_classes
from faultlens.core.store.workspace import names_a_run

Values = dict[str, Any]  # as the parser leaves them: text, a switch, or a list of texts

_PAIRS = ("set", "model_arg")  # lists of NAME=VALUE, which are overruled name by name
_NUMBER_LISTS = ("mean", "std", "resize", "crop")
_PATHS = ("weights", "classes", "suite", "workspace", "to")
_OF_A_CHECKPOINT = ("weights", "weights_key", "model_arg")
_GATES = ("fail_under", "target", "require")
_BACKSLASHES = "Put a Windows path in single quotes, or write it with /."
_SLIPS = {"\\": _BACKSLASHES, "\xa0“”": "Type its no-break spaces or curly quotes again as plain ones."}
_FORM = 'Write NAME = VALUE, with text and fractions quoted: eps = "8/255".'


class Configured(NamedTuple):
    values: Values  # the flags in force
    left_out: list[str]  # those at the top of the file that only other commands take
    notes: list[str]


def configured(name: str, typed: Values, command: str | None, flags_of: Mapping[str | None, Flags]) -> Configured:
    """Lay the `typed` flags over the file's table for this command, and that over the keys at the file's top."""
    if not os.path.isfile(os.path.expanduser(name)):
        raise UserError(f"There is no config file {name!r}.")
    path = Path(name).expanduser()
    document, notes = _read(path)
    tables = {key: table for key, table in document.items() if key in flags_of and isinstance(table, dict)}
    every = {flag: about for flags in flags_of.values() for flag, about in flags.items()}
    top = _values({key: document[key] for key in document if key not in tables}, every, path, None, flags_of)
    # All tables are checked, so that a slip shows whichever command runs.
    own = {key: _values(table, flags_of[key], path, key) for key, table in tables.items()}.get(command or "", {})

    taken = flags_of[command]
    from_file = _overlaid({flag: value for flag, value in top.items() if flag in taken}, own)
    from_file = {flag: value for flag, value in from_file.items() if value is not False}
    if "trust_code" in from_file and "trust_code" not in typed:
        raise UserError(
            f"{path} asks for trust-code, which lets a model's files run code. A file cannot grant that: give "
            "--trust-code on the command line, if you trust them."
        )
    for flag in REPEATED_FLAGS:
        if flag in from_file and flag in typed and flag not in _PAIRS:
            notes.append(f"--{_spelled(flag)} takes the place of all that {path} lists under that name.")
    if _has_own_weights(typed.get("model", "")) and (idle := [flag for flag in _OF_A_CHECKPOINT if flag in from_file]):
        keys = ", ".join(map(_spelled, idle))
        notes.append(f"This model has its own weights, so these keys of {path} are left out: {keys}.")
        from_file = {flag: value for flag, value in from_file.items() if flag not in idle}
    values = _overlaid(from_file, typed)
    left_out = [flag for flag in top if flag not in taken]
    _refuse_lost_gate(left_out, taken, values, path)
    return Configured(values, left_out, notes)


def _has_own_weights(model: str) -> bool:
    """Say whether it is an ONNX file, or a run's model, whose weights the file's would replace unnoticed."""
    return is_onnx(model) or names_a_run(model) or model == LAST_RUN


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


def _overlaid(under: Values, over: Values) -> Values:
    options = {_name_in(pair) for pair in over.get("set", ())}
    # A flag such as --preset is also an option, so each form overrules the other.
    merged = {flag: value for flag, value in under.items() if flag not in options} | over
    overruled = {"set": options | set(over), "model_arg": {_name_in(pair) for pair in over.get("model_arg", ())}}
    for flag in _PAIRS:
        if flag in under:
            kept = [pair for pair in under[flag] if _name_in(pair) not in overruled[flag]]
            merged[flag] = [*kept, *over.get(flag, ())]
    return merged


def _refuse_lost_gate(left_out: list[str], taken: Flags, values: Values, path: Path) -> None:
    """Status 0, from a command that can gate, would be read as a pass of the gate that the file names."""
    lost = [flag for flag in left_out if flag in _GATES]
    own = [flag for flag in _GATES if flag in taken]
    if lost and own and not any(flag in values for flag in own):
        raise UserError(
            f"{path} has {_spelled(lost[0])}, but this command's gate is {_spelled(own[0])}, so nothing would be "
            "tested. Give that, or move the key under its own command's name, such as [audit] or [evaluate]."
        )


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
            known = [*map(_spelled, flags), *filter(None, commands)]
            raise unknown(f"key in {where}:", key, set(known) - {"config"})
        if flag in values:
            raise UserError(f"{where} has {_spelled(flag)} twice.")
        is_switch = flags[flag][0] is None
        values[flag] = _value(flag, given, is_switch, f"{key} in {where}", Path(os.path.abspath(path)).parent)
    return values


def _value(flag: str, given: Any, is_switch: bool, what: str, folder: Path) -> str | bool | list[str]:
    if is_switch:
        if not isinstance(given, bool):
            raise UserError(f"{what} must be true or false, without quotes, not {given!r}.")
        return given
    if flag in _PAIRS and isinstance(given, dict):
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
        is_saved_folder = not text.startswith(HUB_PREFIXES) and os.path.isfile(os.path.join(beside, "config.json"))
        is_path = is_model_path(text) or is_saved_folder
    elif flag in ("data", "reference"):
        is_path = text not in NAMED_SETS or holds_images(beside)
    elif flag == "classes":
        is_path = os.path.exists(beside) or not lists_classes(text)
    elif flag == "baseline":
        is_path = not names_a_run(text)
    else:
        is_path = flag in _PATHS
    return beside if is_path else text


def _model_beside(text: str, folder: Path) -> str:
    """An option may name a model's file. Which options do is not known here, so the file must be there."""
    is_there = is_model_path(text) and os.path.exists(os.path.join(folder, split_model_path(text)[0]))
    return os.path.join(folder, text) if is_there else text


def _name_in(pair: str) -> str:
    return pair.partition("=")[0].strip().replace("-", "_")


def _spelled(flag: str) -> str:
    return flag.replace("_", "-")
