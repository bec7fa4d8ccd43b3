"""One image under attack, quickly enough to follow a slider. The judge rounds it to the 8-bit image on show."""

import io
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from faultlens.core.base import UserError, brief
from faultlens.core.base.model_names import hardened_twin
from faultlens.core.engine import Batch, Classifier, Context, LpBall
from faultlens.core.engine.balls import LinfBall, budget_ball
from faultlens.core.engine.decision import predicted
from faultlens.core.engine.inspection import cost
from faultlens.core.engine.judge.rounding import round_to_8_bits
from faultlens.core.engine.kinds.generators import Candidates
from faultlens.core.engine.losses import cross_entropy
from faultlens.core.engine.pixels import to_bytes, to_unit
from faultlens.core.engine.speed.tuning import tuned_copy
from faultlens.core.inputs.data.depth import DepthSurvey
from faultlens.core.inputs.data.pictures import open_picture, to_pixels, without_size_warnings
from faultlens.core.inputs.models import zoo
from faultlens.core.methods.attacks.apgd import APGD
from faultlens.core.methods.attacks.fgsm import FGSM
from faultlens.core.methods.attacks.pgd import PGD
from faultlens.core.methods.attacks.square import Square
from faultlens.core.methods.metrics.case_scores import distances, loss_scores
from faultlens.core.methods.metrics.ssim import ssim
from faultlens.core.studies.runner.subject import ModelSubject

Picture = NDArray[np.uint8]
_ATTACKS = {"pgd": PGD(steps=20), "fgsm": FGSM(), "apgd": APGD(steps=20), "square": Square(queries=150)}
_ONE_STEP = _ATTACKS[FGSM.name]
_ON_THE_SHELF = 60
_MAX_STEPS = 40
_FIRM = 0.9  # the probability of an answer that convinces
_MIN_PROBABILITY = 1e-12
# The plane through the image. Its extents are in units of the path's reach.
_ALONG_EXTENT = (-0.4, 1.4)
_ACROSS_EXTENT = (-1, 1)
_MIN_REACH = 1e-3
_JITTER = 1e-4  # gives a straight path a direction across it
_FINE_GRID = 41
_COARSE_GRID = 11


def shelf(subject: ModelSubject, ctx: Context) -> dict[str, Any]:
    """Return some test images to choose from, the clearest example first."""
    few = subject.data.test.split(_ON_THE_SHELF, ctx.rng("shelf"))[0]
    batch = few.load(torch.arange(len(few)), ctx.device)
    logits = torch.cat([subject.model.logits(x) for x in batch.x.split(ctx.batch_size)])
    said = predicted(logits).clamp_min(0)
    labels = batch.y if subject.data.labelled else said
    order = (said != labels).long().argsort(stable=True)  # those that the model has right come first
    if cost.operations(subject.model, batch.x) < cost.SMALL:
        striking = _most_striking(subject, batch.x, labels, logits, ctx)
        order = torch.cat([striking, order[order != striking]])
    return {
        "images": as_pictures(batch.x[order]),
        "ids": [batch.ids[place] for place in order.tolist()],
        "labels": labels[order].tolist(),
        "classes": subject.model.info.classes,
    }


def _most_striking(subject: ModelSubject, x: Tensor, y: Tensor, before: Tensor, ctx: Context) -> Tensor:
    """Return the place [1] of the image that half the usual budget sends to the class it was least taken for.

    A T-shirt that becomes a shirt convinces nobody.
    """
    threat = LinfBall(subject.request.budget / 2)
    after = subject.model.logits(_ATTACKS["pgd"].perturb(tuned_for(subject), x, y, threat, ctx))
    rule = subject.model.rule
    same_class = (y[:, None] == y).float()
    among_its_class = (
        same_class @ rule.probabilities(before).clamp_min(_MIN_PROBABILITY).log() / same_class.sum(1, keepdim=True)
    )
    surprise = -among_its_class.gather(1, predicted(after).clamp_min(0)[:, None])[:, 0]
    firmly = (predicted(before) == y) & (predicted(after) != y) & (rule.confidence(after) > _FIRM)
    name = hardened_twin(subject.request.model)
    if name.partition("@")[0] in zoo.names_by_family().get(subject.data.family or "", ()):
        twin = subject.resources.other_model(name)  # which the page shows beside it, and should have the image right
        firmly &= twin.rule.probabilities(twin.logits(x)).gather(1, y[:, None])[:, 0] > _FIRM
    return (surprise * firmly).argmax()[None]


