import shutil

import pytest
from helpers import small_problem

import faultlens
from faultlens.core.store.deleting import delete_run
from faultlens.core.store.reviews import Reviews
from faultlens.core.store.workspace import Workspace
from faultlens.core.training import retrain

NETWORK, X, Y = small_problem(count=60)


@pytest.fixture
def run():
    return faultlens.generate(NETWORK, (X, Y), split="train", eps=0.2)


def verdicts(run):
    return Reviews(run).annotated(run.cases())["review"].tolist()


def test_the_latest_verdict_stands_and_undo_brings_back_the_one_before(run):
    reviews, names = Reviews(run), run.cases().table["case"].tolist()
    reviews.give("a", names[:3], "failure")
    reviews.give("a", names[:1], "invalid")
    assert verdicts(run)[:4] == ["invalid", "failure", "failure", ""]
    assert reviews.undo("b") == [] and reviews.undo("a") == names[:1]
    assert verdicts(faultlens.open_run(run.id))[:4] == ["failure"] * 3 + [""]


def test_reviewers_are_kept_apart_and_disagreement_is_unsure(run):
    reviews, names = Reviews(run), run.cases().table["case"].tolist()
    reviews.give("../a", names[:2], "invalid", note="blurry")
    reviews.give("b", names[1:2], "failure", note="fine")
    reviews.give("../a", names[2:3], "relabelled", 0)
    reviews.give("b", names[2:3], "relabelled", 1)
    table = reviews.annotated(run.cases())
    assert table["review"].tolist()[:3] == ["invalid", "unsure", "unsure"] and table["note"][1] == "blurry | fine"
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


def test_a_damaged_verdict_is_named_and_never_skipped(run, tmp_path):
    Reviews(run).give("a", run.cases().table["case"][:1], "invalid")
    moved = shutil.copytree(run.folder.parents[1], tmp_path / "moved")
    next(moved.rglob("reviews/*/*.json")).write_text('{"form')
    with pytest.raises(faultlens.UserError, match=r"Cannot read .*reviews"):
        faultlens.select(run.id, workspace=moved)
