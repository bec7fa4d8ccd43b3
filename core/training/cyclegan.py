"""Trains CAGFuzz's CycleGAN, on images alone, with the least-squares losses of the paper's code."""

from collections.abc import Callable, Iterator
from itertools import chain, count

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.samples import Samples
from faultlens.core.models.cyclegan import CycleGAN, discriminator, padded
from faultlens.core.training.progress import Clock

_CYCLE_WEIGHT, _REPORTS, _SIDE = 10, 20, 32


def train_cyclegan(
    images: Samples, steps: int, batch: int, rate: float, ctx: Context, show: Callable[[CycleGAN], None]
) -> CycleGAN:
    """Return the generators. Large images are learnt from in random patches. `show` is called now and then."""
    layout = {"device": ctx.device, "memory_format": torch.channels_last}
    gan: CycleGAN = CycleGAN(images.shape[0]).to(**layout)  # type: ignore[call-overload]
    judges = nn.ModuleList(discriminator(images.shape[0]) for _ in "XY").to(**layout)  # type: ignore[call-overload]
    optimisers = [torch.optim.Adam(part.parameters(), rate, betas=(0.5, 0.999), fused=True) for part in (gan, judges)]
    halves = [
        _endless(half, batch, ctx.child(side))
        for side, half in enumerate(images.split(len(images) // 2, ctx.rng("halves")))
    ]
    clock, ctx = Clock(steps, ctx.seconds_left), ctx.within(None)
    sums, since, reports = torch.zeros(3, device=ctx.device), 0, 0
    for x, y in zip(*halves, strict=False):
        ctx.check()
        done = clock.tick()
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = rate * min(1.0, 2 * (1 - done))  # level, then falling to zero
        sums, since = sums + _step(gan, judges, optimisers, x, y), since + 1
        ctx.progress(done, 1)
        over = clock.over
        if over or done * _REPORTS >= reports + 1:
            losses = dict(zip(("cycle", "generators", "discriminators"), (sums / since).tolist(), strict=True))
            ctx.record("gan", *({"step": clock.step, "loss": name, "value": value} for name, value in losses.items()))
            sums, since, reports = torch.zeros_like(sums), 0, int(done * _REPORTS)
            show(gan)
        if over:
            break
    return gan.requires_grad_(False)


def _endless(images: Samples, batch: int, ctx: Context) -> Iterator[Tensor]:
    orders = (torch.randperm(len(images), generator=ctx.rng(epoch)) for epoch in count())
    rng = ctx.rng("patches")
    for x, *_ in chain.from_iterable(images.batches(batch, ctx.device, order) for order in orders):
        top, left = (int(torch.randint(max(1, side - 2 * _SIDE + 1), (), generator=rng)) for side in x.shape[2:])
        yield padded(x[:, :, top : top + 2 * _SIDE, left : left + 2 * _SIDE])


def _step(gan: CycleGAN, judges: nn.ModuleList, optimisers: list[torch.optim.Adam], x: Tensor, y: Tensor) -> Tensor:
    as_y, same_y = gan.there(torch.cat([x, y])).split([len(x), len(y)])
    as_x, same_x, x_again = gan.back(torch.cat([y, x, as_y])).split([len(y), len(x), len(x)])
    cycle = F.l1_loss(x_again, x) + F.l1_loss(gan.there(as_x), y)
    judges.requires_grad_(False)
    fooling = (judges[0](as_x) - 1).square().mean() + (judges[1](as_y) - 1).square().mean()
    making = fooling + _CYCLE_WEIGHT * cycle + F.l1_loss(same_x, x) + F.l1_loss(same_y, y)
    _descend(optimisers[0], making)
    judges.requires_grad_(True)
    judging = x.new_zeros(())
    for judge, real, fake in zip(judges, (x, y), (as_x, as_y), strict=True):
        on_real, on_fake = judge(torch.cat([real, fake.detach()])).split([len(real), len(fake)])
        judging = judging + ((on_real - 1).square().mean() + on_fake.square().mean()) / 2
    _descend(optimisers[1], judging)
    return torch.stack([cycle, fooling, judging]).detach()


def _descend(optimiser: torch.optim.Adam, loss: Tensor) -> None:
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
