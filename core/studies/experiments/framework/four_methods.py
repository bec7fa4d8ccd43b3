"""What the experiments share that compare CAGFuzz with FGSM, DeepHunter and DeepXplore."""

from dataclasses import dataclass

from faultlens.core.base import Caveat, Code, UserError, option
from faultlens.core.base.method import ModelName
from faultlens.core.engine import Attack, Context, Samples
from faultlens.core.methods.attacks.fgsm import FGSM
from faultlens.core.methods.fuzzers.cagfuzz import CAGFuzz
from faultlens.core.methods.fuzzers.deephunter import DeepHunter
from faultlens.core.methods.fuzzers.deepxplore import DeepXplore
from faultlens.core.methods.fuzzers.fuzzer import Fuzzer
from faultlens.core.studies.experiments.framework.experiment import Experiment, sibling_names
from faultlens.core.studies.experiments.framework.generated_set import GeneratedSet
from faultlens.core.studies.experiments.framework.testbed import Testbed
from faultlens.core.studies.runner.loader import Loader
from faultlens.core.studies.runner.subject import TrainingSubject

ONE_SHOT = DeepHunter(wide=True, single_shot=True)
ONE_STEP = FGSM()


@dataclass(frozen=True, kw_only=True)
class FourMethods(Experiment):
    features: ModelName | None = option(None, help="CAGFuzz's judge of meaning. Auto: a ResNet-18.")  # noqa: RUF009
    mutants: int | None = option(None, low=1, help="Mutants of which CAGFuzz tests the most similar.")
    others: tuple[ModelName, ...] | None = option(
        None,
        title="Other models",
        help="The models that DeepXplore seeks disagreement with. Auto: the plain ones shipped for the data.",
    )

    def prepare(self, loader: Loader) -> TrainingSubject:
        subject = super().prepare(loader)
        for name in self.others or ():
            subject.resources.other_model(name)  # so that one that cannot be loaded is refused now
        return subject

    def generators(self, subject: TrainingSubject) -> tuple[Attack | Fuzzer, ...]:
        """Return the four, each set to make one case from a seed."""
        others = sibling_names(subject, self.others, twins=False)
        if self.others is None:
            others = tuple(name for name in others if _suits(name, subject))
        mutants = self.size(self.mutants, quick=3, full=20)
        return (
            ONE_STEP,
            ONE_SHOT,
            DeepXplore(iterations=1, steps=1, others=tuple(map(ModelName, others)) or None),
            CAGFuzz(iterations=1, keep=1, mutants=mutants, features=self.features, screen=False),
        )


def one_case_each(generator: Attack | Fuzzer, seeds: Samples, testbed: Testbed, ctx: Context) -> GeneratedSet:
    ctx.warn(
        Caveat(
            Code.RUN_NOTE,
            "DeepXplore had no second model to disagree with, so it took one step on this one. Name some with "
            "--set others=MODEL.",
        ),
        when=isinstance(generator, DeepXplore) and not generator.others,
    )
    return GeneratedSet.made_by(generator, seeds, testbed, ctx)


def _suits(name: str, subject: TrainingSubject) -> bool:
    """Say whether a shipped model takes the images as the model under test does, and has as many classes."""
    try:
        other = subject.resources.other_model(name)
    except UserError:
        return False
    return len(other.info.classes) == len(subject.model.info.classes)
