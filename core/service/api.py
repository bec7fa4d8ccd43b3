"""The library's calls that compute: one for each command, with its flags as keyword arguments.

Every signature is written out, so that an editor can complete it. A test holds each to its command's flags.
"""

from collections.abc import Sequence
from typing import Any

import torch

from faultlens.core.service.hosting.dashboard import Dashboard, start_dashboard
from faultlens.core.service.library.arguments import (
    Classes,
    DataLike,
    Interpolation,
    ModelArguments,
    ModelLike,
    NormName,
    OnProgress,
    Options,
    PerChannel,
    RunLike,
    Size,
    Split,
)
from faultlens.core.service.library.checking import explained_by, library_call
from faultlens.core.service.library.run import Run
from faultlens.core.service.progress_bars import library_bar
from faultlens.core.service.running import run_study
from faultlens.core.store.workspace import PathLike
from faultlens.core.studies.runner.progress import Progress


@library_call
def study(
    name: str,
    model: ModelLike = None,
    data: DataLike = None,
    *,
    preset: str | None = None,
    cases: RunLike | None = None,
    ray: str | None = None,
    limit: int | None = None,
    split: Split | None = None,
    eps: float | str | None = None,
    norm: NormName | None = None,
    seconds: float | None = None,
    options: Options | None = None,
    model_arg: ModelArguments | None = None,
    weights: PathLike | None = None,
    weights_key: str | None = None,
    trust_code: bool = False,
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    bgr: bool | None = None,
    resize: Size | None = None,
    crop: Size | None = None,
    interpolation: Interpolation | None = None,
    classes: Classes | None = None,
    reference: DataLike = None,
    pixel_max: float | None = None,
    seed: int | None = None,
    device: str | torch.device | None = None,
    batch_size: int | None = None,
    workspace: PathLike | None = None,
    progress: bool | None = None,
    on_progress: OnProgress | None = None,
) -> Run:
    """Run a study by its name, such as the tour or one of the papers' experiments.

    An argument that is None takes its default, or what `cases` or a run's model bring with them.

    Args:
        name: "tour", or another study of `methods()`.
        model: Any `nn.Module`, which is left untouched; a run that made a model; or what `--model` takes, such as
            "lenet5" (the default), "timm:resnet18" or the path of an ONNX file.
        data: `(images, labels)`, images alone, a `Dataset` or a `DataLoader`; the path of a folder, a zip, a label
            file, Parquet or an .npz; or a name, such as "fashion-mini" (the default).
        preset: "quick" (the default), or "full" for the paper's protocol.
        cases: A run whose cases to train on. They bring their model, data and budget.
        ray: Run the parts as Ray tasks: "local", or a cluster's address.
        limit: Take a seeded sample of this many images of the split, spread over the classes.
        split: "test" (the default) or "train".
        eps: The budget, for pixels from 0 to 1, such as 8 / 255. By default it follows from the data.
        norm: What the budget is measured in: "linf" (the default) or "l2".
        seconds: A time budget for the search or the training.
        options: The options of the study and its methods, as `--set` takes them: {"steps": 40}. `methods()` lists them.
        model_arg: Literals for the constructor of "FILE.py:NAME" or of a hub model: {"num_classes": 10}.
        weights: A checkpoint to load into the model.
        weights_key: The entry of that checkpoint to load, such as "model_ema".
        trust_code: Let the files of the model and its weights run code.
        mean: What is subtracted from pixels in [0, 1] before the model sees them: one number, or one for each channel.
        std: What they are then divided by; 1 / 255 for a model that takes 0 to 255.
        bgr: Whether the model takes blue first.
        resize: 256 for the shorter side, or (256, 256).
        crop: The centre to keep after resizing, such as 224.
        interpolation: How to resize. By default a hub model's own way, or else "bilinear".
        classes: The class names in the model's order, or a file of them.
        reference: Training images for coverage and surprise, given as `data` is. By default the data's own.
        pixel_max: The value that is white, such as 4095 for 12 bits or 15 for 4.
        seed: For everything random; 0 by default.
        device: "auto" (the default), "cpu", "cuda", "cuda:1" or "mps".
        batch_size: How many images are evaluated at once.
        workspace: Where runs are kept. By default that of a run that is given, FAULTLENS_HOME, or your data folder.
        progress: Whether to show a progress bar. By default one shows in a notebook, unless `on_progress` is given.
        on_progress: Is called with the share done, and with what is being done after any result so far.

    Returns:
        The finished run. Its `summary` is the result, and in a notebook it draws itself.

    Raises:
        UserError: The input is at fault. The message says how to fix it.
    """
    given = dict(locals())
    return _run(given.pop("name"), **given)


