"""Metrics, attacks and confusions as tables, for a page and a report."""

import pandas as pd

from faultlens.core.base import rate
from faultlens.core.base.phrases import number_text, rate_text
from faultlens.core.base.titles import method_title
from faultlens.core.reports.markup import blocks
from faultlens.core.reports.text.terms import TERMS, metric_texts
from faultlens.core.results.studies import Metrics
from faultlens.core.store.cases import CaseSet
from faultlens.core.store.reviews import Verdict


def metrics(found: Metrics) -> str:
    rows = [(TERMS[name].title, text, TERMS[name].help) for name, text in metric_texts(found).items()]
    if not rows:
        return ""
    html = blocks.table(rows, ("Metric", "Value", "What it says"))
    if found.get("averaged_over"):
        html += blocks.text(f"All but MR and CC are means over {found['averaged_over']:,} stored failures.", "note")
    if isinstance(fits := found.get("clever_fallbacks"), dict):
        html += blocks.text(
            f"CLEVER is the mean over {found['clever_images']} images. {fits['count']} of its {fits['total']} fits "
            "fell back on the largest slope seen.",
            "note",
        )
    return html


def attacks(table: pd.DataFrame) -> str:
    names = [name for name in table if name in TERMS]
    rows = [
        (method_title(row["attack"]), f"{row['count']} of {row['total']}", *(number_text(row[name]) for name in names))
        for row in table.to_dict("records")
    ]
    return blocks.table(rows, ("Attack", "Broken", *(TERMS[name].title for name in names))) + blocks.glossary(names)


def validity(annotated: pd.DataFrame) -> str:
    """Return the share of each method's judged cases that still show their class."""
    judged = annotated[annotated["review"].isin((Verdict.FAILURE, Verdict.INVALID, Verdict.RELABELLED))]
    real = {
        name: rate(int((rows == Verdict.FAILURE).sum()), len(rows)) for name, rows in judged.groupby("method")["review"]
    }
    shares = [f"{method_title(str(name))} {rate_text(value)}" for name, value in real.items()]
    return blocks.text(f"Real failures among the cases decided so far: {'; '.join(shares)}.", "note") if shares else ""


def confusions(cases: CaseSet, most: int = 5) -> str:
    """Return a table of the commonest pairs of true and predicted class."""
    names = cases.about["classes"]
    pairs = cases.table[["label", "prediction"]].value_counts().head(most).reset_index()
    rows = [(names[label], names[said], f"{count:,}") for label, said, count in pairs.to_numpy().tolist()]
    return blocks.table(rows, ("True class", "Taken for", f"Cases, of {len(cases):,}"))
