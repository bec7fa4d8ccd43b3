"""An audit's scorecard, as rows for a terminal and as HTML."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from html import escape

from faultlens.core.base import Rate, share
from faultlens.core.base.caveats import base_name
from faultlens.core.base.norms import threat_text
from faultlens.core.base.phrases import counts, interval, percent, plural
from faultlens.core.reports.text.facts import Fact
from faultlens.core.results.audit import MIN_SCORED, AuditResult
from faultlens.core.results.audit_findings import worst_corruption
from faultlens.core.results.measures import BUILT_IN, CALIBRATION, NAMED_SLICE, SHORTCUT, Measure, class_in

_MAX_CLASSES = 2
_NOT_MEASURED = "not measured"


@dataclass(frozen=True)
class Score:
    title: str
    value: str
    detail: str
    rate: Rate | None = None
    doubts: tuple[str, ...] = ()
    which: str | None = None  # such as the name of the worst class

    @property
    def fact(self) -> Fact:
        detail = f"{self.which}; {self.detail}" if self.which else self.detail
        return self.title, " ".join([f"{self.value} ({detail})", *self.doubts])


def scorecard(result: AuditResult, reviewed: Rate | None = None) -> Iterator[Score]:
    """`reviewed` is the clean accuracy once verdicts are counted."""
    declared = {name: Measure(**fields) for name, fields in result["measures"].items()}
    scores = result["scores"]
    corruptions = [name for name, measure in declared.items() if measure.part_of and name in scores]
    guarded = result.get("guarded", [])[:_MAX_CLASSES]
    for name in dict.fromkeys([*BUILT_IN, *declared]):
        is_idle = (name == "balanced" and not guarded) or (name in ("unsure", "decided") and name not in scores)
        if name not in declared or declared[name].part_of or is_idle:
            continue
        measure = declared[name]
        if measure.by_class != "only":
            which = threat_text(**result["threat"]) if name == "robust" else result["worst"].get(name)
            yield _score(result, measure, which)
        if name == "clean" and reviewed:
            detail = f"{counts(reviewed)}; only mistakes are reviewed, so it errs high"
            yield Score("After review", percent(reviewed), detail, reviewed)
        if measure == NAMED_SLICE:
            for key in (one for one in scores if base_name(one) == name):
                yield _score(result, replace(measure, name=key, title="Named slice"), class_in(key))
        elif name not in ("clean", "decided"):
            for own in map(measure.of_class, guarded):
                if own.name in scores:
                    yield _score(result, own, result["worst"].get(own.name))
        if name == "corrupted" and corruptions:
            worst = declared[worst_corruption(scores, corruptions, guarded)]
            if guarded and (own := worst.of_class(guarded[0])).name in scores:
                yield _score(result, replace(own, title=f"Worst corruption for {guarded[0]}"), worst.title)
            else:
                yield _score(result, replace(worst, title="Worst corruption"), worst.title)


def scorecard_html(scores: Iterator[Score]) -> str:
    return f'<div class="fl-scorecard">{"".join(map(_row_html, scores))}</div>'


def _score(result: AuditResult, about: Measure, which: str | None) -> Score:
    measure, title = about.name, about.title
    if measure in result["not_measured"]:
        return Score(title, _NOT_MEASURED, _as_clause(result["not_measured"][measure]))
    value = result["scores"][measure]
    if value.get("total") == 0:
        return Score(title, _NOT_MEASURED, "there was no such image")
    if "value" in value and value.get("low") is not None:
        detail = f"the mean of the classes' recalls; 95% interval {interval(value)}"
        return Score(title, about.text(value["value"]), detail, doubts=_doubts(result, measure))
    if "value" in value:
        detail = f"{'higher' if about.higher_is_better else 'lower'} is better"
        if about == CALIBRATION and (calibration := result["calibration"]):
            detail += f"; chance alone gives up to {calibration['by_chance']:.1%} on so many images"
        if about == SHORTCUT:
            detail = "the share of images whose prediction follows it" if value["value"] else "none was found"
        return Score(title, about.text(value["value"]), detail, doubts=_doubts(result, measure))
    details = [counts(value), f"95% interval {interval(value)}"]
    if not about.higher_is_better:
        details.append("lower is better")
    if measure in result["sampled"]:
        details.append(f"a sample of {plural(result['sampled'][measure], 'image')}")
    if measure in result["worst"] and value["total"] < MIN_SCORED:
        details.append("too few images to say much")
    if measure == "worst_slice" and any(_is_below(weak["clean"], value) for weak in result["weak_slices"]):
        details.append("clusters aside, as they move with the model")
    if others := result.get("without_leaks", {}).get(measure):
        details.append(f"{percent(others)} without the leaked images")
    return Score(title, percent(value), "; ".join(details), value, _doubts(result, measure), which)


def _doubts(result: AuditResult, measure: str) -> tuple[str, ...]:
    """The warnings have each caveat in full, so a score only names them."""
    doubts = result["doubts"].get(measure, [])
    codes = dict.fromkeys(one["code"] for one in result.get("caveats", ()) if one["text"] in doubts)
    return (f"In doubt: {', '.join(codes)}. See the warnings.",) if codes else tuple(doubts)


def _is_below(first: Rate, second: Rate) -> bool:
    return (share(first) or 0) < (share(second) or 0)


def _as_clause(sentence: str) -> str:
    return sentence[0].lower() + sentence[1:].removesuffix(".")


def _row_html(score: Score) -> str:
    bar = ""
    if score.rate:
        low = score.rate["low"] or 0
        high = score.rate["high"] or 0
        whisker = f'<b style="left:{low:.1%};width:{high - low:.1%}"></b>'
        bar = f'<i style="width:{share(score.rate) or 0:.1%}"></i>{whisker}'
    tone = "fl-plain" if score.value == _NOT_MEASURED else "fl-score-value"
    which = f"<b>{escape(score.which)}</b> · " if score.which else ""
    detail = escape(score.detail.replace("; ", " · ").replace("`", ""))
    doubts = "".join(f'<div class="fl-changes">{escape(doubt)}</div>' for doubt in score.doubts)
    return (
        f'<div class="fl-score"><span class="fl-score-title">{escape(score.title)}</span>'
        f'<span class="{"fl-score-bar" if bar else ""}">{bar}</span><span class="{tone}">{escape(score.value)}</span>'
        f'<div class="fl-note">{which}{detail}</div>{doubts}</div>'
    )
