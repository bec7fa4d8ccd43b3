"""What a run found, in plain words that follow from the numbers. The command line and the pages say the same."""

from collections.abc import Mapping
from typing import Any

from faultlens.core.base.rates import Rate, clearly_above, share
from faultlens.core.reports.text.papers import CLAIMS
from faultlens.core.reports.text.sentences import bound, counts, coverage_text, percent
from faultlens.core.reports.text.titles import method_title
from faultlens.core.store.run import Run

_NEAR_ZERO = 0.1
_NOTHING_TESTED = "No image was tested to the end, so this run shows nothing about robustness."


def findings(run: Run) -> list[str]:
    """Return what a finished run found, the headline first."""
    summary = run.summary
    if summary["status"] != "done":
        return []
    match run.study:
        case "check" if not summary.get("labelled", True):
            return ["The model runs on these images. They have no labels, so its accuracy is not defined."]
        case "train" if "round_trip_ssim" in summary:
            return [
                f"A round trip through the generators leaves {summary['tested']} test images at a mean SSIM of "
                f"{summary['round_trip_ssim']:.2f}.",
                f"CAGFuzz uses them with the option generator={run.id}.",
            ]
        case "evaluate" if "replayed" in summary:
            replayed = summary["replayed"]
            return [
                f"{counts(replayed)} cases of the suite are fixed, and "
                f"{replayed['total'] - replayed['count']:,} still fail.",
                "This checks for regressions. Passing stored tests is not robustness.",
                *_gate(summary, replayed),
            ]
        case "evaluate":
            return _evaluated(summary)
        case "coverage":
            return _covered(summary)
        case "check" | "train":
            return [f"The model gets {counts(summary['clean'])} images right ({percent(summary['clean'])})."]
        case "generate":
            return _generated(run, summary)
        case "select":
            return [f"{method_title(summary['method'])} picked {summary['selected']:,} of {summary['pool']:,} cases."]
        case "harden":
            return _hardened(summary)
        case study if study in CLAIMS:
            from faultlens.core.reports.views import study_results  # only here, so that listing runs stays instant

            tables = run.tables()
            lesson = study == "selection" and "cases" in tables.get("results", ())
            return ([study_results.selection_lesson(tables["results"])] if lesson else []) + study_results.findings(
                tables
            )
        case "tour":
            parts = run.parts()
            return [
                line
                for key in ("hardened", "attack", "picks", "comparison", "coverage")
                for line in findings(parts[key])[:1]
            ]
    return []


def _generated(run: Run, summary: Mapping[str, Any]) -> list[str]:
    method, broken = run.request.options["method"], summary["broken"]
    untested = summary.get("untested", 0)
    if untested and not broken["count"] and untested >= broken["total"]:
        return [_NOTHING_TESTED]
    if broken["total"] == 0:
        return ["The model was wrong on every image before any attack, so there was nothing to break."]
    some = f"at least {counts(broken)}" if untested else counts(broken)
    what = f"broke {some} images that the model had right"
    if not summary.get("labelled", True):
        what = f"changed the prediction for {some} images"
    within = "With" if summary["threat"]["eps"] is None else "Within"
    lines = [f"{within} {bound(summary)}, {method_title(method)} {what} ({percent(broken)})."]
    if "reached" in summary:
        lines.append(f"It reached its target on {counts(summary['reached'])}; the other broken ones are merely wrong.")
    if summary.get("not_found"):
        lines.append(f"It found nothing for {summary['not_found']:,} images, which are in no average.")
    if fuzzing := summary.get("fuzzing"):
        lines.append(
            f"Among {fuzzing.get('mutants', 0):,} mutants it found {summary['cases']:,} distinct failures, in "
            f"{summary['confusion_pairs']:,} pairs of true and predicted class."
        )
    if method == "fgsm" and broken["count"] < broken["total"]:
        lines.append("FGSM takes a single step and misses failures. What it leaves unbroken is not robust: try PGD.")
    return lines


