from itertools import product

import torch

from faultlens.core.engine.judge.outcome import Outcome, success_rate


def counts(rate):
    return rate["count"], rate["total"]


def outcome_of(**images):
    """Return an outcome with so many images of each fate."""
    fates = [fate for fate, count in images.items() for _ in range(count)]

    def among(*chosen):
        return torch.tensor([fate in chosen for fate in fates])

    return Outcome(
        right=~among("wrong"),
        unfit=among("unfit"),
        broken=among("broken", "broken_early"),
        reached=among("broken_early"),
        finished=among("broken", "survived"),
    )


def test_each_fate_counts_in_its_own_figures():
    outcome = outcome_of(wrong=1, unfit=2, broken=4, broken_early=8, survived=16, cut_off=32)
    assert counts(outcome.clean) == (62, 63) and counts(outcome.success) == (12, 60)
    assert counts(outcome.survived) == (16, 63) and outcome.untested == 32


def test_before_the_attack_nothing_is_broken_and_nothing_has_survived():
    right, unfit = torch.tensor(list(product([True, False], repeat=2))).T
    outcome = Outcome.before_attack(right, unfit)
    assert outcome.seeds.tolist() == [False, True, False, False] and outcome.untested == 1
    assert not (outcome.broken | outcome.reached | outcome.survivors).any()


def test_a_search_that_tested_no_seed_has_no_rate():
    assert counts(success_rate(0, seeds=5, untested=5)) == (0, 0)
    assert counts(success_rate(0, seeds=5, untested=4)) == (0, 5)


def test_a_saved_outcome_comes_back_whole():
    saved = outcome_of(wrong=1, broken=2, broken_early=1, survived=1)
    vars(saved).update(aimed=True, stored=2, lost_to_rounding=1, seeds_done=3, seconds=1.5, pairs={(0, 1), (2, 0)})
    restored = Outcome.before_attack(saved.right, saved.unfit)
    restored.restore(saved.state())
    for name, value in vars(saved).items():
        found = getattr(restored, name)
        assert torch.equal(found, value) if torch.is_tensor(value) else found == value, name
