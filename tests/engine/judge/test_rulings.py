"""What the driver makes of given proposals. Images are one pixel, in grey levels, and the clock is the test's own."""

from types import SimpleNamespace

import pytest
import torch
from helpers import linear_network, samples_of, wrap

from faultlens.core.base.errors import BudgetSpent, Cancelled
from faultlens.core.engine.balls import LinfBall
from faultlens.core.engine.judge import driver
from faultlens.core.engine.kinds.generators import Candidates, Generator
from faultlens.core.engine.runtime import checkpoints, context
from faultlens.core.engine.runtime.checkpoints import CheckpointFolder
from faultlens.core.engine.runtime.context import Context, Journal

# Class 0 up to level 110, class 1 up to 130, and class 2 above.
MODEL = wrap(linear_network([[0.0], [255.0], [510.0]], [0.0, -110.5, -241.0]), (1, 1, 1), 3)
NAN = torch.nan


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    clock = SimpleNamespace(now=1000.0, monotonic=lambda: clock.now)
    for module in (driver, context, checkpoints):
        monkeypatch.setattr(module, "time", clock)
    return clock


def pixels(levels):
    return torch.tensor(levels).view(-1, 1, 1, 1) / 255


def dark(*levels):
    """Return images that are all labelled 0."""
    return samples_of(pixels(levels), torch.zeros(len(levels), dtype=torch.long))


def offer(seeds, levels, **extras):
    """Propose a level for each of some seeds, given as pairs of the seed's position and the level."""
    batch = seeds.load(torch.tensor([row for row, _ in levels], dtype=torch.long), torch.device("cpu"))
    return Candidates(pixels([level for _, level in levels]), batch, "given", **extras)


def judge(script, samples, ctx=None, fuzzer=False, place=None, **flags):
    """Return the outcome of the proposals that `script(seeds, ctx)` yields, and the batches of failures stored."""

    class Scripted(Generator):
        runs_campaign = fuzzer

        def propose(self, model, seeds, threat, ctx):
            yield from script(seeds, ctx)

    stored = []
    sink = driver.FailureSink(stored.append, place)
    return driver.generate(MODEL, Scripted(), samples, LinfBall(50.9 / 255), ctx or Context(), sink, **flags), stored


def one_by_one(clock, asked, seconds=1.0, stop_at=None):
    """Return a script that takes `seconds` to break each seed, and notes which it was asked for."""

    def script(seeds, ctx):
        for row, name in enumerate(seeds.ids):
            ctx.check()
            if len(asked) == stop_at:
                raise Cancelled
            asked.append(name)
            clock.now += seconds
            yield offer(seeds, [(row, 120)])

    return script


def watched(**settings):
    shown = []
    return shown, Context(journal=Journal(on_progress=lambda share, stage: shown.append(share)), **settings)


def test_predictions_keep_their_order_across_batches_and_nan_is_no_class():
    shown, ctx = watched(batch_size=2)
    samples = dark(140, 100, 120, NAN, 100)
    assert driver.predict(MODEL, samples, ctx).tolist() == [2, 0, 1, -1, 0] and shown == [0.4, 0.8, 1]
    accuracy = driver.accuracy(MODEL, samples, ctx)
    assert (accuracy["count"], accuracy["total"]) == (2, 5)


def test_predicting_stops_at_a_cancel():
    with pytest.raises(Cancelled):
        driver.predict(MODEL, dark(100), Context(journal=Journal(is_cancelled=lambda: True)))


def test_each_ruling_goes_to_its_own_image_although_wrong_ones_were_left_out():
    def script(seeds, ctx):
        yield offer(seeds, [(0, 140), (1, 120), (2, 105), (3, 200)], targets=torch.tensor([2] * 4))

    outcome, stored = judge(script, dark(125, 100, 101, 102, 10))  # the last would have to leave its budget
    assert outcome.broken.tolist() == [False, True, True, False, False]
    assert outcome.reached.tolist() == [False, True, False, False, False] and outcome.aimed
    assert outcome.survivors.tolist() == [False, False, False, True, True]
    assert stored[0].seed_ids == ["test/1", "test/2"]
    assert (outcome.stored, outcome.lost_to_rounding, outcome.duplicates, outcome.pairs) == (2, 0, 0, {(0, 1), (0, 2)})


