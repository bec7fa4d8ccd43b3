"""The page of corruptions, and their views in the Playground."""

import re

import pytest
from dashboards import all_words, field, markup, open_page, press, redraw, scroll_through, words

import faultlens
from faultlens.core.base.pictures import data_uri
from faultlens.core.reports.views.lookup import view_of
from faultlens.core.store.reviews import Reviews

FEW = {"limit": 30, "options": {"corruptions": "gaussian-noise,rotation"}}


def chooser(app, label):
    return next(one for one in (*app.selectbox, *app.multiselect) if one.label == label)


@pytest.mark.slow
def test_the_form_starts_what_it_shows_and_an_empty_choice_is_all_of_them():
    app = open_page("everyday")
    field(app, "Images").set_value("5")
    field(app, "Severities").set_value("3")
    assert "Under 14 corruptions" in words(press(app, "Test"))
    chooser(app, "Corruptions").set_value(["fog"])
    assert "Earlier result" in words(redraw(app))
    assert "Under Fog, accuracy" in words(press(app, "Test"))
    field(app, "Severities").set_value("9")
    assert "severities must be at most 5" in words(redraw(app))


def test_a_cell_accounts_for_each_of_its_wrong_images_and_shows_verdicts():
    run = faultlens.corrupt(**FEW)
    cell = run.summary["by_corruption"]["rotation"][3]
    table = run.cases().table
    first = table[(table["corruption"] == "rotation") & (table["severity"] == 4)].iloc[0]
    Reviews(run).give("ann", [first["case"]], "invalid")
    said = all_words(open_page("everyday", run=run.id, mark="change_rotation_4"))
    wrong = cell["total"] - cell["count"]
    assert f"Rotation, severity 4: {wrong} of 30 images wrong" in said and "fl-verdict fl-invalid" in said
    parts = re.findall(r"(?:this severity \(|shown at that \(|Not shown: )(\d+)", said)
    assert sum(map(int, parts)) == wrong and "Not stored" not in said


def test_one_image_at_every_severity_is_what_the_run_showed_the_model():
    run = faultlens.corrupt(limit=30, seed=3, options={"corruptions": "impulse-noise"})
    app = scroll_through(open_page("everyday", run=run.id))
    chooser(app, "Image").set_value(run.cases().table["seed"][0])
    assert data_uri(run.cases().images([0])[0]) in markup(redraw(app))
    assert "differ from the run's" not in words(app)


@pytest.mark.slow
def test_only_runs_on_the_same_images_are_set_side_by_side():
    run = faultlens.corrupt(**FEW)
    faultlens.corrupt("lenet1", seed=1, **FEW)
    assert "Test another model" in words(scroll_through(open_page("everyday", run=run.id)))
    twin = faultlens.corrupt("lenet5-pgd", **FEW).summary["corrupted"]
    assert f"{twin['count']} of 300" in words(scroll_through(open_page("everyday", run=run.id)))


def test_the_playground_corrupts_and_turns_an_image_for_both_models():
    assert markup(open_page("playground", view="changes")).count('alt="Severity 5"') == 2
    app = open_page("playground", view="turn")
    app.slider[0].set_value(0)
    assert "Turned by 0°, lenet5 still says" in words(redraw(app)) and words(app).count("of 91 angles") == 2
    original, turned, *_ = re.findall(r'src="([^"]+)"', markup(app))
    assert original == turned


def test_the_bars_of_the_classes_are_named_for_their_measures():
    (chart,) = view_of(faultlens.corrupt(**FEW)).charts(["corrupted_by_class"])
    assert [bars.name for bars in chart.figure.data[:2]] == ["Clean", "Corrupted"]


@pytest.mark.slow
def test_its_link_opens_harden_at_the_method_for_such_changes():
    assert chooser(open_page("harden", method="augment"), "Method").value == "augment"
