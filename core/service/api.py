"""The library's calls that compute: one for each command, with its flags as keyword arguments."""

from collections.abc import Sequence
from typing import Any, Unpack

from faultlens.core.service.hosting.dashboard import Dashboard, start_dashboard
from faultlens.core.service.library.arguments import (
    DashboardKeywords,
    DataLike,
    ModelLike,
    OnProgress,
    RunKeywords,
    RunLike,
    explained,
)
from faultlens.core.service.library.checking import library_call
from faultlens.core.service.library.run import Run
from faultlens.core.service.progress_bars import library_bar
from faultlens.core.service.running import run_study
from faultlens.core.store.workspace import PathLike
from faultlens.core.studies.runner.progress import Progress


@library_call
@explained
def study(
    name: str,
    model: ModelLike = None,
    data: DataLike = None,
    *,
    preset: str | None = None,
    cases: RunLike | None = None,
    ray: str | None = None,
    **keywords: Unpack[RunKeywords],
) -> Run:
    """Run a study by its name, such as the tour or one of the papers' experiments.

    Args:
        name: "tour", or another study of `methods()`.
        preset: "quick" (the default), or "full" for the paper's protocol.
        ray: Run the parts as Ray tasks: "local", or a cluster's address.
    """
    given = dict(locals())
    return _run(given.pop("name"), **given)


@library_call
@explained
def check(model: ModelLike = None, data: DataLike = None, **keywords: Unpack[RunKeywords]) -> Run:
    """Check that the model and the data fit together: preprocessing, labels, outputs and gradients."""
    return _run("check", **locals())


@library_call
@explained
def audit(
    model: ModelLike = None,
    data: DataLike = None,
    *,
    slice_by: str | Sequence[str] | None = None,
    require: str | Sequence[str] | None = None,
    accept: str | Sequence[str] | None = None,
    baseline: RunLike | PathLike | None = None,
    suite: PathLike | None = None,
    ray: str | None = None,
    **keywords: Unpack[RunKeywords],
) -> Run:
    """Make one scorecard of the model, with its weak slices, suspect labels, corruptions and attacks.

    Args:
        slice_by: The columns of the label file to slice by. By default all.
        require: Rules that give the result a `gate`, such as ["clean>=0.9", "regressed<=5"].
        baseline: The last accepted run, or the .json file that `report` made of it.
        suite: An export to replay as well.
        ray: Shard the images over Ray: "local", or a cluster's address.
    """
    return _run("audit", **locals())


@library_call
@explained
def monitor(
    model: ModelLike = None,
    data: DataLike = None,
    *,
    slice_by: str | Sequence[str] | None = None,
    require: str | Sequence[str] | None = None,
    accept: str | Sequence[str] | None = None,
    cases: RunLike | None = None,
    ray: str | None = None,
    **keywords: Unpack[RunKeywords],
) -> Run:
    """Compare new images, which need no labels, with a labelled `reference`: drift, outliers and a guessed accuracy.

    Args:
        reference: The labelled images, in any form that `data` takes; or a file that `report` stored of them.
        slice_by: The columns to follow, such as a date or a camera. By default all.
        require: Rules that give the result a `gate`, such as ["drift<=0", "outliers<=0.05"].
        cases: An earlier run of `monitor`, whose images were labelled at the review desk.
        ray: Shard the images over Ray: "local", or a cluster's address.
    """
    return _run("monitor", **locals())


@library_call
@explained
def generate(
    model: ModelLike = None,
    data: DataLike = None,
    *,
    method: str | None = None,
    preset: str | None = None,
    **keywords: Unpack[RunKeywords],
) -> Run:
    """Make test cases: changed images that the model gets wrong. `cases()` of the run has them.

    Args:
        method: "pgd" (the default), or another attack or fuzzer of `methods()`.
        preset: A paper's settings, such as "robot", "covtesting" or "drtest".
    """
    return _run("generate", **locals())


@library_call
@explained
def evaluate(
    model: ModelLike = None,
    data: DataLike = None,
    *,
    preset: str | None = None,
    suite: PathLike | None = None,
    fail_under: float | None = None,
    accept: str | Sequence[str] | None = None,
    ray: str | None = None,
    **keywords: Unpack[RunKeywords],
) -> Run:
    """Measure how many images stay correct under the worst change that is found within the budget.

    Args:
        preset: "adaptive" (the default); "exhaustive", a fixed ensemble; or "quick", for exploring.
        suite: An export to replay instead of attacking.
        fail_under: Give the result a `gate`, which passes if the accuracy reaches this share.
        ray: Shard the images over Ray: "local", or a cluster's address.
    """
    return _run("evaluate", **locals())


@library_call
@explained
def certify(
    model: ModelLike = None,
    data: DataLike = None,
    *,
    fail_under: float | None = None,
    accept: str | Sequence[str] | None = None,
    **keywords: Unpack[RunKeywords],
) -> Run:
    """Prove images robust within the budget, and attack the others.

    Args:
        fail_under: Give the result a `gate`, which passes if this share of the images is proved.
    """
    return _run("certify", **locals())


