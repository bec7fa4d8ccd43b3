"""The one gate. `--require` gives it rules, and `--fail-under X` and `--target X` are each a rule too."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from faultlens.core.base import Caveat, UserError, option
from faultlens.core.base.caveats import CODES, texts
from faultlens.core.base.method import Traits
from faultlens.core.engine import Data
from faultlens.core.results.requirements import Figure, evaluate_gate, figures_of
from faultlens.core.results.rules import Rule
from faultlens.core.studies.runner.notes import SKIPPED_SHARE_ALLOWED
from faultlens.core.studies.runner.study import QueryingStudy
from faultlens.core.studies.runner.subject import ModelSubject

ModelSubjectT = TypeVar("ModelSubjectT", bound=ModelSubject)


@dataclass(frozen=True, kw_only=True)
class GatedStudy(QueryingStudy[ModelSubjectT]):
    """It says which rules hold, and where its result has their figures. The runner judges them once all is known."""

    gate_option: ClassVar[str] = ""  # the option that holds its one target, if it has such an option

    max_skipped: float = option(
        SKIPPED_SHARE_ALLOWED,
        low=0,
        high=1,
        title="Unreadable share allowed",
        help="The share of the images that may be missing or unreadable before a gate fails.",
    )
    accept: tuple[str, ...] = option(
        (),
        choices=sorted(CODES),
        title="Caveats to accept",
        help="Let the gate pass in spite of the caveats with these codes. The result says that they were accepted.",
    )

    @classmethod
    def traits(cls) -> Traits:
        return super().traits() | Traits(gate_option=cls.gate_option)

    def rules(self, subject: ModelSubjectT) -> list[Rule]:
        """Return the rules that the user gave. Without any there is no gate."""
        raise NotImplementedError

    def figure(self, measure: str, result: Mapping[str, Any]) -> Figure:
        """Return what the run measured for a rule."""
        return Figure.of(figures_of(result)[measure])

    def gate(self, subject: ModelSubjectT, result: Mapping[str, Any], caveats: Sequence[Caveat]) -> dict[str, Any]:
        """Return what the rules add to the result."""
        rules = self.rules(subject)
        if not rules:
            return {}
        figures = {rule.measure: self.figure(rule.measure, result) for rule in rules}
        added = evaluate_gate(rules, figures, result.get("without_leaks", {}), caveats, self.accept)
        if self.gate_option:
            added["gate"].update({"measure": rules[0].measure, "target": getattr(self, self.gate_option)})
        return dict(added)


def require_labels(data: Data, flag: str = "--fail-under") -> None:
    """Without labels a model is measured against its own answers, and one that never changes them is perfect."""
    if not data.labelled:
        hints = " ".join(texts(data.notes))
        raise UserError(
            f"{data.name} has no labels, so there is no accuracy for {flag} to test. Sort the images into "
            f"class folders, or add a labels.csv. `faultlens monitor` has rules that need none. {hints}".strip()
        )
