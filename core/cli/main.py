"""The `faultlens` command: dispatch and exit status."""

import argparse
import json
import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout

from faultlens.core.base import UserError, brief
from faultlens.core.base.errors import naming_refusals
from faultlens.core.cli.last_run import parsed
from faultlens.core.cli.result import Result
from faultlens.core.reports.text.terminal import printable
from faultlens.core.store.status import Status

DONE = 0
GATE_FAILED = 1
BAD_INPUT = 2
OUR_FAULT = 3
INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    as_json = "--json" in words  # also if they cannot be parsed
    try:
        with naming_refusals(), parsed(words) as arguments:
            as_json = hasattr(arguments, "json")
            result = _dispatch(arguments)
    except UserError as error:
        return _fail(str(error), BAD_INPUT, as_json)
    except KeyboardInterrupt:
        return _fail(
            "Interrupted. What was finished is kept: `faultlens runs` lists it, in the same workspace.",
            INTERRUPTED,
            as_json,
        )
    except Exception as error:
        traceback.print_exc()
        return _fail(f"This is a fault in faultlens, not in your input. {brief(error)}", OUR_FAULT, as_json)
    if result is None:
        return DONE
    _say(json.dumps(result.record) if as_json else printable("\n".join(result.lines)))
    return _exit_status(result)


def _exit_status(result: Result) -> int:
    if not result.computed:
        return DONE
    if result.record["status"] == Status.CANCELLED:
        return INTERRUPTED
    passed = result.record.get("gate", {}).get("passed", True)
    return DONE if passed else GATE_FAILED


def _dispatch(arguments: argparse.Namespace) -> Result | None:
    """Run the command. Each imports what it needs only now, so that `--help` and `runs` never wait for torch."""
    if arguments.command is None:
        from faultlens.core.cli.launch import launch

        launch(arguments)
        return None
    with redirect_stdout(sys.stderr), _no_exit():  # whatever a model prints must not land in the result
        if arguments.command == "runs" and arguments.action != "resume":
            from faultlens.core.cli.results import manage_runs

            return manage_runs(arguments)
        from faultlens.core.base.memory import lasting_objects, manage_memory

        manage_memory()
        if arguments.command in ("export", "report"):
            from faultlens.core.cli import publishing

            publish = publishing.export if arguments.command == "export" else publishing.report
            return publish(arguments)
        with lasting_objects():
            from faultlens.core.cli import compute

        if arguments.command == "runs":
            return compute.resume(arguments)
        if arguments.command == "methods":
            return compute.methods(arguments)
        return compute.study(arguments)


@contextmanager
def _no_exit() -> Iterator[None]:
    """A `sys.exit()` in a user's model would end us with status 0, which reads as a gate that passed."""
    try:
        yield
    except SystemExit as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        raise UserError(f"{place.filename}, line {place.lineno}, ended the program before the work was done.") from None


def _say(text: str) -> None:
    try:
        print(text, flush=True)
    except BrokenPipeError:  # as under `| head`; the exit status still counts, and Python must not flush again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _fail(message: str, status: int, as_json: bool) -> int:
    print(printable(f"faultlens: {' '.join(message.splitlines())}"), file=sys.stderr)
    if as_json:
        _say(json.dumps({"error": message}))
    return status
