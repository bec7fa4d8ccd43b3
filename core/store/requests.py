"""Builds the full request from what a user gave, the same way for every front end."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from faultlens.core.base import Request, UserError, unknown
from faultlens.core.base.method import GENERATOR_KINDS, STUDY_KIND
from faultlens.core.base.model_names import ModelSource, untrainable
from faultlens.core.base.named_sets import NAMED_SETS
from faultlens.core.base.norms import Norm
from faultlens.core.base.options import resolve
from faultlens.core.base.presets import preset_for
from faultlens.core.base.request import SETTINGS
from faultlens.core.base.schema import MethodSchema, find
from faultlens.core.base.study_commands import STUDY_COMMANDS
from faultlens.core.store.locating import check_subject, monitor_behind
from faultlens.core.store.workspace import Workspace

# The usual methods where `--cases` names new images. BE-ST would spend half of its picks on the surest of them.
_FOR_NEW_IMAGES = {"select": {"method": "deepgini"}, "harden": {"method": "adapt"}}


def build_request(
    workspace: Workspace,
    methods: Sequence[MethodSchema],
    study: str,
    settings: Mapping[str, Any],
    options: Mapping[str, Any],
) -> Request:
    """Check everything that can be checked without loading a model. A setting of None was not given."""
    traits = find(methods, [STUDY_KIND], study)["traits"]
    if settings.get("suite") is not None and not traits["takes_suite"]:
        takers = " or ".join(method["name"] for method in methods if method["traits"].get("takes_suite"))
        raise UserError(f"Only {takers} takes a suite. To use its images otherwise, give the folder as data.")
    for name in settings:
        if name not in SETTINGS:
            raise unknown("argument", name, SETTINGS)
    for name in ("baseline", "candidate"):
        own = [other for other, command in STUDY_COMMANDS.items() if name in (*command.flags, *command.runs)]
        if settings.get(name) is not None and study not in own:
            raise UserError(f"Only {' or '.join(own)} takes a {name}.")
    subject = check_subject(workspace, settings)
    usual = None
    if study in _FOR_NEW_IMAGES and monitor_behind(workspace, subject.get("cases")):
        usual = _FOR_NEW_IMAGES[study]
    request = Request(study=study, options=resolve(methods, study, options, usual), **subject).checked()
    if traits["trains_given_model"] and ModelSource.of(request.model).is_external:
        raise untrainable(Path(request.model).name)
    if request.suite_is_data and request.split != "test":
        raise UserError("A suite has no splits, and is replayed whole. Leave out --split.")
    if not takes_budget(request, methods) and (settings.get("norm"), settings.get("eps")) != (None, None):
        raise UserError(
            f"No norm measures the change that {request.options['method']} makes, so it takes neither --eps nor "
            "--norm. Its own options say how large the change may be: `faultlens methods` lists them."
        )
    if not has_paper_preset(request, methods):
        return request
    eps, defaults = preset_of(request, methods)
    if eps is not None and request.eps is None and request.norm != Norm.LINF:
        raise UserError(f"The {request.options['preset']} preset has L∞ budgets only. Give --eps too.")
    return replace(
        request, options=resolve(methods, study, options, defaults), eps=eps if request.eps is None else request.eps
    )


def takes_budget(request: Request, methods: Sequence[MethodSchema]) -> bool:
    """Say whether `--norm` and `--eps` mean anything to the request's attack, fuzzer or trainer, if it has one."""
    name = request.options.get("method")
    # A plug-in of another kind may have the same name, so only the kinds that this study takes count.
    studies = (method for method in methods if (method["kind"], method["name"]) == (STUDY_KIND, request.study))
    options = (option for study in studies for option in study["options"] if option["name"] == "method")
    kinds = {kind for option in options for kind in option["kinds"]}
    chosen = (method for method in methods if method["kind"] in kinds and method["name"] == name)
    return all(method["traits"].get("takes_budget", True) for method in chosen)


def has_paper_preset(request: Request, methods: Sequence[MethodSchema]) -> bool:
    traits = find(methods, [STUDY_KIND], request.study)["traits"]
    return traits["takes_paper_preset"] and bool(request.options.get("preset"))


def preset_of(request: Request, methods: Sequence[MethodSchema]) -> tuple[float | None, dict[str, Any]]:
    """Return the budget and the options that a request to generate takes from its paper."""
    named = NAMED_SETS.get(request.data) or NAMED_SETS.get(request.model.partition("@")[2])
    method = find(methods, GENERATOR_KINDS, request.options["method"])
    declared = method["traits"].get("presets", [])
    settings = preset_for(request.options["preset"], method["name"], declared, named.family if named else None)
    return settings["eps"], {f"method.{name}": value for name, value in settings["options"].items()}
