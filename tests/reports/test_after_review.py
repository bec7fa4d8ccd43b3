"""Every figure, pick and file follows the verdicts by one rule."""

import pytest
from helpers import linear_problem

import faultlens
from faultlens.core.reports.views.lookup import findings_of, view_of
from faultlens.core.store.reviews import Reviews, Tally

NETWORK, X, Y = linear_problem(count=20)


def said(run):
    return " ".join(finding.text for finding in findings_of(run))


@pytest.fixture
def run():
    """Each of 20 images has two cases. Five are ruled out, which clears the first two images."""
    run = faultlens.generate(NETWORK, (X, Y), method="fgsm+pgd", eps=0.6)
    table = run.cases().table.sort_values(["seed", "method"], ignore_index=True)
    assert len(table) == 40 and "After review" not in said(run)
    reviews = Reviews(run)
    reviews.give("a", table["case"][[0, 1, 2]], "invalid")
    for row in (3, 4):
        reviews.give("a", [table["case"][row]], "relabelled", int(table["prediction"][row]))
    reviews.give("a", [table["case"][6]], "relabelled", int(3 - table["label"][6] - table["prediction"][6]))
    reviews.give("a", [table["case"][7]], "unsure")
    return run


def test_the_figures_as_found_and_after_review_stand_side_by_side(run):
    assert Reviews(run).tally() == Tally(stored=40, judged=7, invalid=3, answered_rightly=2, cleared_seeds=2)
    assert "broke 20 of 20 images" in said(run) and run.summary["broken"]["count"] == 20
    assert "35 of the 40 cases remain: 3 judged not valid and 2 relabelled as the model's prediction" in said(run)
    assert "18 of 20 images broken (90.0%), against 20 as found" in said(run)
    assert all(part in view_of(run).tiles() for part in (">100%<", ">90.0%<", ">40<", ">35<", "after review"))


def test_the_report_the_export_and_the_picks_count_the_same_cases(run, tmp_path):
    picks = faultlens.select(run, count=100)
    assert faultlens.export(run, tmp_path / "suite")["cases"] == picks.summary["pool"] == 35
    assert "Cases, of 35<" in faultlens.report(run, tmp_path / "report.html").read_text()
    Reviews(run).give("a", picks.cases().table["case"][:4], "invalid")
    assert "31 of the 35 cases remain" in said(picks)


def test_a_failure_that_is_ruled_out_does_not_make_its_image_robust():
    run = faultlens.evaluate(NETWORK, (X, Y), eps=0.6, preset="quick", options={"compare": 0, "curve": False})
    Reviews(run).give("a", run.cases().table["case"][:5], "invalid")
    assert "0 of 20 images stay correct" in said(run) and "15 of 20 images broken" in said(run)
    assert "do not count as robust" in said(run)


def test_an_act_that_is_sent_twice_is_stored_once_and_an_undo_names_its_act(run):
    reviews, names = Reviews(run), run.cases().table["case"].tolist()
    before = len(reviews.stamp())
    for _ in range(2):
        reviews.give("b", names[:1], "failure", act_id="aaaaaa")
        reviews.give("b", names[1:2], "unsure", act_id="bbbbbb")
        reviews.undo("b", undoes="aaaaaa", act_id="cccccc")
    assert len(reviews.stamp()) == before + 3
    assert [act["cases"] for act in reviews.standing_of("b").values()] == [names[1:2]]
    assert reviews.undo("a", undoes="bbbbbb") == []
    with pytest.raises(faultlens.UserError, match="not the id"):
        reviews.give("b", names[:1], "failure", act_id="../../x")


def test_one_wrong_image_is_spoken_of_in_the_singular():
    labels = Y.clone()
    labels[0] = (labels[0] + 1) % 3
    run = faultlens.evaluate(NETWORK, (X, labels), eps=0, preset="quick", options={"curve": False})
    assert "1 was wrong before any attack" in said(run)
