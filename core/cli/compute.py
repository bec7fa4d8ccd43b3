"""The commands that need the engine."""

import argparse
import sys
import textwrap
import time
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

from faultlens.core.base.schema import OptionSchema
from faultlens.core.cli import flags
from faultlens.core.cli.output import Result, describe
from faultlens.core.cli.results import named_run
from faultlens.core.runner import execute
from faultlens.core.runner.loader import CallerInputs
from faultlens.core.runner.progress import Listener, Progress
from faultlens.core.service import api
from faultlens.core.service.catalog import catalog
from faultlens.core.service.running import run_study
from faultlens.core.store.catalog import cached_methods
from faultlens.core.store.workspace import Workspace

_LOG_EVERY = 5  # seconds
_HEADINGS = {
    "attack": "Attacks",
    "fuzzer": "Fuzzers",
    "criterion": "Coverage criteria",
    "selector": "Selection strategies",
    "trainer": "Trainers",
    "study": "Studies",
}


def study(arguments: argparse.Namespace) -> Result:
    name = arguments.name if arguments.command == "study" else arguments.command
    with _progress_bar() as show:
        run = run_study(
            name,
            flags.given(arguments),
            flags.options(arguments),
            workspace=flags.workspace_of(arguments),
            listener=show,
            ray=getattr(arguments, "ray", None),
            trust_code=hasattr(arguments, "trust_code"),
        )
    cached_methods(Workspace(run.workspace_root), api.methods)  # so that `runs show` need not load the engine
    return describe(run, computed=True)


def resume(arguments: argparse.Namespace) -> Result:
    workspace = Workspace(flags.workspace_of(arguments))
    with _progress_bar() as show:
        run = execute.resume(
            named_run(arguments, workspace),
            workspace,
            CallerInputs(trusted=hasattr(arguments, "trust_code"), ray=getattr(arguments, "ray", None)),
            show,
        )
    return describe(run, computed=True)


def methods(_: argparse.Namespace) -> Result:
    offer, lines = catalog(), []
    for kind, heading in _HEADINGS.items():
        lines += ["", heading]
        for method in (method for method in offer["methods"] if method["kind"] == kind):
            lines += _wrapped(f"  {method['name']}: {method['summary']}", 4)
            lines += [line for option in method["options"] for line in _wrapped(_option_line(option), 10)]
    lines += ["", "Built-in models", *(f"  {family}: {', '.join(names)}" for family, names in offer["models"].items())]
    lines += ["", "Architectures to train", *_wrapped(f"  {', '.join(offer['architectures'])}", 2)]
    lines += [line for warning in offer["warnings"] for line in ("", f"Warning: {warning}")]
    return Result(dict(offer), lines[1:])


def _option_line(option: OptionSchema) -> str:
    default = option["default"]
    shown = "auto" if default is None else ",".join(map(str, default)) if option["many"] else str(default).lower()
    choices = f" ({', '.join(option['choices'])})" if option["choices"] else ""
    return f"      {option['name']}={shown}  {option['help']}{choices}"


def _wrapped(line: str, indent: int) -> list[str]:
    return textwrap.wrap(line, 110, subsequent_indent=" " * indent)


@contextmanager
def _progress_bar() -> Iterator[Listener]:
    """Show a bar on standard error once the work has taken a moment; where that is a log, a line now and then."""
    layout, logged = "{percentage:3.0f}% |{bar:30}| {elapsed} {desc}", time.monotonic()
    with tqdm(total=1.0, bar_format=layout, delay=1.0, miniters=0, leave=False, disable=None) as bar:

        def show(progress: Progress) -> None:
            nonlocal logged
            if progress.is_estimate:
                bar.write(progress.stage, file=sys.stderr)
            elif not bar.disable:
                bar.set_description_str(progress.stage, refresh=False)
                bar.update(max(0.0, min(progress.done, 0.9999) - bar.n))
            elif time.monotonic() - logged > _LOG_EVERY:
                logged = time.monotonic()
                print(f"{progress.done:4.0%} {progress.stage}", file=sys.stderr, flush=True)

        yield show