def test_an_untargeted_search_reaches_no_target():
    outcome, _ = judge(lambda seeds, ctx: [offer(seeds, [(0, 120)])], dark(100))
    assert outcome.broken.all() and not outcome.reached.any() and not outcome.aimed


def test_a_later_proposal_takes_back_nothing_that_an_earlier_one_showed():
    def script(seeds, ctx):
        yield offer(seeds, [(0, 120)], last=False, targets=torch.tensor([1]))
        yield offer(seeds, [(0, 100), (1, 100)])
        yield offer(seeds, [(1, 101), (2, 101)], last=False)  # another lap, which time cuts short
        raise BudgetSpent

    outcome, _ = judge(script, dark(100, 100, 100), fuzzer=True)
    assert outcome.broken.tolist() == outcome.reached.tolist() == [True, False, False] and outcome.aimed
    assert outcome.survivors.tolist() == [False, True, False] and (outcome.untested, outcome.seeds_done) == (1, 2)


@pytest.mark.parametrize("bad", [NAN, torch.inf])
def test_a_proposal_that_is_not_finite_leaves_only_its_own_image_untested(bad):
    ctx = Context()
    outcome, _ = judge(lambda seeds, ctx: [offer(seeds, [(0, bad), (1, 120), (2, 100)])], dark(100, 100, 100), ctx)
    assert outcome.broken.tolist() == [False, True, False] and outcome.survivors.tolist() == [False, False, True]
    assert ctx.journal.warnings == ["given gave NaN for some images, which count as untested."]


def test_a_generator_is_not_started_without_a_seed():
    outcome, _ = judge(lambda seeds, ctx: pytest.fail("There is nothing to attack."), dark(120))
    assert outcome.success["total"] == 0


def test_images_that_are_known_to_be_right_are_not_classified_again():
    assert judge(lambda seeds, ctx: [], dark(100, 120), known_right=True)[0].right.all()


def test_failures_are_stored_a_batch_at_a_time_and_the_losses_add_up():
    def script(seeds, ctx):
        yield offer(seeds, [(row, 120) for row in range(5)])

    outcome, stored = judge(script, dark(60, 100, 100, 100, 60), Context(batch_size=2))  # 60 reaches 110.9, not 111
    assert [failures.seed_ids for failures in stored] == [["test/1"], ["test/2", "test/3"]]
    assert (outcome.success["count"], outcome.stored, outcome.lost_to_rounding) == (5, 3, 2)


def test_a_fuzzers_repeated_finding_is_stored_once():
    def script(seeds, ctx):
        yield offer(seeds, [(0, 120), (0, 120.2), (0, 121), (1, 120)], last=False, chains=list("abcd"))
        yield offer(seeds, [], last=False, chains=[])
        yield offer(seeds, [(0, 121)], last=False, chains=["e"])

    outcome, stored = judge(script, dark(100, 100), fuzzer=True)
    assert [failures.chains for failures in stored] == [["a", "c", "d"]]
    assert (outcome.stored, outcome.duplicates, outcome.lost_to_rounding) == (3, 2, 0)


def test_the_pairs_of_classes_add_up_over_the_batches():
    outcome, _ = judge(lambda seeds, ctx: [offer(seeds, [(0, 120)]), offer(seeds, [(1, 140)])], dark(100, 100))
    assert outcome.pairs == {(0, 1), (0, 2)}


def test_what_a_generator_finds_with_no_time_left_still_counts():
    outcome, _ = judge(lambda seeds, ctx: [offer(seeds, [(0, 120)])], dark(100), Context().within(0))
    assert outcome.broken.all()


