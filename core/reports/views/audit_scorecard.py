"""An audit's scorecard, as rows for a terminal and as HTML."""

from collections.abc import Iterator
from dataclasses import dataclass
from html import escape

from faultlens.core.base.norms import threat_text
from faultlens.core.base.rates import Rate, share
from faultlens.core.reports.text.facts import Fact
from faultlens.core.reports.text.sentences import counts, interval, percent, plural
from faultlens.core.reports.text.titles import method_title
from faultlens.core.reports.views.audit_findings import worst_change
from faultlens.core.reports.views.audit_records import FEWEST_SCORED, AuditResult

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
    worst = result["worst"]
    yield _score(result, "clean", "Clean accuracy")
    if reviewed:
        detail = f"{counts(reviewed)}; only mistakes are reviewed, so it errs high"
        yield Score("After review", percent(reviewed), detail, reviewed)
    yield _score(result, "worst_class", "Worst class", worst.get("worst_class"))
    yield _score(result, "worst_slice", "Worst slice", worst.get("worst_slice"))
    yield _score(result, "corrupted", "Everyday changes")
    if change := worst_change(result):
        yield _score(result, change, "Worst change", method_title(change))
    yield _score(result, "robust", "Under attack", threat_text(**result["threat"]))
    yield _score(result, "replayed", "Stored suite")
    yield _calibration(result)


def scorecard_html(scores: Iterator[Score]) -> str:
    return f'<div class="fl-scorecard">{"".join(map(_row_html, scores))}</div>'


def _score(result: AuditResult, measure: str, title: str, which: str | None = None) -> Score:
    if measure not in result["scores"]:
        return Score(title, _NOT_MEASURED, _as_clause(result["not_measured"][measure]))
    value = result["scores"][measure]
    details = [counts(value), f"95% interval {interval(value)}"]
    if measure in result["sampled"]:
        details.append(f"a sample of {plural(result['sampled'][measure], 'image')}")
    if measure in result["worst"] and value["total"] < FEWEST_SCORED:
        details.append("too few images to say much")
    if measure == "worst_slice" and any(_is_below(weak["clean"], value) for weak in result["weak_slices"]):
        details.append("clusters aside, as they move with the model")
    if others := result.get("without_leaks", {}).get(measure):
        details.append(f"{percent(others)} without the leaked images")
    return Score(title, percent(value), "; ".join(details), value, _doubts(result, measure), which)


def _doubts(result: AuditResult, measure: str) -> tuple[str, ...]:
    """The warnings have each caveat in full, so a score only names them."""
    doubts = result["doubts"][measure]
    codes = dict.fromkeys(one["code"] for one in result.get("caveats", ()) if one["text"] in doubts)
    return (f"In doubt: {', '.join(codes)}. See the warnings.",) if codes else tuple(doubts)


def _is_below(first: Rate, second: Rate) -> bool:
    return (share(first) or 0) < (share(second) or 0)


def _calibration(result: AuditResult) -> Score:
    calibration = result["calibration"]
    if calibration is None:
        reason = result["not_measured"].get("clean", "The model gave only NaN.")
        return Score("Calibration error", _NOT_MEASURED, _as_clause(reason))
    detail = f"lower is better; chance alone gives up to {calibration['by_chance']:.1%} on so many images"
    return Score("Calibration error", f"{calibration['error']:.1%}", detail)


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
