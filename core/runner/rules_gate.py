"""The gate of `--require` and `--baseline`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from faultlens.core.base.errors import UserError
from faultlens.core.base.method import option
from faultlens.core.base.norms import threat_text
from faultlens.core.base.presets import ADAPTIVE
from faultlens.core.base.rates import rate
from faultlens.core.engine.methods import registry
from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.samples import Samples
from faultlens.core.reports.views.scoresheets import scoresheet_named, scoresheet_of
from faultlens.core.runner.contents import images_of, store_contents
from faultlens.core.runner.gate import GatedStudy, require_labels
from faultlens.core.runner.loader import Loader
from faultlens.core.runner.regressions import store_changes, warn_of_gaps
from faultlens.core.runner.subject import SampledSubject
from faultlens.core.shipping import comparing, pairing
from faultlens.core.shipping.changes import Comparison
from faultlens.core.shipping.requirements import Requirement, RulesGate, SignOff, judge, unmeasured
from faultlens.core.shipping.rules import REGRESSED, Rule, measure_names, parse_rules
from faultlens.core.shipping.scoresheet import Conditions, Scoresheet
from faultlens.core.store.writer import RunWriter

SampledSubjectT = TypeVar("SampledSubjectT", bound=SampledSubject)

_NAMES = ("the baseline", "this run")


@dataclass(frozen=True)
class Terms:
    """What a model is held to."""

    rules: list[Rule]
    baseline: Scoresheet | None

    def require_fit(self, subject: SampledSubject, variants: Sequence[str], *, attacks: bool) -> None:
        """Refuse, before any work, what could not be judged or paired afterwards."""
        if self.rules or self.baseline:
            require_labels(subject.data, "--require" if self.rules else "--baseline")
        if self.baseline is None:
            return
        earlier = self.baseline.conditions
        if earlier.images is None:
            raise UserError("The baseline is the replay of a suite. Give a run of audit, check, corrupt or evaluate.")
        request = subject.request
        planned = Conditions(
            classes=list(subject.model.info.classes),
            shape=list(subject.model.info.shape),
            images=images_of(subject.samples),
            seed=request.seed,
            variants=list(variants),
            budget=threat_text(request.norm, request.budget) if attacks else None,
            attacks=ADAPTIVE,
        )
        pairing.require_comparable(earlier, planned, _NAMES)


@dataclass(frozen=True, kw_only=True)
class RuledStudy(GatedStudy[SampledSubjectT]):
    """Its result has `scores`, `not_measured`, `doubts` and `sampled`, each by measure."""

    gate_option = ""  # there is no single target

    require: tuple[str, ...] = option(
        (), title="Rules", help="Fail unless each of these holds, such as clean>=0.9 or regressed<=5."
    )

    def terms(self, loader: Loader) -> Terms:
        named = loader.request.baseline
        rules = parse_rules(self.require, measure_names(registry.schemas()))
        return Terms(rules, None if named is None else scoresheet_named(named, loader.workspace))

    def sign_off(
        self,
        terms: Terms,
        result: Mapping[str, Any],
        subject: SampledSubjectT,
        suite: Samples | None,
        ctx: Context,
        out: RunWriter,
    ) -> SignOff:
        """Return what the rules and the baseline add to `result`. The study's tables must be stored by now."""
        added = SignOff(requirements=[])
        if terms.baseline:
            added["comparison"] = _against(terms.baseline, result, subject.samples, suite, ctx, out)
        if not terms.rules:
            return added
        common = list(self.doubts_about_data(subject))
        for rule in terms.rules:
            ctx.warn(f"The rule {rule.text} is met by worse models. Is its sign the wrong way?", rule.favours_worse)
            if rule.measure == REGRESSED:
                requirement = _judge_regressed(rule, terms.baseline, added.get("comparison"), result, common)
            else:
                requirement = _judge_share(rule, result, len(subject.samples), common)
            added["requirements"].append(requirement)
        doubts = dict.fromkeys(doubt for one in added["requirements"] for doubt in one["doubts"])
        added["gate"] = RulesGate(passed=all(one["passed"] for one in added["requirements"]), doubts=list(doubts))
        return added


def _against(
    baseline: Scoresheet,
    result: Mapping[str, Any],
    samples: Samples,
    suite: Samples | None,
    ctx: Context,
    out: RunWriter,
) -> Comparison:
    store_contents(samples, out)
    own = replace(scoresheet_of(out.run, result), doubts={})  # the scorecard has those
    comparison, changes = comparing.compare(baseline, own, _NAMES)
    store_changes(comparison, changes, lambda measure: suite if suite and measure == "replayed" else samples, out)
    warn_of_gaps(comparison, baseline, own, ctx)
    return comparison


def _judge_share(rule: Rule, result: Mapping[str, Any], images: int, common: list[str]) -> Requirement:
    value = result["scores"].get(rule.measure)
    if value is None or value["total"] == 0:
        return unmeasured(rule, result["not_measured"].get(rule.measure, "This run does not measure it."))
    is_of_images = rule.measure != "replayed"
    # A total is of images, unless each has many variants.
    behind = min(value["total"], result["sampled"].get(rule.measure, images)) if is_of_images else value["total"]
    return judge(rule, value, behind, [*result["doubts"].get(rule.measure, ()), *common])


def _judge_regressed(
    rule: Rule, baseline: Scoresheet | None, comparison: Comparison | None, result: Mapping[str, Any], common: list[str]
) -> Requirement:
    if baseline is None or comparison is None:
        return unmeasured(rule, "There is no baseline to count against. Give one with --baseline.")
    if "clean" not in comparison["measures"]:
        return unmeasured(rule, comparison["not_compared"]["clean"])
    change = comparison["measures"]["clean"]
    doubts = [*result["doubts"].get("clean", ()), *common]
    doubts += [f"Of the baseline: {doubt}" for doubt in baseline.doubts.get("clean", ())]
    if change["total"] < result["scores"]["clean"]["total"]:
        doubts.append(f"The baseline tested only {change['total']:,} of these images.")
    return judge(rule, rate(change["regressed"], change["total"]), change["total"], doubts)
