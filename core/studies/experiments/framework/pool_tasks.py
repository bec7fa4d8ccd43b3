"""The tasks that make cases, which several studies then train or test on."""

from functools import partial

from faultlens.core.engine import Context, Generator
from faultlens.core.engine.kinds import registry
from faultlens.core.engine.kinds.selector import Selector
from faultlens.core.methods.attacks.fgsm_pgd import FGSMAndPGD
from faultlens.core.studies.experiments.framework.task import Task, TaskResult
from faultlens.core.studies.experiments.framework.testbed import Testbed

_REPLAY_PASSES = 16  # for each test image


def replay_task(testbed: Testbed) -> Task:
    """Return the task that makes the stored failures on which `replayed` is measured."""
    return Task("replay", _replay, _REPLAY_PASSES * len(testbed.test))


def _replay(testbed: Testbed, ctx: Context) -> TaskResult:
    pool, _ = testbed.attack(testbed.model, FGSMAndPGD(), testbed.test, ctx.child("replay"))
    return TaskResult(tensors=pool.tensors())


def pool_task(
    name: str, seeds: int, testbed: Testbed, selectors: tuple[Selector, ...] = (), split: str = "train"
) -> Task:
    generator = registry.build(["attack", "fuzzer"], name, {})
    assert isinstance(generator, Generator)
    work = partial(make_pool, generator, seeds, selectors, split)
    count = min(seeds, len(getattr(testbed, split)))
    return Task(f"{name}-{split}", work, count * generator.passes(testbed.data.shape))


def make_pool(
    generator: Generator, seeds: int, selectors: tuple[Selector, ...], split: str, testbed: Testbed, ctx: Context
) -> TaskResult:
    """Run the generator on a random `seeds` images of the split."""
    images, _ = getattr(testbed, split).split(seeds, ctx.rng("seeds"))
    pool, _ = testbed.attack(testbed.model, generator, images, ctx, selectors)
    return TaskResult(tensors=pool.tensors())
