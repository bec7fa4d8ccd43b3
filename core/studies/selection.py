"""`faultlens study selection`: RobOT's selection experiment, with a random control and fresh accuracy."""

from dataclasses import asdict, replace
from itertools import product

from faultlens.core.attacks.fgsm_pgd import FGSMAndPGD
from faultlens.core.base.errors import UserError
from faultlens.core.base.method import option
from faultlens.core.engine.context import Context
from faultlens.core.engine.kinds import Selector
from faultlens.core.engine.registry import register
from faultlens.core.selection.be_st import BothEnds
from faultlens.core.selection.highest import DeepGini, HighestLoss
from faultlens.core.selection.km_st import Sections
from faultlens.core.selection.random import Random
from faultlens.core.store.writer import RunWriter
from faultlens.core.studies.casework import collect, count_for, for_training, pick
from faultlens.core.studies.inputs import Inputs
from faultlens.core.studies.probes import probe, warn_of_overlap
from faultlens.core.studies.study import Study, Summary
from faultlens.core.studies.yardstick import Yardstick, as_rows, without_seeds_of
from faultlens.core.training.retrain import Retrain


@register
class Selection(Study):
    """Does retraining on the cases that a strategy picks help more than on cases picked at random?"""

    name, title, paper = "selection", "Compare strategies", "Wang et al., RobOT, figure 7"
    strategies: tuple[Selector, ...] = option(
        (BothEnds(), Sections(), DeepGini(), HighestLoss()), help="The strategies to compare. Random is always added."
    )
    shares: tuple[float, ...] = option((0.02, 0.05, 0.1), low=0.0001, high=1, help="Shares of the pool to pick.")
    epochs: int = option(1, low=1, help="Epochs of retraining for each strategy and share.")

    def prepare(self, inputs: Inputs) -> None:
        _ = inputs.model, inputs.train, inputs.case_samples
        if inputs.request.seconds is not None:
            raise UserError("--seconds would give the strategies unequal training. Use --limit, or fewer shares.")

    def run(self, inputs: Inputs, ctx: Context, out: RunWriter) -> Summary:
        original, threat, pool = inputs.model, inputs.threat, inputs.cases
        test = without_seeds_of(pool, inputs.test, ctx)
        start = 0.08 if pool else 0.25
        making = ctx.phase(0, start, "Attacking the original model")
        yardstick = Yardstick.of(original, test, threat, making.phase(0, 0.2), out.cases_folder("replay"))
        before = yardstick.measure(original, making.phase(0.2, 0.3))
        probe(original, test, before["clean"], ctx)
        warn_of_overlap(inputs.train, test, ctx)
        if pool is None:
            _, pool = collect(
                original, FGSMAndPGD(), inputs.train, threat, making.phase(0.3, 1), out.cases_folder("pool")
            )
        if not pool:
            raise UserError("The attacks found no failures on the training images to pick from. Try a larger --eps.")

        strategies = list({selector.name: selector for selector in (*self.strategies, Random())}.values())
        for selector in strategies:
            ctx.record("selection", *as_rows(before, strategy=selector.name, share=0.0, cases=0))
        arms, work = list(product(sorted(self.shares), strategies)), ctx.phase(start, 1)
        for number, (share, selector) in enumerate(arms):
            stage = f"Retraining on {100 * share:g}% picked by {selector.title}"
            arm = work.phase(number / len(arms), (number + 1) / len(arms), stage)
            cases = for_training(pool, pick(selector, pool.table, count_for(share, len(pool)), ctx))
            # Every arm has the same start, the same number of cases and the same random stream.
            data = replace(inputs.training_data(), cases=cases)
            model = Retrain(epochs=self.epochs).fit(original, data, arm.phase(0, 0.7).child("train").aside()).model
            after = yardstick.measure(model, arm.phase(0.7, 1))
            ctx.record("selection", *as_rows(after, strategy=selector.name, share=share, cases=len(cases)))
        return {"before": before, "pool": len(pool), "threat": asdict(threat)}