@library_call
@explained_by(study)
def check(
    model: ModelLike = None,
    data: DataLike = None,
    *,
    limit: int | None = None,
    split: Split | None = None,
    eps: float | str | None = None,
    norm: NormName | None = None,
    seconds: float | None = None,
    options: Options | None = None,
    model_arg: ModelArguments | None = None,
    weights: PathLike | None = None,
    weights_key: str | None = None,
    trust_code: bool = False,
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    bgr: bool | None = None,
    resize: Size | None = None,
    crop: Size | None = None,
    interpolation: Interpolation | None = None,
    classes: Classes | None = None,
    reference: DataLike = None,
    pixel_max: float | None = None,
    seed: int | None = None,
    device: str | torch.device | None = None,
    batch_size: int | None = None,
    workspace: PathLike | None = None,
    progress: bool | None = None,
    on_progress: OnProgress | None = None,
) -> Run:
    """Check that the model is wired to the data correctly: preprocessing, labels, outputs and gradients.

    The other arguments are as for `study`.
    """
    return _run("check", **locals())


@library_call
@explained_by(study)
def audit(
    model: ModelLike = None,
    data: DataLike = None,
    *,
    slice_by: str | Sequence[str] | None = None,
    require: str | Sequence[str] | None = None,
    accept: str | Sequence[str] | None = None,
    baseline: RunLike | PathLike | None = None,
    suite: PathLike | None = None,
    limit: int | None = None,
    split: Split | None = None,
    eps: float | str | None = None,
    norm: NormName | None = None,
    seconds: float | None = None,
    options: Options | None = None,
    model_arg: ModelArguments | None = None,
    weights: PathLike | None = None,
    weights_key: str | None = None,
    trust_code: bool = False,
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    bgr: bool | None = None,
    resize: Size | None = None,
    crop: Size | None = None,
    interpolation: Interpolation | None = None,
    classes: Classes | None = None,
    reference: DataLike = None,
    pixel_max: float | None = None,
    seed: int | None = None,
    device: str | torch.device | None = None,
    batch_size: int | None = None,
    workspace: PathLike | None = None,
    progress: bool | None = None,
    on_progress: OnProgress | None = None,
) -> Run:
    """Make one scorecard of the model, with its weak slices, suspect labels, everyday changes and attacks.

    The other arguments are as for `study`.

    Args:
        slice_by: The columns of the label file to slice by. By default all.
        require: Rules that give the result a `gate`, such as ["clean>=0.9", "regressed<=5"].
        accept: The codes of the caveats in spite of which the gate may pass, such as "wiring".
        baseline: The last accepted run, or the .json file that `report` made of it.
        suite: An export to replay as well.
    """
    return _run("audit", **locals())


