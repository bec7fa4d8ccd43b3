import errno
import json
import os
import shutil
import time
from itertools import combinations_with_replacement

import pytest
from helpers import small_problem

import faultlens
from faultlens.core.methods.training import retrain
from faultlens.core.store.act_log import id_of
from faultlens.core.store.deleting import delete_run
from faultlens.core.store.reviews import Reviews, Tally
from faultlens.core.store.workspace import Workspace

NETWORK, X, Y = small_problem(count=60)


@pytest.fixture
def run():
    return faultlens.generate(NETWORK, (X, Y), split="train", eps=0.2)


def verdicts(run):
    return Reviews(run).annotated(run.cases())["review"].tolist()


@pytest.fixture
def names(run):
    return run.cases().table["case"].tolist()


def test_the_latest_verdict_stands_and_undo_brings_back_the_one_before(run, names):
    reviews = Reviews(run)
    reviews.give("a", names[:3], "failure")
    reviews.give("a", names[:1], "invalid")
    assert verdicts(run)[:4] == ["invalid", "failure", "failure", ""]
    assert reviews.undo("b") == [] and reviews.undo("a") == names[:1]
    assert verdicts(faultlens.open_run(run.id))[:4] == ["failure"] * 3 + [""]


def test_reviewers_are_kept_apart_and_disagreement_is_unsure(run, names):
    reviews = Reviews(run)
    reviews.give("../a", names[:2], "invalid", note="blurry")
    reviews.give("b", names[1:2], "failure", note="fine")
    reviews.give("../a", names[2:3], "relabelled", 0)
    reviews.give("b", names[2:3], "relabelled", 1)
    table = reviews.annotated(run.cases())
    assert table["review"].tolist()[:3] == ["invalid", "unsure", "unsure"] and table["note"][1] == "blurry | fine"
    assert reviews.disputed().tolist() == names[1:3]
    assert len(reviews.by_reviewer()) == 5 and len(list((run.folder / "reviews").iterdir())) == 2


def test_retraining_uses_true_and_corrected_labels_and_never_a_rejected_case(run, monkeypatch):
    table, seen, fit = run.cases().table, [], retrain.fit
    third = int(3 - table["label"][5] - table["prediction"][5])
    Reviews(run).give("a", table["case"][:5], "invalid")
    picks = faultlens.select(run, count=1000)
    Reviews(run).give("a", table["case"][5:6], "relabelled", third)  # after the picking
    Reviews(run).give("a", table["case"][6:7], "invalid")
    monkeypatch.setattr(retrain, "fit", lambda model, images, *rest: seen.append(images) or fit(model, images, *rest))
    faultlens.harden(NETWORK, (X, Y), cases=picks, method="retrain")
    trained = {name: label for name, label in zip(seen[0].ids, seen[0].labels.tolist(), strict=True) if "#" in name}
    assert trained == {table["case"][5]: third, **dict(zip(table["case"][7:], table["label"][7:], strict=True))}


def test_picks_keep_their_verdicts_when_their_source_is_deleted(run):
    Reviews(run).give("a", run.cases().table["case"], "failure")
    picks = faultlens.select(run, count=3)
    delete_run(Workspace(), run)
    assert verdicts(picks) == ["failure"] * 3


@pytest.mark.parametrize("deleted", [(1,), (2,), (1, 2), (2, 1)])
@pytest.mark.parametrize("lists_its_sources", [True, False])
def test_deleting_picks_in_the_middle_of_a_chain_cuts_off_no_verdict(run, deleted, lists_its_sources):
    chain = [run]
    for count in (8, 6, 4):
        chain.append(faultlens.select(chain[-1], count=count))
        if not lists_its_sources:  # as earlier releases stored them
            (chain[-1].folder / "reviews/sources.json").unlink()
    last = chain[-1].cases().table["case"].tolist()
    Reviews(run).give("a", last[:1], "invalid")
    Reviews(chain[1]).give("b", last[1:2], "unsure")
    for place in deleted:
        delete_run(Workspace(), chain[place])
    Reviews(run).undo("a")
    Reviews(run).give("a", last[2:3], "invalid")
    assert verdicts(chain[-1]) == ["", "unsure", "invalid", ""]
    later = faultlens.select(chain[-1], count=3)
    Reviews(run).give("b", last, "failure")
    assert verdicts(later) == ["failure"] * 3


def test_a_note_outlasts_verdicts_and_changes_only_when_it_is_written(run, names):
    reviews = Reviews(run)

    def first_three():
        return reviews.annotated(run.cases())[["review", "note"]][:3].to_numpy().tolist()

    reviews.give("a", names[:1], "failure", note="dark")
    reviews.give("a", names[:2], "invalid")
    reviews.note("a", names[1:3], "cropped")
    reviews.note("b", names[:1], "agreed")  # which is no second opinion
    assert first_three() == [["invalid", "dark | agreed"], ["invalid", "cropped"], ["", "cropped"]]
    assert reviews.tally().judged == 2 and reviews.disputed().empty
    reviews.note("a", names[:2], "roof", adds=True)
    reviews.note("a", names[2:3], "")
    assert first_three() == [["invalid", "dark | roof | agreed"], ["invalid", "cropped | roof"], ["", ""]]
    reviews.undo("a")
    assert first_three()[2] == ["", "cropped"]


