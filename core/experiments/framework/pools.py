"""The parts that make cases, which several studies then train or test on."""

from functools import partial

from faultlens.core.attacks.fgsm_pgd import FGSMAndPGD
from faultlens.core.engine.methods import registry
from faultlens.core.engine.methods.kinds import Generator, Selector
from faultlens.core.engine.runtime.context import Context
from faultlens.core.experiments.framework.testbed import Lab, Part, Result


def replay_part(lab: Lab) -> Part:
    """Return the part that makes the stored failures on which `replayed` is measured."""
    return Part("replay", _replay, 16 * len(lab.test))


def _replay(lab: Lab, ctx: Context) -> Result:
    return Result(tensors=lab.attack(lab.model, FGSMAndPGD(), lab.test, ctx.child("replay"))[0])


def pool_part(name: str, seeds: int, lab: Lab, selectors: tuple[Selector, ...] = (), split: str = "train") -> Part:
    generator = registry.build(["attack", "fuzzer"], name, {})
    assert isinstance(generator, Generator)
    work = partial(_pool, generator, seeds, selectors, split)
    return Part(f"{name}-{split}", work, min(seeds, len(getattr(lab, split))) * generator.passes(lab.data.shape))


def _pool(
    generator: Generator, seeds: int, selectors: tuple[Selector, ...], split: str, lab: Lab, ctx: Context
) -> Result:
    images = getattr(lab, split).split(seeds, ctx.rng("seeds"))[0]
    return Result(tensors=lab.attack(lab.model, generator, images, ctx, selectors)[0])
