"""The gate of `--fail-under` and `--target`. It passes only on what was measured."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, TypeVar

from faultlens.core.base.caveats import texts
from faultlens.core.base.errors import UserError
from faultlens.core.base.method import Traits, option
from faultlens.core.base.rates import Rate, share
from faultlens.core.base.results import Gate
from faultlens.core.engine.data import Data
from faultlens.core.engine.losses import met_nan_gradients
from faultlens.core.engine.runtime.context import Context
from faultlens.core.runner.leakage import training_images_used
from faultlens.core.runner.study import Study
from faultlens.core.runner.subject import ModelSubject

ModelSubjectT = TypeVar("ModelSubjectT", bound=ModelSubject)

NO_GRADIENTS = "The model gives no usable gradients, so the figure may be too high."
WRONGLY_WIRED = "The model looks wrongly wired, so the figure is not that of the model as it is used."


@dataclass(frozen=True, kw_only=True)
class GatedStudy(Study[ModelSubjectT]):
    gate_option: ClassVar[str]  # the option that holds the target

    max_skipped: float = option(
        0.02,
        low=0,
        high=1,
        title="Unreadable share allowed",
        help="The share of the images that may be missing or unreadable before a gate fails.",
    )

    @classmethod
    def traits(cls) -> Traits:
        return super().traits() | Traits(gate_option=cls.gate_option)

    def gate(
        self, measure: str, target: float, reached: Rate, doubts: list[str], subject: ModelSubjectT, ctx: Context
    ) -> Gate:
        """Return the result's `gate`. Any doubt, the study's own or one that holds for all, fails it."""
        doubts = [*doubts, *self._common_doubts(reached, subject, ctx)]
        passed = (share(reached) or 0.0) >= target and not doubts
        return Gate(measure=measure, target=target, passed=passed, doubts=doubts)

    def _common_doubts(self, reached: Rate, subject: ModelSubjectT, ctx: Context) -> Iterator[str]:
        if reached["total"] == 0:
            yield "There was no image to measure it on."
        yield from self.doubts_about_data(subject)
        if met_nan_gradients(ctx):
            yield "The search met gradients that were NaN, so what it left unbroken is not shown to be robust."

    def doubts_about_data(self, subject: ModelSubjectT) -> Iterator[str]:
        lost, files = subject.data.lost_from("test" if self.makes_model else subject.request.split)
        if lost / files > self.max_skipped:
            yield (
                f"{lost:,} of the {files:,} images were skipped, and a gate allows {100 * self.max_skipped:g}%. Mend "
                "them, or allow more with --set max_skipped=SHARE."
            )
        if subject.data.only_training and subject.request.split == "test" and not self.makes_model:
            yield "The data has training images only. If those are meant, give --split train."
        if seen := training_images_used(subject):
            yield f"The model was trained on {seen:,} of these images."


def require_labels(data: Data, flag: str = "--fail-under") -> None:
    """Without labels a model is measured against its own answers, and one that never changes them is perfect."""
    if not data.labelled:
        hints = " ".join(texts(data.notes))
        raise UserError(
            f"{data.name} has no labels, so there is no accuracy for {flag} to test. Sort the images into "
            f"class folders, or add a labels.csv. {hints}".strip()
        )