def test_cases_relabelled_each_its_own_way_are_one_act(run, names):
    reviews, answers = Reviews(run), run.cases().table["prediction"].tolist()
    reviews.give("a", names, "relabelled", answers)
    assert len(set(answers)) > 1 and reviews.annotated(run.cases())["label"].tolist() == answers
    assert reviews.undo("a") == names and not any(verdicts(run))
    with pytest.raises(faultlens.UserError, match="which class"):
        reviews.give("a", names, "relabelled", answers[1:])


def test_a_case_is_ruled_out_exactly_when_each_of_its_reviewers_rules_it_out(run, names):
    reviews, table = Reviews(run), run.cases().table
    panels = list(combinations_with_replacement(("invalid", "answer", "third", "failure", "unsure"), 3))
    for panel, case in zip(panels, table[: len(panels)].itertuples(), strict=True):
        labels = {"answer": case.prediction, "third": 3 - case.label - case.prediction}
        for reviewer, said in zip("abc", panel, strict=True):
            reviews.give(reviewer, [case.case], "relabelled" if said in labels else said, labels.get(said))
    ruled_out = [name for name, panel in zip(names, panels, strict=False) if set(panel) <= {"invalid", "answer"}]
    assert reviews.failures().table["case"].tolist() == [name for name in names if name not in ruled_out]
    assert reviews.tally().failures == len(names) - 4


def test_a_damaged_verdict_is_named_and_never_skipped(run, tmp_path):
    Reviews(run).give("a", run.cases().table["case"][:1], "invalid")
    moved = shutil.copytree(run.folder.parents[1], tmp_path / "moved")
    next(moved.rglob("reviews/*/*.json")).write_text('{"form')
    with pytest.raises(faultlens.UserError, match=r"Cannot read .*reviews"):
        faultlens.select(run.id, workspace=moved)


def test_undo_walks_back_through_one_reviewers_acts_and_leaves_the_others(run, names):
    reviews = Reviews(run)
    for name in names[:3]:
        reviews.give("a", [name], "invalid")
    reviews.give("b", names[3:4], "failure")
    assert [reviews.undo(" a ") for _ in range(4)] == [names[2:3], names[1:2], names[:1], []]
    assert verdicts(run)[:4] == ["", "", "", "failure"]


def test_a_later_verdict_stands_although_the_clock_was_set_back(run, names, monkeypatch):
    reviews = Reviews(run)
    reviews.give("a", names[:1], "unsure")
    monkeypatch.setattr(time, "time_ns", lambda: 0)
    for verdict in ("invalid", "failure") * 4:
        reviews.give("a", names[:1], verdict)
        assert verdicts(run)[0] == verdict


def test_reviewers_who_agree_settle_a_case_and_all_their_notes_are_kept(run, names):
    reviews = Reviews(run)
    reviews.give("a", names[:2], "invalid", label=1, note="dark")  # a label counts only in a relabelling
    reviews.give("b", names[:1], "invalid", label=2, note="cropped")
    reviews.give("b", names[1:3], "invalid")
    table = reviews.annotated(run.cases())
    assert table["review"].tolist()[:4] == ["invalid", "invalid", "invalid", ""]
    assert table["note"].tolist()[:4] == ["dark | cropped", "dark", "", ""]
    assert reviews.by_reviewer()["new_label"].tolist() == [-1] * 5


def test_only_an_agreed_relabelling_changes_a_label_and_the_stored_one_is_kept(run, names):
    reviews, cases = Reviews(run), run.cases()
    stored = cases.table["label"].tolist()
    other = [(label + 1) % 3 for label in stored]
    for row, second_opinion in ((0, other[0]), (1, stored[1])):
        reviews.give("a", [names[row]], "relabelled", other[row])
        reviews.give("b", [names[row]], "relabelled", second_opinion)
    table = reviews.annotated(cases)
    assert table["label"].tolist() == [other[0], *stored[1:]]
    assert table["seed_label"].tolist() == cases.table["label"].tolist() == stored


def test_a_case_counts_unless_it_is_not_valid_or_was_relabelled_as_the_models_answer(run, names):
    reviews, table = Reviews(run), run.cases().table
    assert reviews.tally() == Tally(stored=len(names), judged=0, invalid=0, answered_rightly=0, cleared_seeds=0)
    for name, verdict in zip(names, ("failure", "invalid", "unsure"), strict=False):
        reviews.give("a", [name], verdict)
    reviews.give("a", names[3:4], "relabelled", int(3 - table["label"][3] - table["prediction"][3]))
    reviews.give("a", names[4:5], "relabelled", int(table["prediction"][4]))
    assert reviews.failures().table["case"].tolist() == [names[0], *names[2:4], *names[5:]]
    assert reviews.failures(run.cases().view(table[1:3])).table["case"].tolist() == [names[2]]
    assert reviews.tally() == Tally(stored=len(names), judged=5, invalid=1, answered_rightly=1, cleared_seeds=2)
    assert reviews.tally().failures == len(names) - 2


