"""Images of one pixel, in grey levels, and a model that says class 1 above a threshold."""

from collections import Counter

import pytest
import torch
from helpers import Around, linear_network, linear_problem, samples_of, wrap

from faultlens.core.engine.balls import LinfBall
from faultlens.core.engine.judge import driver
from faultlens.core.engine.judge.rounding import round_to_8_bits
from faultlens.core.engine.kinds.generators import Candidates
from faultlens.core.engine.runtime.context import Context
from faultlens.core.methods.attacks.fgsm import FGSM


def pixels(levels):
    return torch.tensor(levels).view(-1, 1, 1, 1) / 255


def above(threshold):
    return linear_network([[0.0], [255.0]], [float(threshold), 0.0])


def rounded(network, seeds, found, eps=50, rows=None, chains=None):
    ctx, model = Context(), wrap(network, (1, 1, 1), 2)
    (batch,) = samples_of(pixels(seeds), torch.zeros(len(seeds), dtype=torch.long)).batches(len(seeds), ctx.device)
    candidates = Candidates(pixels(found), batch, "given", chains=chains)
    chosen = torch.tensor(rows or range(len(seeds)))
    return round_to_8_bits(model, candidates, candidates.images, chosen, LinfBall(eps / 255), ctx)


def test_a_failure_that_rounding_undoes_is_repaired_by_the_least_step_and_the_others_stay():
    failures = rounded(above(110.2), seeds=[100, 101], found=[110.3, 114.6])
    assert torch.equal(failures.images, pixels([111, 115])) and failures.repaired.tolist() == [True, False]
    assert failures.logits[:, 1].tolist() == pytest.approx([111, 115])
    assert failures.seed_logits[:, 1].tolist() == pytest.approx([100, 101])


def test_a_failure_with_no_grey_level_in_its_budget_is_dropped():
    failures = rounded(above(110.2), seeds=[100, 101], found=[110.3, 110.3], eps=10.5)
    assert failures.seed_ids == ["test/1"] and torch.equal(failures.images, pixels([111]))


def test_a_repair_goes_ten_grey_levels_and_no_further():
    assert rounded(above(110.5), seeds=[90, 90], found=[100, 101]).seed_ids == ["test/1"]


def test_a_failure_too_narrow_to_hold_on_another_device_is_made_firm():
    assert torch.equal(rounded(above(109.999), seeds=[100], found=[110]).images, pixels([111]))


def test_a_seed_is_stored_rounded_and_dropped_if_that_makes_it_wrong():
    failures = rounded(above(110.8), seeds=[110.7, 100.4], found=[120, 120])
    assert failures.seed_ids == ["test/1"] and torch.equal(failures.seeds, pixels([100]))


def test_an_answer_of_nan_is_no_case():
    network = Around(above(110), after=lambda z: z.masked_fill(z > 130, torch.nan))
    assert rounded(network, seeds=[100, 100], found=[140, 120]).seed_ids == ["test/1"]


def test_each_case_keeps_its_own_seed_and_chain():
    failures = rounded(above(110), [100, 10, 102, 103], [120, 20, 122, 123], rows=[1, 2, 3], chains=list("abcd"))
    assert failures.seed_ids == ["test/2", "test/3"] and failures.chains == ["c", "d"]
    assert torch.equal(failures.seeds, pixels([102, 103])) and torch.equal(failures.images, pixels([122, 123]))


def test_a_case_is_named_after_its_seed_and_a_fuzzers_also_after_its_pixels():
    """Verdicts are filed under these names. The ending is the 6-byte BLAKE2b of the one byte 120."""
    assert rounded(above(110), [100], [120]).names == ["test/0#given"]
    assert rounded(above(110), [100], [120], chains=["a"]).names == ["test/0#given-0a7651f82b16"]


def test_the_original_sees_every_stored_image_and_seed_bit_for_bit_and_only_once():
    network, x, y = linear_problem(count=200)
    model = wrap(network, x.shape[1:], 3)
    asked = Counter()
    logits = model.logits
    model.logits = lambda images: (asked.update(image.numpy().tobytes() for image in images), logits(images))[1]
    for eps in (8 / 255, 8.4 / 255):  # FGSM lands on grey levels, and between them
        asked.clear()
        stored = []
        driver.generate(model, FGSM(), samples_of(x, y), LinfBall(eps), Context(), driver.FailureSink(stored.append))
        (found,) = stored
        assert len(found.labels) > 20
        assert {asked[image.numpy().tobytes()] for image in [*found.images, *found.seeds]} == {1}
        assert (asked.total() == 2 * len(x)) == (eps == 8 / 255)
        torch.testing.assert_close((found.logits, found.seed_logits), (network(found.images), network(found.seeds)))
