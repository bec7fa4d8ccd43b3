"""Proves images robust. Each step takes what the last left open."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from operator import itemgetter

import torch
from torch import Tensor

from faultlens.core.base.errors import BudgetSpent
from faultlens.core.engine import Batch, Classifier, Context, LpBall, Samples
from faultlens.core.engine.backends import backend_of
from faultlens.core.engine.classifier import ExternalRuntime
from faultlens.core.engine.losses import firmly_wrong
from faultlens.core.methods.proofs import agreement
from faultlens.core.methods.proofs.branching import Search
from faultlens.core.methods.proofs.claims import Claims, claims_for
from faultlens.core.methods.proofs.crown import Crown
from faultlens.core.methods.proofs.graph import Graph
from faultlens.core.methods.proofs.intervals import interval_leads, intervals
from faultlens.core.methods.proofs.layers import Relu
from faultlens.core.methods.proofs.reduced import Affine, Reduced
from faultlens.core.methods.proofs.reduction import TooLoose, reduce
from faultlens.core.methods.proofs.regions import Region
from faultlens.core.methods.proofs.relaxation import Relaxation

STEPS = ("intervals", "crown", "slopes", "branching")

_MAX_PRODUCTS = 5e11  # in CROWN on one image, if every ReLU were unstable
_LARGEST_VALUE = 1e30  # beyond that, float32 may overflow where real numbers do not
_INTERVAL_BATCHES = 8  # intervals hold this many times `values_at_once`, over all layers
_ROWS_AT_LEAST = 64  # of each image in a pass, where images are taken together
_RANGE_STEPS = 20
_LEAD_STEPS = 40
_KEPT_BYTES = 1 << 29  # of searches that wait for their next turn
_FIRST_TURN = 256  # branches; each round allows four times as many
_TURN_GROWTH = 4


def is_too_large(graph: Graph) -> bool:
    """Say whether any bound but intervals would take minutes for each image."""
    products = 0
    before = 0
    for layer in graph.layers:
        before += layer.products
        if isinstance(layer, Relu):
            products += layer.size * before
    return products + graph.layers[-1].size * before > _MAX_PRODUCTS


class Prover:
    """What is proved of each image [N] so far. The steps work on the images `among` [N] that are not yet settled.

    A step ends normally when the time budget of its `ctx` does.
    """

    def __init__(self, model: Classifier, graph: Graph, samples: Samples, threat: LpBall) -> None:
        self.model = model
        self.device = backend_of(model.device).float64_device
        self.graph = graph.to(self.device)
        self.samples = samples
        self.threat = threat
        count = len(samples)
        self.proved_by = torch.full((count,), -1)  # the place of the step in STEPS
        self.counterexamples: dict[int, Tensor] = {}  # by the image's place; only the driver says whether they count
        self.too_loose = torch.zeros(count, dtype=torch.bool)
        self.branches = 0
        self._margins = torch.full((count,), torch.nan, dtype=torch.float64)  # NaN until `intervals` has seen the image
        self._shortfall = torch.full((count,), torch.inf, dtype=torch.float64)  # of the best bound so far
        self._searches: dict[int, Search] = {}

    @property
    def proved(self) -> Tensor:
        return self.proved_by >= 0

    @torch.no_grad()
    def run(self, step: str, among: Tensor, ctx: Context) -> None:
        """Take one of `STEPS`. The first must come before the others."""
        work = dict(zip(STEPS, (self._intervals, self._crown, self._slopes, self._branching), strict=True))
        if step == STEPS[0]:
            places = among.nonzero()[:, 0]
        else:
            places = (among & ~self.proved & ~self.too_loose & self._margins.isfinite()).nonzero()[:, 0]
            places = places[self._shortfall[places].argsort(stable=True)]  # the likeliest first
        with suppress(BudgetSpent):
            if step == STEPS[0] or not is_too_large(self.graph):
                work[step](places, ctx)

    def _intervals(self, places: Tensor, ctx: Context) -> None:
        at_once = _INTERVAL_BATCHES * backend_of(self.device).values_at_once // self.graph.values
        for batch in self._batches(places, min(at_once, ctx.batch_size), ctx):
            margins = agreement.margins(self.model, self.graph, batch.x, self.threat, ctx.for_images(batch.ids))
            bounds = intervals(self.graph, self._region(batch))
            largest = torch.stack([ranges.magnitude().amax(1) for ranges in bounds.ranges]).amax(0)
            margins = margins.where(largest < _LARGEST_VALUE, torch.nan)
            self._margins[batch.places] = margins.cpu()
            self._note(batch, interval_leads(self.graph, bounds, self._claims(batch)), 0)

    def _crown(self, places: Tensor, ctx: Context) -> None:
        widest = max(layer.size for layer in self.graph.layers)
        crown = Crown(self.graph, ctx.check)
        for batch in self._batches(places, backend_of(self.device).values_at_once // (_ROWS_AT_LEAST * widest), ctx):
            self._note(batch, crown.leads(self._region(batch), self._claims(batch)), 1)

    def _slopes(self, places: Tensor, ctx: Context) -> None:
        for batch, network, leads in self._reduced(places, _RANGE_STEPS, ctx):
            for place, search in self._optimise(batch, network, leads, ctx):
                self._keep(place, search)

    def _branching(self, places: Tensor, ctx: Context) -> None:
        """Give each image a turn, then a longer one, so that a hopeless one cannot take all the time."""
        waiting = places.tolist()
        turn = _FIRST_TURN
        seconds = ctx.seconds_left
        while waiting:
            unsettled = []
            for place in waiting:
                if self._take_turn(place, math.inf if len(waiting) == 1 else turn, ctx):
                    unsettled.append(place)
                if seconds:
                    ctx.progress(seconds - (ctx.seconds_left or 0), seconds)
            waiting = unsettled
            turn *= _TURN_GROWTH

    def _take_turn(self, place: int, branches: float, ctx: Context) -> bool:
        """Branch on one image. Say whether more of that could settle it."""
        search = self._searches.pop(place, None) or self._new_search(place, ctx)
        if search is None:
            return False
        batch = self.samples.load(torch.tensor([place]), self.model.device)
        while search.visited < branches:
            before = search.visited
            search.step(ctx.check)
            self.branches += search.visited - before
            if search.is_proved:
                self.proved_by[place] = STEPS.index("branching")
                return False
            if search.suspect is not None:
                image = self.threat.project(search.suspect.view_as(batch.x).to(batch.x), batch.x)
                if firmly_wrong(self.model.logits(image), batch.y).item():
                    self.counterexamples[place] = image[0].cpu()
                    return False
            if search.is_stuck:
                return False
        self._keep(place, search)
        return True

    def _new_search(self, place: int, ctx: Context) -> Search | None:
        for batch, network, leads in self._reduced(torch.tensor([place]), _RANGE_STEPS, ctx.without_progress()):
            for _, search in self._optimise(batch, network, leads, ctx):
                return search
        return None

    def _keep(self, place: int, search: Search) -> None:
        if sum(one.nbytes for one in (search, *self._searches.values())) <= _KEPT_BYTES:
            self._searches[place] = search

    def _optimise(self, batch: Batch, network: Reduced, leads: Affine, ctx: Context) -> Iterator[tuple[int, Search]]:
        """Optimise the slopes for each lead, and yield a search for each image that this leaves open."""
        rough = Relaxation(network.rough())
        _, choices = rough.optimised(leads.map(Tensor.float), rough.usual_choices(), _LEAD_STEPS, ctx.check)
        shown = self._note(batch, Relaxation(network).bound(leads, choices), 2)
        for row, place in enumerate(batch.places.tolist()):
            if not self.proved[place]:
                own = slice(row, row + 1)
                rivals = (~shown[row]).nonzero()[:, 0]
                own_leads = leads.map(partial(Tensor.narrow, dim=0, start=row, length=1))
                yield place, Search(network.take(own), own_leads, rivals, choices.map(itemgetter((row, rivals))))

    def _reduced(self, places: Tensor, steps: int, ctx: Context) -> Iterator[tuple[Batch, Reduced, Affine]]:
        """Yield images with their reduced network, and in its terms how far each claim is met."""
        widest = max(layer.size for layer in self.graph.layers)
        relus = sum(layer.size for layer in self.graph.layers if isinstance(layer, Relu))
        rows = max(_ROWS_AT_LEAST, relus, self.graph.layers[-1].size)
        for batch in self._batches(places, backend_of(self.device).values_at_once // (rows * max(rows, widest)), ctx):
            try:
                network, leads = reduce(self.graph, self._region(batch), self._claims(batch), steps, ctx.check)
            except TooLoose:
                self.too_loose[batch.places] = True
                continue
            yield batch, network, leads

    def _batches(self, places: Tensor, size: int, ctx: Context) -> Iterator[Batch]:
        done = 0
        for batch in self.samples.batches(max(1, size), self.model.device, places):
            ctx.check()
            yield batch
            done += len(batch.ids)
            ctx.progress(done, len(places))

    def _region(self, batch: Batch) -> Region:
        return Region.around(batch.x.to(self.device), self.threat)

    def _claims(self, batch: Batch) -> Claims:
        x, labels, margins = (part.to(self.device) for part in (batch.x, batch.y, self._margins[batch.places]))
        is_external = isinstance(self.model.network, ExternalRuntime)
        return claims_for(self.graph, x, labels, margins, self.model.rule, is_external=is_external)

    def _note(self, batch: Batch, leads: Tensor, step: int) -> Tensor:
        """Take bounds [B, R] on how far each claim is met, and say which are proofs. NaN and infinity are none."""
        shown = (leads > 0) & leads.isfinite()
        self.proved_by[batch.places[shown.all(1).cpu()]] = step
        self._shortfall[batch.places] = (-leads).nan_to_num(torch.inf).amax(1).cpu()
        return shown


def prove(model: Classifier, samples: Samples, threat: LpBall, ctx: Context, last_step: str = "crown") -> Tensor:
    """Say which images [N] are proved to keep their label. Give `ctx` a time budget if `last_step` is branching.

    Raises:
        UserError: The model cannot be bounded.
    """
    prover = Prover(model, agreement.checked_graph(model, samples.first(model.device)), samples, threat)
    for step in STEPS[: STEPS.index(last_step) + 1]:
        prover.run(step, torch.ones(len(samples), dtype=torch.bool), ctx)
    return prover.proved