def uploaded(subject: ModelSubject, ctx: Context, content: bytes) -> tuple[Picture, int]:
    """Return an image file as the model sees it, and the model's own answer, which stands in for its label."""
    channels, height, width = subject.model.info.shape
    steps = subject.model.info.preprocessing
    steps = steps if steps.crop else replace(steps, resize=f"{height}x{width}")
    try:
        with without_size_warnings(), open_picture(io.BytesIO(content)) as image:
            survey = DepthSurvey(subject.request.pixel_max)
            survey.add(image, "It")
            pixels = to_pixels(image, channels, steps, survey.whites())
    except Exception as error:
        raise UserError(f"That file is not an image that can be read. {brief(error, 80)}") from error
    return pixels.numpy(), int(subject.model.predict(to_unit(pixels[None]).to(ctx.device)).clamp_min(0))


def attacked(
    subject: ModelSubject,
    ctx: Context,
    image: Picture,
    label: int,
    attack: str,
    norm: str,
    eps: float,
    target: int | None = None,
) -> dict[str, Any]:
    """Return the image, its attacked form and a noisy form of the same size, with the probabilities for each."""
    x = as_tensor(image, ctx)
    threat = budget_ball(norm, eps)
    changed = _attack(subject, x, label, attack, threat, ctx, target)
    noise = torch.randn(x.shape, generator=ctx.rng("noise")).to(ctx.device)
    noisy = threat.quantize(threat.step(x, noise, eps, around=x), x)
    three = torch.cat([x, changed, noisy])
    sizes = distances(three, x.expand_as(three)) | {"ssim": ssim(three, x.expand_as(three))}
    facts = [{name: float(values[place]) for name, values in sizes.items()} for place in range(3)]
    return {
        "images": as_pictures(three),
        **outputs_of(subject.model, subject.model.logits(three)),
        "facts": facts,
    }


def smallest_budget(
    subject: ModelSubject,
    ctx: Context,
    image: Picture,
    label: int,
    attack: str,
    norm: str,
    budgets: Sequence[float],
    target: int | None = None,
) -> int | None:
    """Return the place of a budget that flips the answer, to any `target`, while the one before it does not."""
    x = as_tensor(image, ctx)

    def flips(place: int) -> bool:
        changed = _attack(subject, x, label, attack, budget_ball(norm, budgets[place]), ctx, target)
        answer = int(subject.model.predict(changed))
        return answer != label and target in (None, answer)

    low = -1
    high = len(budgets)
    while high - low > 1:
        middle = (low + high) // 2
        if flips(middle):
            high = middle
        else:
            low = middle
    return high if high < len(budgets) else None


def path(
    subject: ModelSubject, ctx: Context, image: Picture, label: int, attack: str, norm: str, eps: float
) -> dict[str, Any]:
    """Return the attack's steps, and the loss and the answers on the plane through the image that fits them best."""
    model = subject.model
    x = as_tensor(image, ctx)
    threat = budget_ball(norm, eps)
    steps = _steps_of_attack(subject, x, label, attack, threat, ctx)
    batches = steps.split(ctx.batch_size)
    y = torch.full((len(steps),), label, device=ctx.device)
    scores = [loss_scores(model, batch, x, y[: len(batch)], threat, ctx) for batch in batches]

    changes = (steps - x).flatten(1).cpu()
    along, across = _plane_through(changes, ctx)
    reach = max(float(changes.norm(dim=1).max()), _MIN_REACH)
    side = _FINE_GRID if cost.operations(model, x) < cost.SMALL else _COARSE_GRID
    us = torch.linspace(*_ALONG_EXTENT, side) * reach
    vs = torch.linspace(*_ACROSS_EXTENT, side) * reach
    grid = (us[None, :, None] * along + vs[:, None, None] * across).view(-1, *x.shape[1:])
    on_grid = torch.cat([model.logits((x + batch.to(ctx.device)).clamp(0, 1)) for batch in grid.split(ctx.batch_size)])
    on_path = torch.cat([model.logits(batch) for batch in batches])
    return {
        "images": as_pictures(steps),
        **outputs_of(model, on_path),
        **{name: torch.cat([batch[name] for batch in scores]).cpu().numpy() for name in ("zol", "fol")},
        "along": (changes @ along).numpy(),
        "across": (changes @ across).numpy(),
        "axes": (us.numpy(), vs.numpy()),
        "loss_map": cross_entropy(on_grid, y[:1].expand(len(on_grid))).view(side, side).cpu().numpy(),
        "answer_map": predicted(on_grid).clamp_min(0).view(side, side).cpu().numpy(),
    }