@library_call
@explained
def corrupt(
    model: ModelLike = None,
    data: DataLike = None,
    *,
    fail_under: float | None = None,
    accept: str | Sequence[str] | None = None,
    ray: str | None = None,
    **keywords: Unpack[RunKeywords],
) -> Run:
    """Measure accuracy under corruptions, such as noise, blur and dim light.

    Choose among them with options={"corruptions": ["fog", "jpeg"], "severities": [1, 3]}.

    Args:
        fail_under: Give the result a `gate`, which passes if the accuracy under them reaches this share.
        ray: Shard the images over Ray: "local", or a cluster's address.
    """
    return _run("corrupt", **locals())


@library_call
@explained
def coverage(
    model: ModelLike = None, data: DataLike = None, *, cases: RunLike | None = None, **keywords: Unpack[RunKeywords]
) -> Run:
    """Measure how much of the model's neurons the test images cover.

    Choose the criteria with options={"criteria": ["nc", "kmnc"]}.

    Args:
        cases: A run whose cases to add to the test images. They bring their model and data.
    """
    return _run("coverage", **locals())


@library_call
@explained
def select(
    run: RunLike,
    *,
    method: str | None = None,
    count: int | None = None,
    model: ModelLike = None,
    data: DataLike = None,
    **keywords: Unpack[RunKeywords],
) -> Run:
    """Pick some of a run's cases, as a new run. Of a run of `monitor`, pick the new images to label.

    Args:
        run: The run to pick from, or its id.
        method: "be-st" (the default), or another selection strategy of `methods()`.
        count: How many to pick. By default a tenth.
        model: The run's model again, if it was a Python object and the strategy needs it.
        data: Likewise, its data.
    """
    given = dict(locals())
    return _run("select", cases=given.pop("run"), **given)


@library_call
@explained
def compare(
    first: RunLike | PathLike,
    second: RunLike,
    *,
    data: DataLike = None,
    workspace: PathLike | None = None,
    progress: bool | None = None,
    on_progress: OnProgress | None = None,
) -> Run:
    """Pair two runs image by image: what did the second's model fix, and what regressed?

    Args:
        first: The earlier model's run of `audit`, `check`, `corrupt` or `evaluate`, or a baseline file.
        second: The new model's run.
        data: The images again, if they were a Python object, so that those that regressed can be shown.
    """
    given = dict(locals())
    return _run("compare", baseline=given.pop("first"), candidate=given.pop("second"), **given)


@library_call
@explained
def harden(
    model: ModelLike = None,
    data: DataLike = None,
    *,
    method: str | None = None,
    cases: RunLike | None = None,
    target: float | None = None,
    accept: str | Sequence[str] | None = None,
    **keywords: Unpack[RunKeywords],
) -> Run:
    """Make a more robust copy of the model. The run's `summary["weights"]` is the path of its weights.

    Args:
        method: "adversarial" (the default), "augment" against corruptions, "certified" for proofs, "adapt" to
            the new images of a run of `monitor`, or another trainer of `methods()`.
        target: Give the result a `gate`, which passes if accuracy under a fresh attack reaches this share. For
            "augment" it is that under unseen corruptions, and for "certified" the share that is proved.
    """
    return _run("harden", **locals())


@library_call
@explained
def train(
    model: str | None = None, data: DataLike = None, *, method: str | None = None, **keywords: Unpack[RunKeywords]
) -> Run:
    """Train a built-in architecture from random weights. The run's `summary["weights"]` is the path of the new ones.

    Args:
        model: The architecture, such as "lenet5" (the default) or "resnet20".
        method: "standard" (the default) or "adversarial".
    """
    return _run("train", **locals())


@library_call
@explained
def open_dashboard(
    model: ModelLike = None,
    data: DataLike = None,
    *,
    port: int | None = None,
    browser: bool = True,
    proxy: str | None = None,
    **keywords: Unpack[DashboardKeywords],
) -> Dashboard:
    """Open the dashboard on this model and data, in the background, for this computer only.

    Python objects are saved in the workspace as they are now, so call it again after a change. That stops the earlier
    dashboard, as the end of this program does.

    Args:
        port: By default the first free one from 8501.
        browser: Whether to open it in a browser, where there is a screen.
        proxy: Its address behind a proxy, as the browser shows it. On JupyterHub that is
            "https://HUB/user/YOU/proxy/{port}/". Its `url` then holds an access token.

    Returns:
        The running dashboard, with its `url`, `stop()` and `wait()`. In a notebook it shows as a link.

    Raises:
        UserError: The input is at fault, or the model does not survive the move to another process.
    """
    return start_dashboard(model=model, data=data, port=port, browser=browser, proxy=proxy, **keywords)


def _run(study_name: str, /, **given: Any) -> Run:
    given |= given.pop("keywords", {})
    options = given.pop("options", None) or {}
    on_progress = given.pop("on_progress", None)
    wants_bar = given.pop("progress", None)
    workspace = given.pop("workspace", None)
    trust_code = bool(given.pop("trust_code", False))
    ray = given.pop("ray", None)
    with library_bar(False if wants_bar is None and on_progress else wants_bar) as show:

        def tell(progress: Progress) -> None:
            show(progress)
            if on_progress:
                on_progress(progress.done, f"{progress.headline} {progress.stage}".strip())

        run = run_study(study_name, given, options, workspace=workspace, listener=tell, trust_code=trust_code, ray=ray)
    return Run(run.folder)
