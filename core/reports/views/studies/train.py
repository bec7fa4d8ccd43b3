"""What is said of a run of `train`."""

from collections.abc import Iterator
from typing import Any

from faultlens.core.base import Request
from faultlens.core.base.model_names import CYCLEGAN
from faultlens.core.reports.markup import blocks
from faultlens.core.reports.text.facts import Fact, rate_facts
from faultlens.core.reports.text.findings import Finding, clean_finding
from faultlens.core.reports.views.study_view import Drawers, StudyView
from faultlens.core.results.studies import CycleGANResult, TrainResult


class TrainView(StudyView[TrainResult]):
    uses_given_model = False

    @classmethod
    def variant_for(cls, request: Request) -> type[StudyView[Any]]:
        return CycleGANView if request.model == CYCLEGAN else cls

    def title(self) -> str:
        return f"Trained {self.model_name}"

    def findings(self) -> Iterator[Finding]:
        yield clean_finding(self.result["clean"])

    def tiles(self) -> str:
        return blocks.rate_tiles({"clean": self.result["clean"]})

    def facts(self) -> Iterator[Fact]:
        return rate_facts({"Clean accuracy": self.result["clean"]})

    def drawers(self) -> Drawers:
        from faultlens.core.reports.charts import training_charts

        return {"epochs": training_charts.epochs, "training": training_charts.training}


class CycleGANView(StudyView[CycleGANResult]):
    uses_given_model = False

    def title(self) -> str:
        return f"Trained {self.model_name}"

    def findings(self) -> Iterator[Finding]:
        yield Finding(
            f"A round trip through the generators leaves {self.result['tested']} test images at a mean SSIM of "
            f"{self.result['round_trip_ssim']:.2f}."
        )
        yield Finding(f"CAGFuzz uses them with the option generator={self.run.id}.")

    def drawers(self) -> Drawers:
        from faultlens.core.reports.charts import result_charts

        return {"gan": result_charts.gan}


VIEW = TrainView