@library_call
@explained_by(study)
def generate(
    model: ModelLike = None,
    data: DataLike = None,
    *,
    method: str | None = None,
    preset: str | None = None,
    limit: int | None = None,
    split: Split | None = None,
    eps: float | str | None = None,
    norm: NormName | None = None,
    seconds: float | None = None,
    options: Options | None = None,
    model_arg: ModelArguments | None = None,
    weights: PathLike | None = None,
    weights_key: str | None = None,
    trust_code: bool = False,
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    bgr: bool | None = None,
    resize: Size | None = None,
    crop: Size | None = None,
    interpolation: Interpolation | None = None,
    classes: Classes | None = None,
    reference: DataLike = None,
    pixel_max: float | None = None,
    seed: int | None = None,
    device: str | torch.device | None = None,
    batch_size: int | None = None,
    workspace: PathLike | None = None,
    progress: bool | None = None,
    on_progress: OnProgress | None = None,
) -> Run:
    """Make test cases: changed images that the model gets wrong. `cases()` of the run has them.

    The other arguments are as for `study`.

    Args:
        method: "pgd" (the default), or another attack or fuzzer of `methods()`.
        preset: A paper's settings, such as "robot", "covtesting" or "drtest".
    """
    return _run("generate", **locals())


@library_call
@explained_by(study)
def evaluate(
    model: ModelLike = None,
    data: DataLike = None,
    *,
    preset: str | None = None,
    suite: PathLike | None = None,
    fail_under: float | None = None,
    accept: str | Sequence[str] | None = None,
    limit: int | None = None,
    split: Split | None = None,
    eps: float | str | None = None,
    norm: NormName | None = None,
    seconds: float | None = None,
    options: Options | None = None,
    model_arg: ModelArguments | None = None,
    weights: PathLike | None = None,
    weights_key: str | None = None,
    trust_code: bool = False,
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    bgr: bool | None = None,
    resize: Size | None = None,
    crop: Size | None = None,
    interpolation: Interpolation | None = None,
    classes: Classes | None = None,
    reference: DataLike = None,
    pixel_max: float | None = None,
    seed: int | None = None,
    device: str | torch.device | None = None,
    batch_size: int | None = None,
    workspace: PathLike | None = None,
    progress: bool | None = None,
    on_progress: OnProgress | None = None,
) -> Run:
    """Measure how many images stay right under the worst change that is found within the budget.

    The other arguments are as for `study`.

    Args:
        preset: "adaptive" (the default); "exhaustive", a fixed ensemble; or "quick", for exploring.
        suite: An export to replay instead of attacking.
        fail_under: Give the result a `gate`, which passes if the accuracy reaches this share.
        accept: The codes of the caveats in spite of which the gate may pass, such as "wiring".
    """
    return _run("evaluate", **locals())


@library_call
@explained_by(study)
def certify(
    model: ModelLike = None,
    data: DataLike = None,
    *,
    fail_under: float | None = None,
    accept: str | Sequence[str] | None = None,
    limit: int | None = None,
    split: Split | None = None,
    eps: float | str | None = None,
    norm: NormName | None = None,
    seconds: float | None = None,
    options: Options | None = None,
    model_arg: ModelArguments | None = None,
    weights: PathLike | None = None,
    weights_key: str | None = None,
    trust_code: bool = False,
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    bgr: bool | None = None,
    resize: Size | None = None,
    crop: Size | None = None,
    interpolation: Interpolation | None = None,
    classes: Classes | None = None,
    reference: DataLike = None,
    pixel_max: float | None = None,
    seed: int | None = None,
    device: str | torch.device | None = None,
    batch_size: int | None = None,
    workspace: PathLike | None = None,
    progress: bool | None = None,
    on_progress: OnProgress | None = None,
) -> Run:
    """Prove images robust within the budget, and attack the others.

    The other arguments are as for `study`.

    Args:
        fail_under: Give the result a `gate`, which passes if this share of the images is proved.
        accept: The codes of the caveats in spite of which the gate may pass, such as "wiring".
    """
    return _run("certify", **locals())


