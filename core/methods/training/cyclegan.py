"""Trains CAGFuzz's CycleGAN, on images alone, with the least-squares losses of the paper's code."""

from collections.abc import Callable, Iterator
from itertools import count

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from faultlens.core.engine import Context, Samples
from faultlens.core.inputs.models.cyclegan import CycleGAN, discriminator, padded
from faultlens.core.methods.training.clock import TrainingClock

_CYCLE_WEIGHT = 10
_ADAM_BETAS = (0.5, 0.999)
_PATCH_SIDE = 64
_REPORTS = 20
_LOSSES = ("cycle", "generators", "discriminators")


def train_cyclegan(
    halves: tuple[Samples, Samples], steps: int, batch: int, rate: float, ctx: Context, show: Callable[[CycleGAN], None]
) -> CycleGAN:
    """Return the generators from each half to the other. Large images are learnt from in random patches.

    `show` is called now and then.
    """
    channels = halves[0].shape[0]
    gan = CycleGAN(channels)
    discriminators = nn.ModuleList([discriminator(channels), discriminator(channels)])
    for part in (gan, discriminators):
        part.to(device=ctx.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimisers = [
        torch.optim.Adam(part.parameters(), rate, betas=_ADAM_BETAS, fused=True) for part in (gan, discriminators)
    ]
    streams = [_endless(half, batch, ctx.child(side)) for side, half in enumerate(halves)]
    clock = TrainingClock(steps, ctx.seconds_left)
    ctx = ctx.within(None)
    sums = torch.zeros(len(_LOSSES), device=ctx.device)
    steps_summed = 0
    reports = 0
    for x, y in zip(*streams, strict=False):
        ctx.check()
        done = clock.tick()
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = rate * min(1.0, 2 * (1 - done))  # level, then falling to zero
        sums = sums + _step(gan, discriminators, optimisers, x, y)
        steps_summed += 1
        ctx.progress(done, 1)
        over = clock.over
        if over or done * _REPORTS >= reports + 1:
            means = zip(_LOSSES, (sums / steps_summed).tolist(), strict=True)
            ctx.record("gan", *({"step": clock.step, "loss": name, "value": value} for name, value in means))
            sums = torch.zeros_like(sums)
            steps_summed = 0
            reports = int(done * _REPORTS)
            show(gan)
        if over:
            break
    return gan.requires_grad_(False)


def _endless(images: Samples, size: int, ctx: Context) -> Iterator[Tensor]:
    """Yield batches of patches, epoch after epoch."""
    rng = ctx.rng("patches")
    for epoch in count():
        order = torch.randperm(len(images), generator=ctx.rng(epoch))
        for batch in images.batches(size, ctx.device, order):
            rows = _random_stretch(batch.x.shape[2], rng)
            columns = _random_stretch(batch.x.shape[3], rng)
            yield padded(batch.x[:, :, rows, columns])


def _random_stretch(side: int, rng: torch.Generator) -> slice:
    start = int(torch.randint(max(1, side - _PATCH_SIDE + 1), (), generator=rng))
    return slice(start, start + _PATCH_SIDE)


def _step(
    gan: CycleGAN, discriminators: nn.ModuleList, optimisers: list[torch.optim.Adam], x: Tensor, y: Tensor
) -> Tensor:
    """Train the generators and then the discriminators on a batch of each half, and return the `_LOSSES`."""
    gan_optimiser, discriminator_optimiser = optimisers
    as_y, same_y = gan.there(torch.cat([x, y])).split([len(x), len(y)])
    as_x, same_x, x_again = gan.back(torch.cat([y, x, as_y])).split([len(y), len(x), len(x)])
    cycle = F.l1_loss(x_again, x) + F.l1_loss(gan.there(as_x), y)
    discriminators.requires_grad_(False)
    fooling = (discriminators[0](as_x) - 1).square().mean() + (discriminators[1](as_y) - 1).square().mean()
    _descend(gan_optimiser, fooling + _CYCLE_WEIGHT * cycle + F.l1_loss(same_x, x) + F.l1_loss(same_y, y))

    discriminators.requires_grad_(True)
    telling_apart = x.new_zeros(())
    for network, real, fake in zip(discriminators, (x, y), (as_x, as_y), strict=True):
        on_real, on_fake = network(torch.cat([real, fake.detach()])).split([len(real), len(fake)])
        telling_apart = telling_apart + ((on_real - 1).square().mean() + on_fake.square().mean()) / 2
    _descend(discriminator_optimiser, telling_apart)
    return torch.stack([cycle, fooling, telling_apart]).detach()


def _descend(optimiser: torch.optim.Adam, loss: Tensor) -> None:
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
