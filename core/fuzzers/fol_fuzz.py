"""RobOT's fuzzer."""

from collections import deque
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.autograd.graph import Node
from torch.nn.attention import SDPBackend, sdpa_kernel

from faultlens.core.base.method import option
from faultlens.core.base.presets import PaperSettings, paper_settings
from faultlens.core.coverage.nc import NC
from faultlens.core.engine.balls import (
    L2Ball,
    LpBall,
    RelativeL2Ball,
)
from faultlens.core.engine.classifier import Classifier
from faultlens.core.engine.losses import cross_entropy, input_gradient
from faultlens.core.engine.methods.registry import register
from faultlens.core.engine.pixels import per_image
from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.samples import Batch
from faultlens.core.engine.speed.tuning import tuned_copy
from faultlens.core.fuzzers.fuzzer import Campaign, Fuzzer, Item, Mutants

_L2 = L2Ball(1.0)
_DIFFERENCE_STEP = 0.01  # in L2


def objective(
    model: Classifier, x: Tensor, classes: Tensor, weight: float, ctx: Context
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the logits, FOL and the gradient of Σ p(runners-up) - p(own) + weight·FOL, for `classes` [N, k].

    FOL is itself a gradient's length, so this differentiates twice. The fused attention kernels cannot be, so
    attention is computed plainly; for any other such operation, a difference of two gradients stands in.
    """
    try:
        with sdpa_kernel(SDPBackend.MATH):
            return _differentiated_twice(model, x, classes, weight)
    except RuntimeError as error:
        if "not implemented" not in str(error):
            raise
    ctx.warn("The model has an operation with no known second derivative, so FOL's gradient is a finite difference.")
    logits, slope = input_gradient(model, x, classes[:, 0], ctx, cross_entropy)
    ahead = input_gradient(model, x + _DIFFERENCE_STEP * _L2.direction(slope), classes[:, 0], ctx, cross_entropy)[1]
    climb = input_gradient(model, x, classes, ctx, _rivals_share)[1]
    return logits, _length(slope), climb + weight * (ahead - slope) / _DIFFERENCE_STEP


def _differentiated_twice(
    model: Classifier, x: Tensor, classes: Tensor, weight: float
) -> tuple[Tensor, Tensor, Tensor]:
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        logits = model(x)
        if not logits.requires_grad:
            return logits, torch.zeros_like(logits[:, 0]), torch.zeros_like(x)
        if _has_hand_written_backward(logits):
            raise NotImplementedError("not implemented: the second derivative of a hand-written backward")
        (slope,) = torch.autograd.grad(cross_entropy(logits, classes[:, 0]).sum(), x, create_graph=True)
        fol, value = _length(slope), _rivals_share(logits, classes)
        (gradient,) = torch.autograd.grad((value + weight * fol if weight else value).sum(), x)
    return logits.detach(), fol.detach(), gradient.nan_to_num(0, 0, 0)


def _has_hand_written_backward(output: Tensor) -> bool:
    """Look for a model's own `autograd.Function`, whose missing second derivative torch would take for zero."""
    waiting: list[Node | None] = [output.grad_fn]
    seen: set[Node] = set()
    while waiting:
        node = waiting.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        function = getattr(node, "_forward_cls", None)
        if function and not function.__module__.startswith(("faultlens.", "torch.")):
            return True
        waiting.extend(earlier for earlier, _ in node.next_functions)
    return False


def _length(slope: Tensor) -> Tensor:
    return (slope * _L2.direction(slope.detach())).flatten(1).sum(1)  # without squares, which would underflow


def _rivals_share(logits: Tensor, classes: Tensor) -> Tensor:
    p = logits.softmax(1)
    # The other classes' sum is 1 - p(own), but keeps its precision when the model is confident.
    return p.gather(1, classes[:, 1:]).sum(1) + p.scatter(1, classes[:, :1], 0.0).sum(1)


@register
class FOLFuzz(Fuzzer):
    """Climbs towards the runner-up classes and a higher FOL, and keeps the mutants that set a new FOL record.

    Distance is measured from the original seed. A step is never shorter than `least_step`: on a confident model the
    paper's steps are too short to change an 8-bit pixel.
    """

    name, title, paper, usual_iterations = "fol-fuzz", "FOL-Fuzz", "Wang et al., RobOT, algorithm 3", 50
    classes: int = option(5, low=2, help="The likeliest classes that the objective uses.")
    weight: float = option(1.0, low=0, title="Weight of FOL", help="The weight of FOL in the objective.")
    steps: int = option(3, low=1, help="Gradient steps from each queue entry.")
    rate: float = option(0.1, low=0, title="Step size", help="The step, as a multiple of the gradient.")
    least_step: float = option(0.3, low=0, help="The shortest step, in L2. The paper has none.")
    least_gradient: float = option(0.0, low=0, help="Leave seeds whose FOL is no higher. RobOT's code has 0.001.")
    converged: float = option(1e-18, low=0, help="A mutant is also kept if its FOL is below this.")

    @classmethod
    def presets(cls) -> list[PaperSettings]:
        return [paper_settings("robot", least_step=0.0, least_gradient=1e-3)]

    @property
    def own_threat(self) -> LpBall:
        return RelativeL2Ball(0.5)

    def passes(self, shape: tuple[int, ...]) -> float:
        return 3 * (self.steps + 1) * min(self.iterations or 15, 15)

    def start(self, model: Classifier, x: Tensor, threat: LpBall, ctx: Context) -> Campaign:
        campaign = Campaign(model, NC(), x, threat, ctx)
        campaign.model = tuned_copy(model, x)
        return campaign

    def fuzz(self, campaign: Campaign, seeds: Batch, ctx: Context) -> Iterator[list[Mutants]]:
        model, weight = campaign.model, self.weight * self.guided
        logits = model.logits(seeds.x)
        classes = logits.topk(min(self.classes, logits.shape[1])).indices
        _, fol, gradient = objective(model, seeds.x, classes, weight, ctx)
        best, rng = torch.zeros_like(fol), ctx.rng("steps")
        worth = (fol > self.least_gradient).tolist()
        queues = [deque([(Item(x), slope)] * go) for x, slope, go in zip(seeds.x, gradient, worth, strict=True)]
        while active := [row for row, queue in enumerate(queues) if queue]:
            parents, slopes = zip(*(queues[row].popleft() for row in active), strict=True)
            rows, found = torch.tensor(active, device=ctx.device), []
            x, gradient, origin = torch.stack([parent.image for parent in parents]), torch.stack(slopes), seeds.x[rows]
            for step in range(1, self.steps + 1):
                jitter, coin = torch.rand(2, len(rows), generator=rng).to(ctx.device)
                length = (self.rate * _L2.size(gradient)).clamp_min(self.least_step) * (0.5 + jitter)
                x = campaign.confine(x + per_image(length) * _L2.direction(gradient), origin)
                logits, fol, gradient = objective(model, x, classes[rows], weight, ctx)
                inside, record = campaign.threat.contains(x, origin), fol > best[rows]
                kept = inside & (record | (fol < self.converged) if self.guided else coin < 0.5)
                best[rows] = torch.where(inside & record, fol, best[rows])
                chains = [(*parent.chain, f"{step} FOL step{'s' * (step > 1)}") for parent in parents]
                for place in kept.nonzero()[:, 0].tolist():
                    queues[active[place]].append((Item(x[place], chains[place]), gradient[place]))
                found.append(Mutants(rows, x, inside & (logits.argmax(1) != seeds.y[rows]), chains.__getitem__))
            campaign.tracker.add(campaign.observe(x, ctx)[1])
            yield found
