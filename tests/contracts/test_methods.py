"""What every registered method must do. A new one is covered unasked."""

import json
from types import SimpleNamespace

import pytest
import torch
from helpers import samples_of, small_problem, wrap

from faultlens.core.base.errors import Cancelled
from faultlens.core.base.options import resolve
from faultlens.core.engine.balls import L2Ball, LinfBall
from faultlens.core.engine.kinds import registry
from faultlens.core.engine.kinds.generators import BatchSearch, Generator
from faultlens.core.engine.runtime.context import Context, Journal

EVERY = pytest.mark.parametrize("kind", registry.classes(), ids=lambda kind: f"{kind.kind}-{kind.name}")
GENERATORS = [kind for kind in registry.classes() if issubclass(kind, Generator)]
THREATS = [LinfBall(0.05), L2Ball(0.4)]


def quick(kind):
    """Return the method with few steps."""
    small = {
        "steps": 6,
        "queries": 30,
        "iterations": 3,
        "searches": 2,
        "mutants": 3,
        "features": "any",
        "similarity": 0,
    }
    return kind(**{name: value for name, value in small.items() if name in kind.__dataclass_fields__})


def proposals(kind, threat, **settings):
    network, x, y = small_problem(count=10)
    model, before = wrap(network, x.shape[1:], 3), x.clone()
    resources = SimpleNamespace(data=SimpleNamespace(family=None, name=""), other_model=lambda *_, **__: model)
    weights = model.fingerprint()
    if not kind.takes_budget:
        threat = quick(kind).threat_for(x.shape[1:], threat)
    found = list(quick(kind).propose(model, samples_of(x, y), threat, Context(resources=resources, **settings)))
    assert model.fingerprint() == weights and torch.equal(x, before)
    proposed, seeds = torch.cat([part.images for part in found]), torch.cat([part.seeds.x for part in found])
    assert kind.takes_budget or threat.contains(proposed, seeds).all()
    return threat.render(proposed, seeds), seeds


@EVERY
def test_options_survive_json(kind):
    usual = registry.build([kind.kind], kind.name, {})
    assert usual == kind() or () in vars(kind()).values()  # which stands for every check, or every strategy
    options = json.loads(json.dumps(registry.options_of(usual)))
    assert registry.build([kind.kind], kind.name, options) == usual
    if kind.kind == "study":
        assert resolve(registry.schemas(), kind.name, {}) == options == resolve(registry.schemas(), kind.name, options)


@EVERY
def test_the_method_and_its_options_are_explained(kind):
    (schema,) = (one for one in registry.schemas() if (one["kind"], one["name"]) == (kind.kind, kind.name))
    assert schema["summary"].endswith((".", "?")) and all(option["help"] for option in schema["options"])


@pytest.mark.parametrize("threat", THREATS, ids=lambda threat: threat.norm)
@pytest.mark.parametrize("kind", GENERATORS)
def test_the_same_seed_gives_the_same_images_within_the_threat(kind, threat):
    state = torch.get_rng_state()
    images, seeds = proposals(kind, threat)
    assert torch.equal(images, proposals(kind, threat)[0])
    assert images.min() >= 0 and images.max() <= 1
    assert not kind.takes_budget or (threat.size(images - seeds) <= threat.eps + 1e-5).all()
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("kind", [kind for kind in GENERATORS if issubclass(kind, BatchSearch)])
def test_the_batch_size_changes_no_attack(kind):
    torch.testing.assert_close(
        proposals(kind, THREATS[0], batch_size=3)[0], proposals(kind, THREATS[0])[0], atol=1e-3, rtol=0
    )


@pytest.mark.parametrize("kind", GENERATORS)
def test_a_cancel_is_honoured(kind):
    with pytest.raises(Cancelled):
        proposals(kind, THREATS[0], journal=Journal(is_cancelled=lambda: True))


def test_a_hyphen_in_a_methods_name_survives_in_an_options_key():
    options = resolve(registry.schemas(), "selection", {"km-st.sections": 7, "train-images": 50})
    assert (options["strategies.km-st.sections"], options["train_images"]) == (7, 50)
