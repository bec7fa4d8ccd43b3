"""What is said of a run of `certify`."""

from collections.abc import Iterator

from faultlens.core.base.norms import NORM_TITLES, threat_text
from faultlens.core.base.phrases import change_text, counts, percent
from faultlens.core.reports.markup import blocks
from faultlens.core.reports.text.after_review import cases_sentence
from faultlens.core.reports.text.facts import Fact, Table, count_facts, rate_facts
from faultlens.core.reports.text.findings import Finding
from faultlens.core.reports.text.terms import TERMS
from faultlens.core.reports.views.study_view import Drawers, StudyView
from faultlens.core.results.studies import CertifyResult

_ARITHMETIC = "Each proof holds for the model as it computes in float32, and was confirmed in float64."
_BAND_CUT_SHORT = "Time ran out at the other budgets, so the band is wider there than it need be."
_NO_BAND = "Time ran out before any other budget was tried."


class CertifyView(StudyView[CertifyResult]):
    has_own_failures = True
    charts_lead = True

    def title(self) -> str:
        return f"Proofs for {self.model_name}"

    def findings(self) -> Iterator[Finding]:
        result = self.result
        stay = "stay correct" if self.labelled else "keep their prediction"
        yield Finding(
            f"Within {threat_text(**result['threat'])}, {counts(result['proved'])} images are proved to {stay}."
        )
        yield from self.class_findings()
        yield self._the_others()
        yield self._band()
        if result.get("band_cut_short"):
            yield Finding(_BAND_CUT_SHORT if "band" in self.run.table_names() else _NO_BAND, is_detail=True)
        if self.tally:
            yield Finding(f"{cases_sentence(self.tally)} The figures are as found: ruling out a case proves nothing.")
        if result["proved"]["count"]:
            yield Finding(_ARITHMETIC, is_detail=True)

    def tiles(self) -> str:
        result = self.result
        term = TERMS["open"]
        still_open = blocks.tile(term.title, f"{result['open']:,}", explanation=term.help)
        rates = {"clean": result["clean"], "proved": result["proved"], "unbroken": result["robust"]}
        return blocks.rate_tiles(rates, still_open)

    def facts(self) -> Iterator[Fact]:
        result = self.result
        if self.labelled:
            yield from rate_facts({"Clean accuracy": result["clean"]})
        yield from rate_facts({"Proved": result["proved"], "Unbroken": result["robust"]})
        yield from count_facts({"Open": result["open"], "Cases stored": result["cases"]})

    def text_tables(self) -> Iterator[Table]:
        yield from self.class_tables()
        if "band" not in self.run.table_names():
            return
        threat = self.result["threat"]
        rows = [
            (change_text(row["eps"], threat["eps"]), f"{row['proved']:,}", f"{row['robust']:,}")
            for row in self.run.table("band").to_dict("records")
            if row["eps"]
        ]
        header = (f"{NORM_TITLES[threat['norm']]} budget", "Proved", "Unbroken")
        yield Table(f"Of {self.result['proved']['total']:,} images, at each budget", header, rows)

    def drawers(self) -> Drawers:
        from faultlens.core.reports.charts import proof_charts

        return {"band": proof_charts.band, "steps": proof_charts.steps}

    def _the_others(self) -> Finding:
        result = self.result
        wrong = result["proved"]["total"] - result["broken"]["total"]
        parts = [f"{result['broken']['count']:,} broken", f"{result['open']:,} open"]
        if self.labelled:
            parts.insert(0, f"{wrong:,} wrong before any change")
        return Finding(f"The others: {', '.join(parts)}.")

    def _band(self) -> Finding:
        result = self.result
        figure = "the robust accuracy on these images" if self.labelled else "the share that keep their prediction"
        if not result["open"]:
            return Finding(f"So {figure} is exactly {percent(result['proved'])}.")
        advice = " A larger time budget may settle more." if result["out_of_time"] else ""
        return Finding(f"So {figure} lies between {percent(result['proved'])} and {percent(result['robust'])}.{advice}")


VIEW = CertifyView
