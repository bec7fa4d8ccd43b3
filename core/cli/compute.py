"""The commands that need the engine."""

import argparse
import textwrap

from faultlens.core.base.schema import MethodSchema, OptionSchema
from faultlens.core.cli import flags
from faultlens.core.cli.output import describe
from faultlens.core.cli.result import Result
from faultlens.core.cli.results import named_run
from faultlens.core.service.catalog import catalog
from faultlens.core.service.library import stored
from faultlens.core.service.progress_bars import terminal_bar
from faultlens.core.service.running import run_study
from faultlens.core.store.catalog import cached_methods
from faultlens.core.store.workspace import Workspace
from faultlens.core.studies.runner import execute
from faultlens.core.studies.runner.loader import CallerInputs

_LINE_WIDTH = 110
_HEADINGS = {
    "attack": "Attacks",
    "fuzzer": "Fuzzers",
    "corruption": "Corruptions",
    "check": "Checks of the audit",
    "criterion": "Coverage criteria",
    "selector": "Selection strategies",
    "trainer": "Trainers",
    "study": "Studies",
}


def study(arguments: argparse.Namespace) -> Result:
    name = arguments.name if arguments.command == "study" else arguments.command
    with terminal_bar() as show:
        run = run_study(
            name,
            flags.given(arguments),
            flags.options(arguments),
            workspace=flags.workspace_of(arguments),
            listener=show,
            ray=getattr(arguments, "ray", None),
            trust_code=hasattr(arguments, "trust_code"),
        )
    cached_methods(Workspace(run.workspace_root), stored.methods)  # so that `runs show` need not load the engine
    return describe(run, computed=True)


def resume(arguments: argparse.Namespace) -> Result:
    workspace = Workspace(flags.workspace_of(arguments))
    stored.methods()  # for their titles: a run that is whole is described without its study being built
    with terminal_bar() as show:
        run = execute.resume(
            named_run(arguments, workspace),
            workspace,
            CallerInputs(trusted=hasattr(arguments, "trust_code"), ray=getattr(arguments, "ray", None)),
            show,
        )
    return describe(run, computed=True)


def methods(_: argparse.Namespace) -> Result:
    offered = catalog()
    lines = []
    for kind, heading in _HEADINGS.items():
        lines.append(heading)
        for method in offered["methods"]:
            if method["kind"] == kind:
                lines += _method_lines(method)
        lines.append("")
    lines.append("Built-in models")
    lines += [f"  {family}: {', '.join(names)}" for family, names in offered["models"].items()]
    lines += ["", "Architectures to train"]
    lines += _wrapped(f"  {', '.join(offered['architectures'])}", indent=2)
    for warning in offered["warnings"]:
        lines += ["", f"Warning: {warning}"]
    return Result(dict(offered), lines)


def _method_lines(method: MethodSchema) -> list[str]:
    lines = _wrapped(f"  {method['name']}: {method['summary']}", indent=4)
    for option in method["options"]:
        lines += _wrapped(_option_line(option), indent=10)
    return lines


def _option_line(option: OptionSchema) -> str:
    default = option["default"]
    if default is None:
        shown = "auto"
    elif option["many"]:
        shown = ",".join(map(str, default))
    else:
        shown = str(default).lower()
    choices = f" ({', '.join(option['choices'])})" if option["choices"] else ""
    return f"      {option['name']}={shown}  {option['help']}{choices}"


def _wrapped(line: str, indent: int) -> list[str]:
    return textwrap.wrap(line, _LINE_WIDTH, subsequent_indent=" " * indent)
