"""The library: one function per computing command, with the flags as keyword arguments."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from torch import nn

from faultlens.core.base.errors import UserError, naming_refusals
from faultlens.core.base.schema import MethodSchema
from faultlens.core.engine.methods import registry
from faultlens.core.reports.views.report_files import report_file
from faultlens.core.runner.progress import Progress
from faultlens.core.service.running import run_study
from faultlens.core.store import files
from faultlens.core.store.run import Run
from faultlens.core.store.workspace import PathLike, Workspace, full_path

OnProgress = Callable[[float, str], None]  # the share done, and what is being done

ModelLike = nn.Module | Run | PathLike | None


@naming_refusals()
def study(
    name: str,
    model: ModelLike = None,
    data: Any = None,
    *,
    options: Mapping[str, Any] | None = None,
    workspace: PathLike | None = None,
    on_progress: OnProgress | None = None,
    trust_code: bool = False,
    ray: str | None = None,
    **flags: Any,
) -> Run:
    """Run the study `name` and return the finished run.

    `model` is what `--model` takes, a run that made a model, or any module, which is left untouched. `data` is what
    `--data` takes, (images, labels), images alone or a Dataset. `options` is `--set`. `on_progress` is called with
    the share done and the current stage, after any result so far. Input that you can fix raises UserError.
    """

    def tell(progress: Progress) -> None:
        if on_progress:
            on_progress(progress.done, f"{progress.headline} {progress.stage}".strip())

    given = {**flags, "model": model, "data": data}
    return run_study(
        name, given, options or {}, workspace=workspace, listener=tell, trust_code=bool(trust_code), ray=ray
    )


def check(model: ModelLike = None, data: Any = None, **flags: Any) -> Run:
    """Is this model wired to this data correctly? Arguments are as for `study`."""
    return study("check", model, data, **flags)


def audit(model: ModelLike = None, data: Any = None, **flags: Any) -> Run:
    """Make one scorecard of the model, with its weak slices and suspect labels. Arguments are as for `study`."""
    return study("audit", model, data, **flags)


def generate(model: ModelLike = None, data: Any = None, **flags: Any) -> Run:
    """Make test cases with the attack or fuzzer `method`. Arguments are as for `study`."""
    return study("generate", model, data, **flags)


def evaluate(model: ModelLike = None, data: Any = None, **flags: Any) -> Run:
    """Measure worst-case accuracy within the budget, or replay a `suite`. Arguments are as for `study`."""
    return study("evaluate", model, data, **flags)


def certify(model: ModelLike = None, data: Any = None, **flags: Any) -> Run:
    """Prove images robust within the budget, and attack the others. Arguments are as for `study`."""
    return study("certify", model, data, **flags)


def corrupt(model: ModelLike = None, data: Any = None, **flags: Any) -> Run:
    """Measure accuracy under everyday changes, such as noise, blur and dim light. Arguments are as for `study`."""
    return study("corrupt", model, data, **flags)


def coverage(model: ModelLike = None, data: Any = None, **flags: Any) -> Run:
    """Measure the coverage of the test images, plus any `cases`. Arguments are as for `study`."""
    return study("coverage", model, data, **flags)


def select(run: Run | str, **flags: Any) -> Run:
    """Pick `count` of a run's cases with the strategy `method`. Other arguments are as for `study`."""
    return study("select", cases=run, **flags)


def compare(first: Run | PathLike, second: Run | str, **flags: Any) -> Run:
    """Pair two runs image by image: what did the second's model fix, and what regressed?

    `first` may be a baseline file. Images that were a Python object are shown if they are given again, as `data`.
    """
    return study("compare", candidate=second, baseline=first, **flags)


def harden(model: ModelLike = None, data: Any = None, **flags: Any) -> Run:
    """Make a more robust copy of the model by `method`. Arguments are as for `study`."""
    return study("harden", model, data, **flags)


def train(model: str | None = None, data: Any = None, **flags: Any) -> Run:
    """Train the built-in architecture `model` from random weights. Arguments are as for `study`."""
    return study("train", model, data, **flags)


@naming_refusals()
def report(run: Run | str, to: PathLike, *, workspace: PathLike | None = None) -> Path:
    """Write a run's report as one file, and return its path.

    Its ending says which kind: .html, .md for a pull request, .xml for JUnit, or .json for a baseline.
    """
    path = full_path(to)
    content = report_file(run if isinstance(run, Run) else Workspace(workspace).find(run), path.name, methods())
    try:
        files.write_bytes(path, content)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from error
    return path


@naming_refusals()
def runs(workspace: PathLike | None = None) -> list[Run]:
    """Return the stored runs, newest first."""
    return Workspace(workspace).runs()


@naming_refusals()
def open_run(run_id: str, workspace: PathLike | None = None) -> Run:
    """Return the stored run with this id."""
    return Workspace(workspace).find(run_id)


def methods() -> list[MethodSchema]:
    """Describe every attack, selector, trainer and study, with its options."""
    return list(registry.schemas())
