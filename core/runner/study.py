"""The base of every study."""

from typing import Any

from faultlens.core.base.method import Method
from faultlens.core.engine.runtime.context import Context
from faultlens.core.runner.inputs import Inputs
from faultlens.core.store.writer import RunWriter

Summary = dict[str, Any]


class Study(Method):
    """One question that a user asks. Its options may be other methods."""

    kind = "study"

    def prepare(self, inputs: Inputs) -> None:
        """Load what the study needs, so that bad input is refused before anything is written."""
        _ = inputs.model, inputs.samples

    def passes(self, inputs: Inputs, ctx: Context) -> float | None:
        """Return about how many forward and backward passes of one image the run takes; None if it cannot say."""
        return None

    def run(self, inputs: Inputs, ctx: Context, out: RunWriter) -> Summary:
        raise NotImplementedError
