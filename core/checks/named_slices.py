"""The check of the slices that a person has named on the Explore page."""

from faultlens.core.base import Rate
from faultlens.core.checks.check import AuditCheck, AuditInput, CheckOutput
from faultlens.core.engine import Context, register
from faultlens.core.results.measures import NAMED_SLICE, class_measure


@register
class NamedSlices(AuditCheck):
    """The accuracy on each set of images that was kept as a named slice."""

    name = "named-slices"
    title = "Named slices"
    measures = (NAMED_SLICE,)
    needs = ("labels",)
    order = 32
    comes_first = True

    def run(self, audit: AuditInput, ctx: Context) -> CheckOutput:
        images = audit.images.set_index("image")
        scores: dict[str, Rate] = {}
        without_leaks: dict[str, Rate] = {}
        for named in audit.setup.named_slices:
            correct = images["clean"][images["digest"].isin(named.digests)]
            measure = class_measure(NAMED_SLICE.name, named.name)
            if len(correct):
                scores[measure] = audit.setup.ledger.rate(correct)
            if audit.leaked and len(others := correct[~correct.index.isin(audit.leaked)]):
                without_leaks[measure] = audit.setup.ledger.rate(others)
        return CheckOutput(scores=scores, details={"without_leaks": without_leaks})
