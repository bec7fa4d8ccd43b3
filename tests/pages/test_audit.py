"""The Audit page, and the ways from it to the images."""

import json
import shlex

import pytest
from dashboards import all_words, field, markup, open_page, press, redraw, scroll_through, words
from helpers import save_model_file
from planted import CLASSES, NOISY, planted

import faultlens
from faultlens.core.reports.views.lookup import view_of
from faultlens.core.store.reviews import Reviews


@pytest.fixture
def run(tmp_path):
    network, _ = planted(tmp_path / "shop")
    options = {"corrupted_images": 4, "attacked_images": 0, "corruptions": "fog"}
    return faultlens.audit(
        data=tmp_path / "shop", classes=CLASSES, options=options, **save_model_file(tmp_path, network)
    )


@pytest.mark.slow
def test_findings_and_marks_lead_to_their_images_and_verdicts_count(run):
    app = scroll_through(open_page("audit", run=run.id))
    assert f"1. The model is weak on Camera = {NOISY}" in words(app)
    assert NOISY not in markup(app)
    links = {link.proto.label: link.proto.query_string for link in app.main.get("page_link")}
    assert "only=suspects" in links["Review 6 cases"]

    images = run.table("images")
    wrong = images[~images["clean"]]
    weak = next(one for one in run.summary["weak_slices"] if one["kind"] == "column")
    shown = all_words(open_page("audit", run=run.id, mark=f"slice_{weak['number']}"))
    assert f"{(wrong['Camera'] == NOISY).sum()} of 45 images" in shown
    in_cell = ((wrong["label"] == 0) & (wrong["prediction"] == 1)).sum()
    assert f"ant taken for bee: {in_cell} images" in all_words(open_page("audit", run=run.id, mark="cell_0_1"))

    (heatmap,) = view_of(run).charts(["by_severity"])
    assert "Fog, severity 5" in all_words(open_page("audit", run=run.id, mark=list(heatmap.marks)[-1]))

    first = run.cases().row(0)
    Reviews(run).give("ann", [first["case"]], "relabelled", first["prediction"])
    after = words(redraw(app))
    assert "After review" in after
    assert "Review ruled out 1 of its 6 cases" in after

    review = open_page("review", run=run.id, view="gallery", only="suspects")
    assert "Only these: Suspect labels" in words(review)
    assert len(review.session_state["review queue"][2].rows) == 6
    assert len(press(review, "Show all").session_state["review queue"][2].rows) == len(run.cases())
    assert "does not have" in words(open_page("review", run=run.id, view="gallery", only="slice_999"))


@pytest.mark.slow
def test_the_form_starts_an_audit():
    app = open_page("audit")
    for label, value in {"Images": "30", "Images for corruptions": "0", "Images to attack": "0"}.items():
        field(app, label).set_value(value)
    shown = words(press(redraw(app), "Audit"))
    assert "of 30 images correctly" in shown
    assert "not measured" in shown


@pytest.mark.slow
def test_a_finding_leads_to_hardening_the_audited_model_and_not_the_default_one(cli):
    options = {"corrupted_images": 40, "attacked_images": 0, "corruptions": "jpeg,darkness,fog,contrast"}
    run = faultlens.audit("lenet1", "mnist-mini", limit=40, options=options)
    scores = run.summary["scores"]
    worst = sorted(options["corruptions"].split(","), key=lambda name: scores[name]["count"])[:3]

    (line,) = [line for line in cli("runs", "show", run.id).out.splitlines() if "faultlens harden" in line]
    brief = ("--set", "corrupted_images=1", "--limit", "10", "--seconds", "0.1", "--json")
    hardened = cli(*shlex.split(line)[1:], *brief).json["run"]
    request = faultlens.open_run(hardened).request
    assert (request.model, request.data) == (run.request.model, run.request.data)
    assert request.options["method.corruptions"] == worst
    assert f"Audit it with --model {hardened}" in cli("compare", run.id, hardened).err

    app = press(open_page("audit", run=run.id), "Harden against this")
    assert next(one for one in app.multiselect if one.label == "Changes to train on").value == worst
    assert app.selectbox(key="Data").value == json.dumps({"data": "mnist-mini"})