@library_call
@explained_by(study)
def corrupt(
    model: ModelLike = None,
    data: DataLike = None,
    *,
    fail_under: float | None = None,
    accept: str | Sequence[str] | None = None,
    limit: int | None = None,
    split: Split | None = None,
    eps: float | str | None = None,
    norm: NormName | None = None,
    seconds: float | None = None,
    options: Options | None = None,
    model_arg: ModelArguments | None = None,
    weights: PathLike | None = None,
    weights_key: str | None = None,
    trust_code: bool = False,
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    bgr: bool | None = None,
    resize: Size | None = None,
    crop: Size | None = None,
    interpolation: Interpolation | None = None,
    classes: Classes | None = None,
    reference: DataLike = None,
    pixel_max: float | None = None,
    seed: int | None = None,
    device: str | torch.device | None = None,
    batch_size: int | None = None,
    workspace: PathLike | None = None,
    progress: bool | None = None,
    on_progress: OnProgress | None = None,
) -> Run:
    """Measure accuracy under everyday changes, such as noise, blur and dim light.

    Choose among them with options={"corruptions": ["fog", "jpeg"], "severities": [1, 3]}.

    The other arguments are as for `study`.

    Args:
        fail_under: Give the result a `gate`, which passes if the accuracy under them reaches this share.
        accept: The codes of the caveats in spite of which the gate may pass, such as "wiring".
    """
    return _run("corrupt", **locals())


@library_call
@explained_by(study)
def coverage(
    model: ModelLike = None,
    data: DataLike = None,
    *,
    cases: RunLike | None = None,
    limit: int | None = None,
    split: Split | None = None,
    eps: float | str | None = None,
    norm: NormName | None = None,
    seconds: float | None = None,
    options: Options | None = None,
    model_arg: ModelArguments | None = None,
    weights: PathLike | None = None,
    weights_key: str | None = None,
    trust_code: bool = False,
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    bgr: bool | None = None,
    resize: Size | None = None,
    crop: Size | None = None,
    interpolation: Interpolation | None = None,
    classes: Classes | None = None,
    reference: DataLike = None,
    pixel_max: float | None = None,
    seed: int | None = None,
    device: str | torch.device | None = None,
    batch_size: int | None = None,
    workspace: PathLike | None = None,
    progress: bool | None = None,
    on_progress: OnProgress | None = None,
) -> Run:
    """Measure how much of the model's neurons the test images cover.

    Choose the criteria with options={"criteria": ["nc", "kmnc"]}.

    The other arguments are as for `study`.

    Args:
        cases: A run whose cases to add to the test images. They bring their model and data.
    """
    return _run("coverage", **locals())


@library_call
@explained_by(study)
def select(
    run: RunLike,
    *,
    method: str | None = None,
    count: int | None = None,
    model: ModelLike = None,
    data: DataLike = None,
    limit: int | None = None,
    split: Split | None = None,
    eps: float | str | None = None,
    norm: NormName | None = None,
    seconds: float | None = None,
    options: Options | None = None,
    model_arg: ModelArguments | None = None,
    weights: PathLike | None = None,
    weights_key: str | None = None,
    trust_code: bool = False,
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    bgr: bool | None = None,
    resize: Size | None = None,
    crop: Size | None = None,
    interpolation: Interpolation | None = None,
    classes: Classes | None = None,
    reference: DataLike = None,
    pixel_max: float | None = None,
    seed: int | None = None,
    device: str | torch.device | None = None,
    batch_size: int | None = None,
    workspace: PathLike | None = None,
    progress: bool | None = None,
    on_progress: OnProgress | None = None,
) -> Run:
    """Pick some of a run's cases, as a new run.

    The other arguments are as for `study`.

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
@explained_by(study)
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

    The other arguments are as for `study`.

    Args:
        first: The earlier model's run of `audit`, `check`, `corrupt` or `evaluate`, or a baseline file.
        second: The new model's run.
        data: The images again, if they were a Python object, so that those that regressed can be shown.
    """
    given = dict(locals())
    return _run("compare", baseline=given.pop("first"), candidate=given.pop("second"), **given)