def _steps_of_attack(subject: ModelSubject, x: Tensor, label: int, attack: str, threat: LpBall, ctx: Context) -> Tensor:
    """Return the image, an even sample of those that the attack asks about, and its result."""
    watching = _Watching(tuned_for(subject).network, subject.model.info).to(ctx.device)
    last = _attack(subject, x, label, attack, threat, ctx, searched=watching)
    first = 1 if _ATTACKS[attack] is _ONE_STEP else 0  # it starts by asking about the image itself
    steps = torch.cat([x, *watching.seen[first:-1], last])
    places = np.linspace(0, len(steps) - 1, _MAX_STEPS).round().astype(int)
    return steps[np.unique(places).tolist()]


def _plane_through(changes: Tensor, ctx: Context) -> tuple[Tensor, Tensor]:
    """Return the direction of the last change, and the one across it in which the changes vary most."""
    along = torch.nn.functional.normalize(changes[-1], dim=0)
    rest = torch.cat([changes, _JITTER * torch.randn(1, len(along), generator=ctx.rng("plane"))])
    across = torch.linalg.svd(rest - (rest @ along)[:, None] * along, full_matrices=False).Vh[0]
    return along, across


class _Watching(Classifier):
    """Notes every image that an attack asks about."""

    seen: tuple[Tensor, ...] = ()

    def forward(self, x: Tensor) -> Tensor:
        self.seen += (x.detach().clone(),)
        return super().forward(x)


def tuned_for(subject: ModelSubject) -> Classifier:
    return tuned_copy(subject.model, subject.data.test.first(subject.device))


def _attack(
    subject: ModelSubject,
    x: Tensor,
    label: int,
    attack: str,
    threat: LpBall,
    ctx: Context,
    target: int | None = None,
    searched: Classifier | None = None,
) -> Tensor:
    """Return the 8-bit image. Where rounding would undo a failure, the judge repairs it, as it does for a case."""
    y = torch.tensor([label], device=x.device)
    aimed = replace(_ATTACKS[attack], target=target)
    proposed = threat.enforce(aimed.perturb(searched or tuned_for(subject), x, y, threat, ctx), x)
    rounded = threat.quantize(proposed, x)
    before, after = subject.model.predict(torch.cat([proposed, rounded])).tolist()
    if before == label or after != label:
        return rounded
    first = torch.zeros(1, dtype=torch.long)
    candidates = Candidates(proposed, Batch(x, y, first, ["shown"]), attack)
    failures = round_to_8_bits(subject.model, candidates, proposed, first.to(x.device), threat, ctx)
    return failures.images if len(failures.images) else rounded


def outputs_of(model: Classifier, logits: Tensor) -> dict[str, Any]:
    """Return what a page shows of each image: all probabilities, and the class that the model's rule picks."""
    probabilities = model.rule.probabilities(logits).cpu().numpy()
    return {"probabilities": probabilities, "predictions": predicted(logits).clamp_min(0).tolist()}


def as_tensor(image: Picture, ctx: Context) -> Tensor:
    return to_unit(torch.tensor(image)[None].to(ctx.device))


def as_pictures(x: Tensor) -> Picture:
    return to_bytes(x).cpu().numpy()