def test_a_run_without_cases_has_nothing_to_review():
    run = faultlens.generate(NETWORK, (X, Y), method="fgsm", eps=1e-6)
    assert verdicts(run) == [] and len(Reviews(run).failures()) == 0


def test_a_verdict_that_says_too_little_is_refused_and_not_stored(run, names):
    for reviewer, verdict, label, cause in (
        ("a", "fine", None, "Unknown verdict"),
        ("a", "relabelled", None, "which class"),
        ("a", "relabelled", -1, "which class"),
        ("a", "relabelled", 3, "which class"),
        (" ", "failure", None, "name first"),
    ):
        with pytest.raises(faultlens.UserError, match=cause):
            Reviews(run).give(reviewer, names[:1], verdict, label)
    assert Reviews(run).stamp() == ()


def test_reviewers_with_like_or_very_long_names_each_have_a_folder(run, names):
    people = ["Ann", "ann", "安", "李", "x" * 300]
    for person in people:
        Reviews(run).give(person, names[:1], "failure")
    assert Reviews(run).by_reviewer()["reviewer"].tolist() == people
    assert len(list((run.folder / "reviews").iterdir())) == 5 and len(list(run.folder.glob("reviews/ann-*"))) == 2


def test_a_verdict_that_cannot_reach_the_disk_says_so_and_those_before_it_stay(run, names, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    picks = faultlens.select(run, count=1)
    Reviews(run).give("a", names[:1], "failure")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(faultlens.UserError, match="not saved: No space left"):
        Reviews(run).give("a", names[:1], "invalid")
    with pytest.raises(OSError, match="No space left"):
        Reviews(run).copy_to(picks)
    assert verdicts(run)[0] == "failure"


def test_files_that_a_desktop_leaves_behind_are_no_verdicts(run, names):
    Reviews(run).give("a", names[:1], "invalid")
    (act,) = run.folder.glob("reviews/*/*.json")
    for litter in (act.with_name(f"._{act.name}"), act.with_name("Thumbs.db"), act.parents[1] / ".DS_Store"):
        litter.write_bytes(b"\0")
    assert verdicts(run)[:2] == ["invalid", ""]


def test_a_verdict_in_a_newer_format_is_refused(run, names):
    Reviews(run).give("a", names[:1], "invalid")
    (act,) = run.folder.glob("reviews/*/*.json")
    act.write_text(json.dumps(json.loads(act.read_text()) | {"format": 999}))
    with pytest.raises(faultlens.UserError, match="Upgrade faultlens"):
        verdicts(run)


def test_picks_of_picks_follow_later_verdicts_on_the_first_run_and_give_it_none(run, names):
    picks = faultlens.select(faultlens.select(run, count=4), count=2)
    first, second = picks.cases().table["case"]
    Reviews(run).give("a", [first], "invalid")
    Reviews(run).give("a", [name for name in names if name not in (first, second)], "unsure")
    assert verdicts(picks) == ["invalid", ""]
    Reviews(picks).give("a", [second], "failure")
    assert verdicts(picks) == ["invalid", "failure"] and "failure" not in verdicts(run)


def test_verdicts_reach_picks_that_are_a_part_of_a_study_and_were_picked_from_one(run, names):
    made = faultlens.Run(shutil.copytree(run.folder, run.folder / "parts/made"))
    picks = faultlens.Run(shutil.copytree(faultlens.select(made, count=2).folder, run.folder / "parts/picks"))
    Reviews(made).give("a", names, "invalid")
    assert verdicts(picks) == ["invalid"] * 2


def test_a_verdict_that_is_sent_twice_is_stored_once(run, names):
    reviews, first, second = Reviews(run), "a" * 16, "b" * 16
    for act_id, verdict in ((first, "invalid"), (second, "failure"), (first, "invalid")):
        reviews.give("a", names[:1], verdict, act_id=act_id)
    with pytest.raises(faultlens.UserError):
        reviews.give("a", names[:1], "unsure", act_id="not an id")
    assert verdicts(run)[0] == "failure"
    assert [id_of(path.name) for path in sorted(run.folder.glob("reviews/*/*.json"))] == [first, second]


def test_a_verdicts_file_is_named_after_its_time_and_an_id_of_its_own(run, names):
    for name in names[:2]:
        Reviews(run).give("a", [name], "failure")
    times, ids = zip(*(path.stem.split("-") for path in run.folder.glob("reviews/*/*.json")), strict=True)
    assert [len(digits) for digits in times] == [20, 20] and len(set(ids)) == 2
