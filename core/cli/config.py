"""`--config`: which flags are in force, of those at a file's top, those in its command's table, and those typed."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from faultlens.core.base import UserError
from faultlens.core.base.model_names import TRAINED_FOR_PROOFS, ModelSource, holds_pretrained
from faultlens.core.base.numbers import parse_number
from faultlens.core.base.options import split_at_commas
from faultlens.core.base.study_commands import LAST_RUN, REPEATED_FLAGS, STUDY_COMMANDS, Flags
from faultlens.core.cli.config_file import GATES, PAIRS, THRESHOLDS, Values, name_in, read_config, spelled
from faultlens.core.store.workspace import names_a_run

_LISTS = tuple(flag for flag in REPEATED_FLAGS if flag not in PAIRS)
_OF_A_MODEL = ("weights", "weights_key", "model_arg")


class Configured(NamedTuple):
    values: Values  # the flags in force
    left_out: list[str]  # those at the top of the file that only other commands take
    notes: list[str]


def configured(name: str, typed: Values, command: str | None, flags_of: Mapping[str | None, Flags]) -> Configured:
    """Lay the `typed` flags over the file's table for this command, and that over the keys at the file's top."""
    path = Path(os.path.expanduser(name))
    top, tables, notes = read_config(name, flags_of)
    if command == "study" and typed["name"] in STUDY_COMMANDS:
        _refuse_gate_of_command(typed["name"], top | tables.get(typed["name"], {}), path)
    taken = flags_of[command]
    layers = _Layers(path, taken, notes)
    top = layers.with_gates_as_keys(top)
    own = layers.with_gates_as_keys(tables.get(command or "", {}))
    from_file = layers.joined({flag: value for flag, value in top.items() if flag in taken}, own)
    from_file = {flag: value for flag, value in from_file.items() if value is not False}
    if "trust_code" in from_file and "trust_code" not in typed:
        raise UserError(
            f"{path} asks for trust-code, which lets a model's files run code. A file cannot grant that: give "
            "--trust-code on the command line, if you trust them."
        )
    values = layers.overruled(from_file, typed)
    left_out = [flag for flag in top if flag not in taken]
    if lost := [flag for flag in left_out if flag in GATES]:
        _refuse_lost_gate(lost[0], taken, values, path)
        if command in STUDY_COMMANDS and "model" not in taken:  # the others name all the keys that they leave out
            notes.append(f"This command has no gate, so it does not test {spelled(lost[0])} of {path}.")
    return Configured(values, left_out, notes)


class _Layers(NamedTuple):
    """Lays flags over others. No gate is lost, and no weights change their model, without a line in `notes`."""

    path: Path
    taken: Flags
    notes: list[str]

    def with_gates_as_keys(self, table: Values) -> Values:
        """A gate, or a list such as `slice-by`, is an option too. In `set` it counts as it does under its own key."""
        values = {flag: value for flag, value in table.items() if flag != "set"}
        for pair in table.get("set", ()):
            name, text = name_in(pair), pair.partition("=")[2]
            if name in self.taken and name in _LISTS:
                values[name] = self._both(name, values.get(name), split_at_commas(text))
            elif name in self.taken and name in THRESHOLDS:
                values[name] = self._both(name, values.get(name), text)
            else:
                values.setdefault("set", []).append(pair)
        return values

    def joined(self, top: Values, own: Values) -> Values:
        """The command's table wins over the top, but the gates and lists of both hold."""
        if "baseline" in top and own.get("baseline", top["baseline"]) != top["baseline"]:
            raise UserError(f"{self.path} names two baselines, at its top and in a table. Keep one.")
        both = {flag: self._both(flag, top.get(flag), own[flag]) for flag in (*_LISTS, *THRESHOLDS) if flag in own}
        return _overlaid(self._for_model_of(top, own), own | both)

    def overruled(self, from_file: Values, typed: Values) -> Values:
        given = {name_in(pair) for pair in typed.get("set", ())} | set(typed)
        for flag in (*_LISTS, *THRESHOLDS, "baseline"):
            if flag in from_file and flag in given:
                self.notes.append(f"--{spelled(flag)} takes the place of all that {self.path} lists under that name.")
        return _overlaid(self._for_model_of(from_file, typed), typed)

    def _both(self, flag: str, first: Any, second: Any) -> Any:
        if first is None:
            return second
        if flag in _LISTS:
            return list(dict.fromkeys([*first, *second]))
        what = f"{spelled(flag)} in {self.path}"
        higher = max(first, second, key=lambda text: parse_number(text, what))
        self.notes.append(f"{self.path} has {spelled(flag)} twice. Both hold, so it is {higher}.")
        return higher

    def _for_model_of(self, under: Values, over: Values) -> Values:
        """Leave out the weights and arguments of `under`, if `over` names another model that brings its own."""
        keys = ", ".join(spelled(flag) for flag in _OF_A_MODEL if flag in under)
        if not keys or "model" not in over or _is_same_model(over["model"], under.get("model")):
            return under
        if not _has_own_weights(over["model"], replaces_a_model="model" in under):
            if "weights" in under and "weights" not in over:
                self.notes.append(f"{over['model']} is given the weights that {self.path} names.")
            return under
        self.notes.append(f"These keys of {self.path} are another model's, and are left out: {keys}.")
        return {flag: value for flag, value in under.items() if flag not in _OF_A_MODEL}


def _is_same_model(one: str, other: str | None) -> bool:
    return other is not None and (one == other or _located(one) == _located(other))


def _located(model: str) -> tuple[str, str]:
    source = ModelSource.of(model)
    return os.path.realpath(os.path.expanduser(source.path)), source.maker


def _has_own_weights(model: str, *, replaces_a_model: bool) -> bool:
    if ModelSource.of(model).maker:  # FILE.py:NAME may build an architecture, or load weights too
        return replaces_a_model
    if ModelSource.of(model).is_path or holds_pretrained(model) or names_a_run(model) or model == LAST_RUN:
        return True
    # A hub's or a built-in model's name is also its architecture's, which a file with weights and no model leaves open.
    return replaces_a_model or model.partition("@")[0].endswith(("-pgd", TRAINED_FOR_PROOFS))


def _overlaid(under: Values, over: Values) -> Values:
    options = {name_in(pair) for pair in over.get("set", ())}
    # A flag such as --preset is also an option, so each form overrules the other.
    merged = {flag: value for flag, value in under.items() if flag not in options} | over
    overruled = {"set": options | set(over), "model_arg": {name_in(pair) for pair in over.get("model_arg", ())}}
    for flag in PAIRS:
        if flag in under:
            kept = [pair for pair in under[flag] if name_in(pair) not in overruled[flag]]
            merged[flag] = [*kept, *over.get(flag, ())]
    return merged


def _refuse_lost_gate(lost: str, taken: Flags, values: Values, path: Path) -> None:
    """Status 0, from a command that can gate, would be read as a pass of the gate that the file names."""
    own = [flag for flag in GATES if flag in taken]
    if own and not any(flag in values for flag in own):
        raise UserError(
            f"{path} has {spelled(lost)}, but this command's gate is {spelled(own[0])}, so nothing would be "
            "tested. Give that, or move the key under its own command's name, such as [audit] or [evaluate]."
        )


def _refuse_gate_of_command(study: str, values: Values, path: Path) -> None:
    for name in (*values, *map(name_in, values.get("set", ()))):
        if name in GATES and name in STUDY_COMMANDS[study].flags:
            raise UserError(
                f"{path} has {spelled(name)} for {study}, which `faultlens study {study}` would not test. Run "
                f"`faultlens {study}`."
            )
