"""The commands and their flags. Values stay text here: the request checks them, as it does the library's."""

import argparse
import re
import sys
from typing import Any, NoReturn

from faultlens.core.base import UserError, unknown
from faultlens.core.base.request import OPTION_FLAGS, SETTINGS, Group, settings_of
from faultlens.core.base.study_commands import REPEATED_FLAGS, STUDY_COMMANDS, Flags

COMMANDS = {
    **{name: command.purpose for name, command in STUDY_COMMANDS.items()},
    "study": "run a study, such as the tour",
    "export": "write a run's failures as PNG files and a CSV",
    "report": "write a run as HTML, as Markdown, as JUnit XML, or as a baseline",
    "runs": "list and manage runs",
    "methods": "list every method and study with its options",
}


def _flags(*groups: Group) -> Flags:
    return {name: (SETTINGS[name].placeholder, SETTINGS[name].help) for name in settings_of(*groups)}


_SUBJECT = _flags("model", "preprocessing", "data", "device") | {"trust_code": (None, "let the model's files run code")}
_WORK = _flags("work") | {"set": ("NAME=VALUE", "an option; repeatable")}
_ALWAYS: Flags = {
    "config": ("FILE", "a TOML file of flags, with paths relative to it; flags given here win"),
    "workspace": ("DIR", "where runs are kept (default: FAULTLENS_HOME, or your data folder)"),
    "json": (None, "print the result as one JSON object"),
}
_RAY = ("ADDRESS", "run the parts as Ray tasks: local, or a cluster's address")
_ANY_STUDY: Flags = {
    "cases": ("RUN", "cases to train on; they bring their model, data and budget"),
    "preset": ("NAME", "quick (default), or full: the paper's protocol"),
    "ray": _RAY,
}
_DASHBOARD: Flags = {
    "port": ("N", "the dashboard's port (default: the first free one from 8501)"),
    "host": ("H", "share the dashboard on this address, behind an access token"),
    "proxy": ("URL", "the dashboard's address behind a proxy, such as https://HUB/user/YOU/proxy/{port}/"),
    "no_browser": (None, "do not open a browser"),
}
_OF_OTHER_COMMANDS: dict[str | None, Flags] = {
    None: _DASHBOARD | _SUBJECT,
    "study": _ANY_STUDY | _SUBJECT | _WORK,
    "report": {"to": ("FILE", "ending in .html, .md, .xml for JUnit, or .json for a baseline (required)")},
    "export": {
        "to": ("DIR", "a new folder (required)"),
        "no_images": (None, "write only the labels and verdicts"),
        "labels": (None, "write an audit's corrected label file instead; --to then names a new file"),
        "without_copies": (None, "write an audit's data without the test images that have a copy, to a new file"),
    },
    "runs": {"trust_code": _SUBJECT["trust_code"], "ray": _RAY},
    "methods": {},
}


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings, allow_abbrev=False)
        self._negative_number_matcher = re.compile(r"^-[\d.]")  # so that -8/255 is a value, and is refused as one

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib import metadata  # only here, so that --help stays instant

        print(f"faultlens {metadata.version('faultlens')}")
        parser.exit()


def parse(words: list[str]) -> argparse.Namespace:
    if words and not words[0].startswith("-") and words[0] not in COMMANDS:
        raise unknown("command", words[0], COMMANDS)
    arguments = parser().parse_args(words)
    if sum(word.partition("=")[0] == "--config" for word in words) > 1:  # the first, and its gate, would be lost
        raise UserError("--config is given twice. Keep all the flags in one file.")
    if hasattr(arguments, "config"):
        arguments = _with_config(arguments)
    if "to" in flags_of(arguments.command) and not hasattr(arguments, "to"):
        raise UserError(f"Say where to write, with --to. See `faultlens {arguments.command} --help`.")
    return arguments


def flags_of(command: str | None) -> Flags:
    """Return the flags of a command; without one, the dashboard's."""
    if command in STUDY_COMMANDS:
        common = _SUBJECT | _WORK if STUDY_COMMANDS[command].loads_model else {}
        return STUDY_COMMANDS[command].flags | common | _ALWAYS
    return _OF_OTHER_COMMANDS[command] | _ALWAYS


def parser() -> argparse.ArgumentParser:
    top = _Parser(
        prog="faultlens",
        description="Find the inputs that break an image classifier, and fix it. With no command, opens the dashboard.",
    )
    top.add_argument("--version", action=_Version, nargs=0, help="print the version")
    _add(top, flags_of(None))
    commands = top.add_subparsers(dest="command", metavar="COMMAND")
    for name, purpose in COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=purpose)
        if name in STUDY_COMMANDS:
            for setting, about in STUDY_COMMANDS[name].runs.items():
                command.add_argument(setting, metavar="RUN", help=about)
        elif name == "study":
            command.add_argument("name", metavar="NAME", help="tour, or another of `faultlens methods`")
        elif name in ("export", "report"):
            command.add_argument("run", metavar="RUN", help="a run's id, or last for the newest")
        elif name == "runs":
            command.add_argument("action", nargs="?", choices=("show", "cancel", "resume", "delete"))
            command.add_argument("run", nargs="?", metavar="RUN")
        _add(command, flags_of(name))
    return top


def given(arguments: argparse.Namespace, names: tuple[str, ...] = (*SETTINGS, *OPTION_FLAGS)) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in names if hasattr(arguments, name)}


def options(arguments: argparse.Namespace) -> dict[str, str]:
    pairs = {}
    for pair in getattr(arguments, "set", ()):
        name, equals, value = pair.partition("=")
        if not equals or not name:
            raise UserError(f"--set takes NAME=VALUE, such as steps=40, not {pair!r}.")
        pairs[name.strip()] = value
    return pairs


def workspace_of(arguments: argparse.Namespace) -> str | None:
    return getattr(arguments, "workspace", None)


def _with_config(arguments: argparse.Namespace) -> argparse.Namespace:
    from faultlens.core.cli.config import configured  # only here, so that --help stays instant
    from faultlens.core.reports.text.terminal import printable

    command = arguments.command
    every = {name: flags_of(name) for name in (None, *COMMANDS)}
    values, left_out, notes = configured(arguments.config, vars(arguments), command, every)
    # It goes without saying that a command which loads no model has no use for one, nor for its gate.
    if left_out and "model" in flags_of(command):
        unused = ", ".join(flag.replace("_", "-") for flag in left_out)
        notes.append(f"This command does not take these keys of {arguments.config}, and leaves them out: {unused}.")
    for note in notes:
        print(printable(f"Note: {note}"), file=sys.stderr)
    return argparse.Namespace(**values)


def _add(parser: argparse.ArgumentParser, flags: Flags) -> None:
    # A flag that is not given leaves no trace, so one given before the command is not overwritten by a default.
    for name, (placeholder, text) in flags.items():
        kind: dict[str, Any] = {"metavar": placeholder} if placeholder else {"action": "store_true"}
        if name in REPEATED_FLAGS:
            kind["action"] = "append"
        parser.add_argument(f"--{name.replace('_', '-')}", default=argparse.SUPPRESS, help=text, **kind)
