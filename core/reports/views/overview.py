"""A finished run's figures as tiles and tables, for its page and its report."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from faultlens.core.base.rates import rate
from faultlens.core.reports.markup import blocks
from faultlens.core.reports.text.sentences import coverage_text, metric_texts, number_text, rate_text
from faultlens.core.reports.text.terms import TERMS
from faultlens.core.reports.text.titles import method_summary, method_title
from faultlens.core.reports.views import wiring
from faultlens.core.store.cases import CaseSet
from faultlens.core.store.run import Run


def tiles(run: Run) -> str:
    summary = run.summary
    if run.study == "check":
        return wiring.tiles(run)
    if "after" in summary:
        return blocks.before_and_after(summary)
    if run.study == "coverage":
        found = [
            blocks.tile(
                method_title(name),
                coverage_text(value),
                "",
                TERMS[name].help if name in TERMS else method_summary(name),
            )
            for name, value in summary["coverage"].items()
        ]
        return blocks.grid(found, "tiles fl-four")
    rates = [name for name in ("clean", "robust", "replayed", "broken") if name in summary and summary[name]["total"]]
    found = [blocks.rate_tile(name, summary[name], key=name == rates[min(1, len(rates) - 1)]) for name in rates]
    if run.study == "generate":
        lost = f"; {summary['lost_to_rounding']:,} lost to rounding" if summary["lost_to_rounding"] else ""
        detail = f"{summary['confusion_pairs']:,} confusion pairs{lost}"
        found.append(blocks.tile(TERMS["cases"].title, f"{summary['cases']:,}", detail, TERMS["cases"].help))
    return blocks.grid(found, "tiles") if found else ""


def metrics(summary: Mapping[str, Any]) -> str:
    rows = [(TERMS[name].title, text, TERMS[name].help) for name, text in metric_texts(summary).items()]
    if not rows:
        return ""
    found, notes = summary.get("metrics", {}), []
    if found.get("averaged_over"):
        notes.append(f"All but MR and CC are means over {found['averaged_over']:,} stored failures.")
    if "clever_images" in found:
        fits = found["clever_fallbacks"]
        notes.append(
            f"CLEVER is the mean over {found['clever_images']} images. {fits['count']} of its {fits['total']} fits "
            "fell back on the largest slope seen."
        )
    return blocks.table(rows, ("Metric", "Value", "What it says")) + "".join(
        blocks.text(note, "note") for note in notes
    )


def attacks(table: pd.DataFrame) -> str:
    names = [name for name in table if name in TERMS]
    rows = [
        (method_title(row["attack"]), f"{row['count']} of {row['total']}", *(number_text(row[name]) for name in names))
        for row in table.to_dict("records")
    ]
    return blocks.table(rows, ("Attack", "Broken", *(TERMS[name].title for name in names))) + blocks.glossary(names)


def validity(annotated: pd.DataFrame) -> str:
    """Return the share of each method's judged cases that still show their class."""
    judged = annotated[annotated["review"].isin(("failure", "invalid", "relabelled"))]
    real = {name: rate(int((rows == "failure").sum()), len(rows)) for name, rows in judged.groupby("method")["review"]}
    shares = [f"{method_title(str(name))} {rate_text(value)}" for name, value in real.items()]
    return blocks.text(f"Real failures among the cases decided so far: {'; '.join(shares)}.", "note") if shares else ""


def confusions(cases: CaseSet, most: int = 5) -> str:
    """Return a table of the commonest pairs of true and predicted class."""
    names, pairs = cases.about["classes"], cases.table[["label", "prediction"]].value_counts().head(most).reset_index()
    rows = [(names[label], names[said], f"{count:,}") for label, said, count in pairs.to_numpy().tolist()]
    return blocks.table(rows, ("True class", "Taken for", f"Cases, of {len(cases):,}"))
