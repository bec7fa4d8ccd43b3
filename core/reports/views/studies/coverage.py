"""What is said of a run of `coverage`."""

from collections.abc import Iterator

from faultlens.core.base.phrases import coverage_text
from faultlens.core.base.titles import method_summary, method_title
from faultlens.core.reports.markup import blocks
from faultlens.core.reports.text.facts import Fact, count_facts
from faultlens.core.reports.text.findings import Finding
from faultlens.core.reports.text.terms import TERMS
from faultlens.core.reports.views.study_view import Drawers, StudyView
from faultlens.core.results.studies import CoverageResult


class CoverageView(StudyView[CoverageResult]):
    def findings(self) -> Iterator[Finding]:
        result = self.result
        name, value = next(iter(result["coverage"].items()))
        reached = f"{coverage_text(value)} {method_title(name)}"
        if settings := ", ".join(f"{option} {setting}" for option, setting in result["settings"][name].items()):
            reached += f" ({settings})"
        yield Finding(f"{result['images']:,} images reach {reached} on {result['neurons']:,} neurons.")
        kinds = ", ".join(dict.fromkeys(layer["kind"] for layer in result["layers"]))
        origin = f"They come from {len(result['layers'])} layers: {kinds}."
        yield Finding(" ".join([result["neuron"], origin, *self._surprise_caveats()]))
        yield Finding(
            "More coverage is not more robustness: it says how varied the tests are, not how good the model is."
        )

    def tiles(self) -> str:
        tiles = []
        for name, value in self.result["coverage"].items():
            explanation = TERMS[name].help if name in TERMS else method_summary(name)
            tiles.append(blocks.tile(method_title(name), coverage_text(value), "", explanation))
        return blocks.grid(tiles, "tiles fl-four")

    def facts(self) -> Iterator[Fact]:
        yield from count_facts({"Neurons": self.result["neurons"], "Untested": self.result["untested"]})
        for name, value in self.result["coverage"].items():
            yield method_title(name), coverage_text(value)

    def drawers(self) -> Drawers:
        from faultlens.core.reports.charts import result_charts

        return {"growth": result_charts.growth, "layers": result_charts.layers, "surprise": result_charts.surprise}

    def _surprise_caveats(self) -> Iterator[str]:
        for score, about in self.result["surprise"].items():
            outside = f"{about['out_of_range']:,} {score.upper()} scores lie outside the buckets"
            if about["dropped_neurons"]:
                yield f"{outside}, and {about['dropped_neurons']} near-constant neurons were dropped."
            elif about["out_of_range"]:
                yield f"{outside}."


VIEW = CoverageView
