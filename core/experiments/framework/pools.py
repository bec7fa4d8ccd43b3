"""The parts that make cases, which several studies then train or test on."""

from functools import partial

from faultlens.core.attacks.fgsm_pgd import FGSMAndPGD
from faultlens.core.engine.methods import registry
from faultlens.core.engine.methods.kinds import Generator, Selector
from faultlens.core.engine.runtime.context import Context
from faultlens.core.experiments.framework.testbed import Part, Result, Testbed


def replay_part(testbed: Testbed) -> Part:
    """Return the part that makes the stored failures on which `replayed` is measured."""
    return Part("replay", _replay, 16 * len(testbed.test))


def _replay(testbed: Testbed, ctx: Context) -> Result:
    return Result(tensors=testbed.attack(testbed.model, FGSMAndPGD(), testbed.test, ctx.child("replay"))[0])


def pool_part(
    name: str, seeds: int, testbed: Testbed, selectors: tuple[Selector, ...] = (), split: str = "train"
) -> Part:
    generator = registry.build(["attack", "fuzzer"], name, {})
    assert isinstance(generator, Generator)
    work = partial(_pool, generator, seeds, selectors, split)
    return Part(
        f"{name}-{split}", work, min(seeds, len(getattr(testbed, split))) * generator.passes(testbed.data.shape)
    )


def _pool(
    generator: Generator, seeds: int, selectors: tuple[Selector, ...], split: str, testbed: Testbed, ctx: Context
) -> Result:
    images = getattr(testbed, split).split(seeds, ctx.rng("seeds"))[0]
    return Result(tensors=testbed.attack(testbed.model, generator, images, ctx, selectors)[0])
