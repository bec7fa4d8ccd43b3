"""Reads the results that earlier releases stored as today's. `store/migrations.py` does so for what lies below them."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any, cast

from faultlens.core.results import audit_findings, measures
from faultlens.core.results.audit import AuditResult
from faultlens.core.results.findings import Finding
from faultlens.core.results.requirements import Figure, Requirement, figures_of, judge
from faultlens.core.results.rules import target_rules

# These use no random number, so a run of any release has met the same images under them.
CORRUPTIONS_WITHOUT_DRAWS = ("gaussian-blur", "defocus-blur", "brightness", "darkness", "contrast", "pixelate", "jpeg")


def requirements_of(result: Mapping[str, Any]) -> list[Requirement]:
    """Return what became of a stored result's rules. In format 1, one with a single target has only its `gate`."""
    if "requirements" in result or "gate" not in result:
        return list(result.get("requirements", ()))
    gate = result["gate"]
    (rule,) = target_rules(gate["measure"], gate["target"])
    requirement = judge(rule, Figure.of(figures_of(result)[rule.measure]))
    requirement.update({"passed": gate["passed"], "doubts": gate.get("doubts", [])})
    return [requirement]


def upgraded_audit(stored: Mapping[str, Any]) -> AuditResult:
    """An audit of format 1 has its figures, but neither its measures nor its findings."""
    if "measures" in stored:
        return cast(AuditResult, stored)
    error = measures.CALIBRATION.name
    calibration = stored["calibration"]
    reasons = {} if calibration else {error: stored["not_measured"].get("clean", "The model gave only NaN.")}
    names = [*stored["scores"], *stored["not_measured"], error]
    findings = [finding.record(check) for check, some in _findings_by_check(stored) for finding in some]
    added = {
        "measures": {name: asdict(measures.paired_measure(name)) for name in names},
        "scores": stored["scores"] | ({error: {"value": calibration["error"]}} if calibration else {}),
        "not_measured": stored["not_measured"] | reasons,
        "findings": findings[: audit_findings.MAX_FINDINGS],
        "check_tables": {},
        "shortcuts": [],
        "shown_regions": [],
        "training_images": 0,
    }
    return cast(AuditResult, {**stored, **added})


def _findings_by_check(stored: Mapping[str, Any]) -> Iterator[tuple[str, Iterator[Finding]]]:
    scores = stored["scores"]
    on_sample = stored["sample_clean"]
    if stored["wrongly_wired"]:
        yield "audit", iter([audit_findings.MISMATCH])
    if "replayed" in scores:
        yield "suite", audit_findings.of_suite(scores["replayed"])
    yield "slices", audit_findings.of_slices(stored["weak_slices"])
    if "clean" in scores and not stored["wrongly_wired"]:
        yield "label-noise", audit_findings.of_label_noise(stored["suspects"])
        if not stored["weak_slices"]:
            yield "slices", audit_findings.of_mistakes(scores["clean"], stored["slices_tested"])
    if rates := {name: value for name, value in scores.items() if name not in measures.BUILT_IN}:
        clean = on_sample["corrupted"]
        yield "corruptions", audit_findings.of_corruptions(rates, clean, stored["images"], labelled="clean" in scores)
    if robust := scores.get("robust"):
        yield "attacks", audit_findings.of_attacks(robust, on_sample["robust"], stored["untested"], stored["threat"])
    if stored["calibration"]:
        yield "calibration", audit_findings.of_calibration(stored["calibration"], scores["clean"])
