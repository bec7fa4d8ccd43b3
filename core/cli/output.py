"""Results as text for a terminal."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from faultlens.core.base.commands import command_line
from faultlens.core.base.file_names import storable
from faultlens.core.reports.text.sentences import (
    MEASURES,
    counts,
    coverage_text,
    interval,
    metric_texts,
    percent,
    rate_text,
)
from faultlens.core.reports.text.terms import TERMS
from faultlens.core.reports.text.titles import method_title
from faultlens.core.reports.views.findings import findings
from faultlens.core.store.run import Run

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_SKIPPED_SHOWN = 20
_RATES = {
    "clean": "Clean accuracy",
    "robust": "Robust accuracy",
    "replayed": "Fixed",
    "broken": "Broken",
    "reached": "Reached the target",
}
_NUMBERS = {
    "cases": "Cases stored",
    "confusion_pairs": "Confusion pairs",
    "not_found": "Nothing found",
    "neurons": "Neurons",
    "lost_to_rounding": "Lost to rounding",
    "untested": "Untested",
}
_METRICS = (
    "ass",
    "ald_l2",
    "lipschitz_log10",
    "clever_l1",
    "clever_l2",
    "clever_linf",
    "cav",
    "crr",
    "csr",
    "ccv",
    "cos",
)


@dataclass(frozen=True)
class Result:
    record: dict[str, Any]  # for --json
    lines: list[str]
    computed: bool = False  # by this command, so that its gate sets the exit status


def printable(text: str) -> str:
    """Return text that cannot steer the terminal, in characters that it can show."""
    encoding = sys.stdout.encoding or "utf-8"
    if not encoding.lower().startswith("utf"):
        text = text.replace("∞", "inf").replace("–", "-")
    return _CONTROL.sub("?", storable(text)).encode(encoding, "replace").decode(encoding)


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows]


def describe(run: Run, *, computed: bool = False) -> Result:
    summary = run.summary
    blocks = [findings(run) or [f"This run's status is {summary['status']}. {summary.get('cause', '')}".strip()]]
    if "after" in summary:
        rows = [("Accuracy", "Before", "", "95% interval", "After", "", "95% interval")]
        for measure, title in MEASURES.items():
            pair = summary["before"][measure], summary["after"][measure]
            rows.append((title, *(show(value) for value in pair for show in (percent, counts, interval))))  # type: ignore[arg-type]
        blocks.append(columns(rows))
    facts = [(title, rate_text(summary[key])) for key, title in _RATES.items() if key in summary]
    facts += [(title, f"{summary[key]:,}") for key, title in _NUMBERS.items() if summary.get(key)]
    facts += [(method_title(name), coverage_text(value)) for name, value in summary.get("coverage", {}).items()]
    facts += [(TERMS[name].title, text) for name, text in metric_texts(summary).items() if name in _METRICS]
    if "input" in summary:
        seen = summary["input"]
        facts.append(
            ("Input", f"{'x'.join(map(str, seen['shape']))}, pixels from {seen['low']:.2g} to {seen['high']:.2g}")
        )
        facts.append(("Output", f"{summary['output']}, {len(summary['classes']):,} classes"))
        names = [name if name == str(index) else f"{index} {name}" for index, name in enumerate(summary["classes"])]
        facts.append(("Classes", ", ".join(names[:12]) + (f", ... ({len(names):,} in all)" if len(names) > 12 else "")))
    facts += [(key.title(), summary[key]) for key in ("weights", "run", "folder") if key in summary]
    if summary["status"] == "done":
        report = command_line(["report", run.id, "--to", "report.html"], run.workspace_root)
        facts.append(("Charts", f"`{report}`, or the dashboard"))
    if summary.get("skipped"):
        listed = [f"  {line}" for line in summary["skipped"][:_SKIPPED_SHOWN]]
        more = len(summary["skipped"]) - len(listed)
        blocks.append(["Skipped", *listed, *([f"  and {more:,} more, which --json lists"] if more else [])])
    blocks += [columns(facts), [f"Warning: {warning}" for warning in summary["warnings"]]]
    return Result(summary, [line for block in blocks if block for line in ("", *block)][1:], computed)
