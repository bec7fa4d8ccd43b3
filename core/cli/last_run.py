"""Keeps `last` true on the command line: it never means an earlier run than the newest command's."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from difflib import get_close_matches

from faultlens.core.base import UserError
from faultlens.core.base.errors import cause_of
from faultlens.core.base.study_commands import LAST_RUN, STUDY_COMMANDS
from faultlens.core.cli.flags import COMMANDS, parse, workspace_of
from faultlens.core.store.workspace import Workspace, full_path

_MAKE_A_RUN = (*STUDY_COMMANDS, "study")


@contextmanager
def parsed(words: list[str]) -> Iterator[argparse.Namespace]:
    """Parse the words, with a run's id for `last`. If their command then stops early, `last` and its report say so."""
    with _replacing_stale_report(words):
        try:
            arguments = parse(words)
        except Exception as error:
            if (command := _meant_command(words)) in _MAKE_A_RUN:
                with suppress(UserError):
                    Workspace(_meant_path("workspace", words, command)).note_no_run(error)
            raise
        workspace = Workspace(workspace_of(arguments))
        arguments = argparse.Namespace(**workspace.with_last_named(vars(arguments)))
        if arguments.command in _MAKE_A_RUN:
            with workspace.making_a_run():
                yield arguments
        else:
            yield arguments


@contextmanager
def _replacing_stale_report(words: list[str]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if _meant_command(words) == "report" and LAST_RUN in words and (to := _meant_path("to", words, "report")):
            from faultlens.core.reports.views.no_result import write_no_result

            write_no_result(full_path(to), cause_of(error))
        raise


def _meant_command(words: list[str]) -> str | None:
    """Return the command of words that may not parse, also if it is misspelt."""
    if words and not words[0].startswith("-"):
        return next(iter(get_close_matches(words[0], COMMANDS, n=1)), None)
    return next((word for word in words if word in COMMANDS), None)


def _meant_path(flag: str, words: list[str], command: str) -> str | None:
    """Return what such words give for a flag, themselves or through a config file."""
    from faultlens.core.cli.config_file import salvaged_path

    lenient = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    lenient.add_argument(f"--{flag}", dest="path", nargs="?")
    lenient.add_argument("--config", nargs="?")
    typed, _ = lenient.parse_known_args(words)
    return typed.path or (salvaged_path(typed.config, flag, command) if typed.config else None)