def _evaluated(summary: Mapping[str, Any]) -> list[str]:
    robust, labelled = summary["robust"], summary.get("labelled", True)
    untested = summary.get("untested", 0)
    if untested and not summary["broken"]["count"] and not robust["count"]:
        return [_NOTHING_TESTED, *_gate(summary, robust)]
    most = "at most " if robust["count"] and (summary["preset"] == "quick" or summary["masked_gradients"]) else ""
    lines = [
        f"Within {bound(summary)}, {most}{counts(robust)} images "
        f"{'stay right' if labelled else 'keep their prediction'}."
    ]
    if untested:
        lines[0] = f"{lines[0].removesuffix('.')}, and {untested:,} more were not tested to the end."
    if labelled:
        wrong = summary["clean"]["total"] - summary["clean"]["count"]
        lines.append(
            f"{wrong:,} were wrong before any attack, and the attacks broke {counts(summary['broken'])} others."
        )
    return lines + list(summary.get("notes", [])) + _gate(summary, robust)


def _gate(summary: Mapping[str, Any], reached: Rate) -> list[str]:
    if not (gate := summary.get("gate")):
        return []
    below = (share(reached) or 0) < gate["target"] and not summary.get("untested")
    verdict = "meets" if gate["passed"] else "is below" if below else "is not shown to meet"
    return [
        f"{gate['measure'].capitalize()} accuracy ({percent(reached)}) {verdict} the target of "
        f"{100 * gate['target']:g}%.",
        *(f"The gate fails: {doubt[0].lower()}{doubt[1:]}" for doubt in gate.get("doubts", ())),
    ]


def _covered(summary: Mapping[str, Any]) -> list[str]:
    name, value = next(iter(summary["coverage"].items()))
    settings = ", ".join(f"{option} {setting}" for option, setting in summary["settings"][name].items())
    kinds = ", ".join(dict.fromkeys(layer["kind"] for layer in summary["layers"]))
    lines = [
        f"{summary['images']:,} images reach {coverage_text(value)} {method_title(name)}"
        f"{f' ({settings})' if settings else ''} on {summary['neurons']:,} neurons.",
        f"{summary['neuron']} They come from {len(summary['layers'])} layers: {kinds}.",
    ]
    for score, about in summary["surprise"].items():
        if about["out_of_range"] or about["dropped_neurons"]:
            dropped = f", and {about['dropped_neurons']} near-constant neurons were dropped" * bool(
                about["dropped_neurons"]
            )
            lines[1] += f" {about['out_of_range']:,} {score.upper()} scores lie outside the buckets{dropped}."
    return [
        *lines,
        "More coverage is not more robustness: it says how varied the tests are, not how good the model is.",
    ]


def _hardened(summary: Mapping[str, Any]) -> list[str]:
    before, after = summary["before"], summary["after"]

    def change(measure: str) -> str:
        return f"from {percent(before[measure])} to {percent(after[measure])}"

    lines = [
        f"Under a fresh attack within {bound(summary)}, accuracy went {change('fresh')}. "
        f"Clean accuracy went {change('clean')}."
    ]
    if clearly_above(after["replayed"], after["fresh"]) and (share(after["fresh"]) or 0) < _NEAR_ZERO:
        lines.append(
            f"The model now passes {percent(after['replayed'])} of the old failures, yet a new attack breaks it almost "
            "as before. Passing stored tests is not robustness."
        )
    if summary.get("held_out"):
        lines.append(
            f"The data has no training split, so the model trained on {summary['train_images']:,} of its images. These "
            f"figures are from {after['clean']['total']:,} others."
        )
    if "stopped" in summary:
        lines.append(f"The loop stopped after round {summary['rounds']}. {summary['stopped']['why']}")
    return lines + _gate(summary, after[summary.get("gate", {}).get("measure", "fresh")])