@library_call
@explained_by(study)
def harden(
    model: ModelLike = None,
    data: DataLike = None,
    *,
    method: str | None = None,
    cases: RunLike | None = None,
    target: float | None = None,
    accept: str | Sequence[str] | None = None,
    limit: int | None = None,
    split: Split | None = None,
    eps: float | str | None = None,
    norm: NormName | None = None,
    seconds: float | None = None,
    options: Options | None = None,
    model_arg: ModelArguments | None = None,
    weights: PathLike | None = None,
    weights_key: str | None = None,
    trust_code: bool = False,
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    bgr: bool | None = None,
    resize: Size | None = None,
    crop: Size | None = None,
    interpolation: Interpolation | None = None,
    classes: Classes | None = None,
    reference: DataLike = None,
    pixel_max: float | None = None,
    seed: int | None = None,
    device: str | torch.device | None = None,
    batch_size: int | None = None,
    workspace: PathLike | None = None,
    progress: bool | None = None,
    on_progress: OnProgress | None = None,
) -> Run:
    """Make a more robust copy of the model. The run's `summary["weights"]` is the path of its weights.

    The other arguments are as for `study`.

    Args:
        method: "adversarial" (the default), "augment" against everyday changes, "certified" for proofs, or another
            trainer of `methods()`.
        target: Give the result a `gate`, which passes if accuracy under a fresh attack reaches this share. For
            "augment" it is that under unseen corruptions, and for "certified" the share that is proved.
        accept: The codes of the caveats in spite of which the gate may pass, such as "wiring".
    """
    return _run("harden", **locals())


@library_call
@explained_by(study)
def train(
    model: str | None = None,
    data: DataLike = None,
    *,
    method: str | None = None,
    limit: int | None = None,
    split: Split | None = None,
    eps: float | str | None = None,
    norm: NormName | None = None,
    seconds: float | None = None,
    options: Options | None = None,
    model_arg: ModelArguments | None = None,
    weights: PathLike | None = None,
    weights_key: str | None = None,
    trust_code: bool = False,
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    bgr: bool | None = None,
    resize: Size | None = None,
    crop: Size | None = None,
    interpolation: Interpolation | None = None,
    classes: Classes | None = None,
    reference: DataLike = None,
    pixel_max: float | None = None,
    seed: int | None = None,
    device: str | torch.device | None = None,
    batch_size: int | None = None,
    workspace: PathLike | None = None,
    progress: bool | None = None,
    on_progress: OnProgress | None = None,
) -> Run:
    """Train a built-in architecture from random weights. The run's `summary["weights"]` is the path of the new ones.

    The other arguments are as for `study`.

    Args:
        model: The architecture, such as "lenet5" (the default) or "resnet20".
        method: "standard" (the default) or "adversarial".
    """
    return _run("train", **locals())


@library_call
@explained_by(study)
def open_dashboard(
    model: ModelLike = None,
    data: DataLike = None,
    *,
    port: int | None = None,
    browser: bool = True,
    proxy: str | None = None,
    model_arg: ModelArguments | None = None,
    weights: PathLike | None = None,
    weights_key: str | None = None,
    trust_code: bool = False,
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    bgr: bool | None = None,
    resize: Size | None = None,
    crop: Size | None = None,
    interpolation: Interpolation | None = None,
    classes: Classes | None = None,
    reference: DataLike = None,
    pixel_max: float | None = None,
    device: str | torch.device | None = None,
    workspace: PathLike | None = None,
) -> Dashboard:
    """Open the dashboard on this model and data, in the background, for this computer only.

    Python objects are saved in the workspace as they are now, so call it again after a change. That stops the earlier
    dashboard, as the end of this program does.

    The other arguments are as for `study`.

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
    return start_dashboard(**locals())


def _run(study_name: str, /, **given: Any) -> Run:
    options = given.pop("options", None) or {}
    on_progress = given.pop("on_progress")
    wants_bar = given.pop("progress")
    workspace = given.pop("workspace")
    trust_code = bool(given.pop("trust_code", False))
    ray = given.pop("ray", None)
    with library_bar(False if wants_bar is None and on_progress else wants_bar) as show:

        def tell(progress: Progress) -> None:
            show(progress)
            if on_progress:
                on_progress(progress.done, f"{progress.headline} {progress.stage}".strip())

        run = run_study(study_name, given, options, workspace=workspace, listener=tell, trust_code=trust_code, ray=ray)
    return Run(run.folder)
