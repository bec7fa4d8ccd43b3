"""Loads the model, images and cases that a request names. It keeps nothing: what a study loads is its `Subject`."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self, cast

import torch

from faultlens.core.base import Request, UserError
from faultlens.core.base.launch_variables import TRUSTED_VARIABLE
from faultlens.core.base.request import PREPROCESSING_SETTINGS
from faultlens.core.engine import Data
from faultlens.core.engine.data import DataRequirements
from faultlens.core.engine.runtime.devices import pick_device
from faultlens.core.inputs.data.channels import with_channels
from faultlens.core.inputs.data.class_lists import read_class_list
from faultlens.core.inputs.data.groups import with_groups
from faultlens.core.inputs.data.load import load_data
from faultlens.core.inputs.data.suite import read_suite
from faultlens.core.inputs.models.assembly import channels_taken, count_outputs
from faultlens.core.inputs.models.function import FunctionModel
from faultlens.core.inputs.models.load import plan_model
from faultlens.core.inputs.models.spec import ModelSpec, OperatingPoint
from faultlens.core.store import references
from faultlens.core.store.archives import suite_folder
from faultlens.core.store.cases import CaseSet
from faultlens.core.store.locating import monitor_behind, reads_new_images
from faultlens.core.store.references import AboutReference
from faultlens.core.store.reviews import Reviews
from faultlens.core.store.workspace import Workspace


@dataclass(frozen=True)
class CallerInputs:
    """What the caller hands over beside the request, and no stored request can bring back."""

    model: Callable[..., Any] | None = None  # a module, or a plain function
    data: Any = None
    reference: Any = None
    ray: str | None = None  # local, or a cluster's address
    trusted: bool | tuple[str, ...] = False  # whether all files may run code, or those that may

    @classmethod
    def from_launcher(cls) -> Self:
        return cls(trusted=tuple(json.loads(os.environ.get(TRUSTED_VARIABLE, "[]"))))

    def trusts(self, name: str) -> bool:
        return self.trusted if isinstance(self.trusted, bool) else name in self.trusted


@dataclass(frozen=True)
class Loader:
    request: Request
    workspace: Workspace
    caller: CallerInputs
    device: torch.device

    @classmethod
    def of(cls, request: Request, workspace: Workspace, caller: CallerInputs) -> Self:
        # A cluster's head often has no GPU, and `cuda` then asks for those of its workers.
        is_for_cluster = request.device == "cuda" and caller.ray not in (None, "", "local")
        return cls(request, workspace, caller, pick_device("auto" if is_for_cluster else request.device))

    @cached_property
    def reads_new_images(self) -> bool:
        return reads_new_images(self.workspace, self.request)

    @cached_property
    def stored_reference(self) -> AboutReference | None:
        """Describes the reference of new images, where that takes no look at its images."""
        if monitor := monitor_behind(self.workspace, self.request.cases):
            if not monitor.is_done:
                raise UserError(f"Run {monitor.id} has not finished. Wait for it, or resume it.")
            if monitor.request.reference == self.request.reference:
                return references.read(monitor.folder / references.REFERENCE_FILE)[0]
        if references.is_stored(self.request.reference):
            return references.read(Path(str(self.request.reference)))[0]
        return None

    def spec(self) -> ModelSpec:
        request = self.request
        if self.reads_new_images:  # a built-in model has the weights for the reference
            if request.reference is None:
                raise UserError("New images are compared with labelled ones. Give those as --reference.")
            request = replace(
                request, data=self.stored_reference["data"] if self.stored_reference else request.reference
            )
        spec = plan_model(request, self.workspace, self.caller.trusts, self.caller.model)
        if (most := self.request.options.get("max_queries")) is not None:
            if not spec.is_function:
                raise UserError(f"max_queries is for a model that is a function, and {spec.name} is not one.")
            cast(FunctionModel, spec.build((), 0)).queries_left = most
        return self.with_flags(spec)

    def with_flags(self, spec: ModelSpec) -> ModelSpec:
        """Return `spec` with the request's preprocessing, class names and decision rule in place of its own."""
        given: dict[str, Any] = {}
        for name in PREPROCESSING_SETTINGS:
            if value := getattr(self.request, name):
                given[name] = tuple(value) if isinstance(value, list) else value
        if "resize" in given or "crop" in given:
            given = {"resize": None, "crop": None, "pad": False, **given}
        if "mean" in given or "std" in given:
            spec = replace(spec, preprocessing_notes=())
        if self.request.classes:
            classes, notes = read_class_list(Path(self.request.classes))
            spec = replace(spec, classes=classes, class_notes=tuple(notes))
        point = spec.operating_point
        if self.request.positive and self.request.positive.casefold() != (point.positive or "").casefold():
            point = OperatingPoint(positive=self.request.positive)  # the model's own threshold was another class's
        point = replace(point, threshold=self.request.threshold or point.threshold)
        point = replace(point, unsure=self.request.unsure or point.unsure)
        return replace(spec, preprocessing=replace(spec.preprocessing, **given), operating_point=point)

    def requirements_of(self, spec: ModelSpec) -> DataRequirements:
        return DataRequirements(
            preprocessing=spec.preprocessing,
            channels=spec.channels,
            classes=spec.classes,
            pixel_max=self.request.pixel_max,
            positive=spec.operating_point.positive,
            count_outputs=partial(count_outputs, spec),
        )

    def data_for(self, spec: ModelSpec) -> Data:
        """Return the images of `--data` or `--suite`, as that model takes them."""
        wanted = self.requirements_of(spec)
        if self.request.suite_is_data:
            data = read_suite(self.suite_folder(), wanted)
        else:
            data = load_data(self.request.data, self.workspace, wanted, self.caller.data)
            data = with_groups(data, self.request.group) if self.request.group else data
        return with_channels(data, channels_taken(spec, data.shape))

    def new_images_for(self, spec: ModelSpec) -> tuple[Data, Data | None]:
        """Return `--data` at the reference's size and with its classes, and the reference if it had to be read."""
        wanted = self.requirements_of(spec)
        about = self.stored_reference
        reference = None
        if about is None:
            reference = load_data(str(self.request.reference), self.workspace, wanted, self.caller.reference)
            reference = with_channels(reference, channels_taken(spec, reference.shape))
            about = describe_reference(reference, self.request)
        channels, height, width = about["shape"]
        fitting = replace(wanted.preprocessing, pad=True)
        if not fitting.crop:
            fitting = replace(fitting, resize=f"{height}x{width}")
        classes = spec.classes or tuple(about["tags"] or about["classes"])
        wanted = replace(wanted, preprocessing=fitting, channels=channels, classes=classes, are_new=True)
        data = with_channels(load_data(self.request.data, self.workspace, wanted, self.caller.data), channels)
        data = with_groups(data, self.request.group) if self.request.group else data
        return replace(data, classes=tuple(about["classes"]), tags=tuple(about["tags"])), reference

    def suite_folder(self) -> Path:
        return suite_folder(Path(str(self.request.suite)), self.workspace)

    def cases_of(self, run_id: str) -> CaseSet:
        """Return a run's cases as its reviewers left them."""
        run = self.workspace.find(run_id)
        cases = Reviews(run).failures()
        if len(cases):
            return cases
        if run.has_cases:
            raise UserError(
                f"Every case of run {run.id} was judged not valid or relabelled as predicted, so none is left."
            )
        raise UserError(f"Run {run.id} stored no failures. Generate some with a larger budget or more images.")


def describe_reference(reference: Data, request: Request) -> AboutReference:
    if not reference.labelled:
        raise UserError(
            f"The reference {reference.name} has no labels, so nothing says how well the model did on it. Give your "
            "labelled test images as --reference, and the new ones as --data."
        )
    return AboutReference(
        name=reference.name,
        data=Path(str(request.reference)).name,
        shape=list(reference.shape),
        classes=list(reference.classes),
        tags=list(reference.tags),
    )
