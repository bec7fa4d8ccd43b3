import pytest
from helpers import Around, small_problem, warned, wrap

import faultlens
from faultlens.core.engine.runtime.context import Context
from faultlens.core.engine.speed import mixed


@pytest.fixture(autouse=True)
def any_processor(monkeypatch):
    monkeypatch.setattr(mixed, "_has_bfloat16", lambda device: True)


def test_close_calls_get_the_exact_logits():
    network, x, _ = small_problem(count=2000)
    model = wrap(network, x.shape[1:], 3)
    exact = model.logits(x)
    found = mixed._Mixed(model).logits(x)
    best = exact.topk(2).values
    redone = (found - exact).abs().amax(1) < 1e-5
    gaps = (best[:, 0] - best[:, 1]) / exact.abs().amax(1)
    assert redone.any() and gaps[redone].median() < 0.05 < gaps[~redone].median()


def test_a_mixed_search_breaks_as_many_images():
    plain, rough = (faultlens.generate(limit=200, eps=8 / 255, options={"mixed": on}) for on in (False, True))
    assert not warned(rough, "16 bits") and not plain.cases().table["zol"].equals(rough.cases().table["zol"])
    assert rough.summary["broken"]["count"] == pytest.approx(plain.summary["broken"]["count"], abs=1)


def test_a_model_that_16_bits_would_blur_is_searched_in_32():
    network, x, _ = small_problem()
    model = wrap(Around(network, after=lambda z: z + 300 - 300), x.shape[1:], 3)
    ctx = Context()
    assert mixed.in_mixed_precision(model, x, ctx) is model and ctx.journal.warnings == [mixed.UNSUITED]