def test_a_sink_can_file_failures_under_another_name():
    (failures,), filed = judge(lambda seeds, ctx: [offer(seeds, [(0, 120)])], dark(100))[1], []
    driver.FailureSink(filed.append).under("other").add(failures)
    assert filed[0].names == ["test/0#other"]


def test_a_time_budget_starts_after_classifying_and_draws_its_seeds_at_random(clock):
    def slowly(share, stage):
        clock.now += 100 * (share <= 0.05)

    asked, ctx = [], Context(journal=Journal(on_progress=slowly), batch_size=20).within(9.5)
    outcome, _ = judge(one_by_one(clock, asked), dark(*[100] * 40), ctx)
    reached = outcome.broken.nonzero()[:, 0].tolist()
    assert (len(reached), outcome.untested, outcome.seconds) == (10, 30, 10) and max(reached) >= 20
    assert {f"test/{row}" for row in reached} == set(asked)


@pytest.mark.parametrize(
    ("seconds", "fuzzer", "expected"),
    [
        (None, False, [0.25, 0.5, 0.75, 1]),
        (None, True, [0.25, 0.5, 0.75, 1]),
        (10, False, [0.25, 0.5, 0.75, 1]),
        (2, False, [0.5, 1, 1]),
        (10, True, [0.1, 0.2, 0.3, 0.4]),  # it would go round again while time lasts
    ],
)
def test_progress_follows_the_seeds_or_the_clock_whichever_will_end_the_search(seconds, fuzzer, expected, clock):
    shown, ctx = watched()
    judge(one_by_one(clock, []), dark(100, 100, 100, 100), ctx.within(seconds), fuzzer)
    assert shown == pytest.approx([0.05 + 0.95 * share for share in [0, *expected]])


def test_a_fuzzers_curve_gains_a_point_now_and_then_and_at_the_end(clock):
    """A point is due after half a second, and later after a thirtieth of the time so far."""

    def script(seeds, ctx):
        for number, seconds in enumerate([0.5, 0.75, 1, 60, 62, 62.125], start=1):
            clock.now = 1000 + seconds
            yield offer(seeds, [(0, 110 + number)], last=False, chains=[""], fuzzer_stats={"mutants": number})
        yield offer(seeds, [(0, 100)], chains=[""])

    ctx = Context()
    judge(script, dark(100, 100), ctx, fuzzer=True)
    assert ctx.journal.rows["fuzzing"] == [
        {"seconds": seconds, "findings": number, "seeds_broken": 1, "mutants": number}
        for seconds, number in [(0.75, 2), (60, 4), (62.125, 6), (62.125, 6)]
    ]


def test_an_attack_has_no_curve(clock):
    judge(one_by_one(clock, []), dark(100), ctx := Context())
    assert ctx.journal.rows == {}


@pytest.mark.parametrize(("fuzzer", "again"), [(False, ["test/3"]), (True, ["test/1", "test/2", "test/3"])])
def test_an_attack_resumes_at_its_next_seed_and_a_fuzzer_at_its_first(fuzzer, again, clock, tmp_path):
    samples, asked, place = dark(120, 100, 100, 100), [], CheckpointFolder(tmp_path)
    with pytest.raises(Cancelled):
        judge(one_by_one(clock, [], 5, stop_at=2), samples, fuzzer=fuzzer, place=place)
    outcome, _ = judge(one_by_one(clock, asked, 5), samples, fuzzer=fuzzer, place=place)
    assert asked == again and outcome.broken.tolist() == [False, True, True, True]
    assert (outcome.stored, outcome.seconds) == (3, 15)


def test_a_finished_attack_is_not_repeated_unless_its_seeds_differ(clock, tmp_path):
    asked, place = [], CheckpointFolder(tmp_path)
    for samples in (dark(100, 100, 100, 120), dark(100, 100, 100, 120), dark(120, 100, 100, 100)):
        judge(one_by_one(clock, asked), samples, place=place)
    assert asked == [f"test/{row}" for row in (0, 1, 2, 1, 2, 3)]
