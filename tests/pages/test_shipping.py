import pytest
import torch
from dashboards import field, markup, open_page, press, redraw, scroll_through, words

import faultlens
from faultlens.core.inputs.models import zoo


def checked(folder, name, bias):
    """Check a version of the built-in model that favours class 0 by so much."""
    weights = zoo.weights("lenet5@fashion-mnist")
    torch.save(weights | {"logits.bias": weights["logits.bias"] + bias * torch.eye(10)[0]}, folder / name)
    return faultlens.check("lenet5", weights=folder / name, limit=40)


@pytest.mark.slow
def test_compare_offers_the_last_two_shows_what_regressed_and_follows_the_versions(tmp_path):
    other_images = faultlens.check(limit=10)
    versions = [
        checked(tmp_path, name, bias) for name, bias in (("a.pt", 3), ("b.pt", 0), ("again.pt", 3), ("<c>", 99))
    ]
    app = press(open_page("compare"), "Compare")
    run = faultlens.runs()[0]
    assert (run.request.baseline, run.request.candidate) == (versions[2].id, versions[3].id)
    assert "lenet5 (<c>) is worse on clean images" in words(app) and "<c>" not in markup(app)
    assert markup(app).count("✗ taken for T-shirt</figcaption>") == 2 * 16  # those that regressed, and that flip
    table = run.table("versions")
    assert table["version"].tolist() == ["again.pt", "b.pt", "<c>"]
    assert table["count"].tolist() == [one.summary["clean"]["count"] for one in (versions[0], versions[1], versions[3])]
    assert "&lt;c&gt;" in scroll_through(app).get("plotly_chart")[0].proto.spec.encode().decode("unicode_escape")

    app.selectbox(key=f"compare before {versions[3].id}").set_value(other_images.id)
    assert "The images differ" in words(redraw(app)) and "an earlier comparison" in words(app)
    assert next(button for button in app.button if button.label == "Compare").disabled


@pytest.mark.slow
def test_the_audit_page_takes_rules_and_a_baseline_and_says_what_became_of_them(tmp_path):
    baseline = checked(tmp_path, "earlier.pt", 99)
    app = open_page("audit")
    for label, value in (("Images", "40"), ("Images for corruptions", "0"), ("Images to attack", "0")):
        field(app, label).set_value(value)
    field(app, "Rules to pass").set_value("clean>=90")
    assert "For 90%, give 0.9" in words(redraw(app))
    assert next(button for button in app.button if button.label == "Audit").disabled
    field(app, "Rules to pass").set_value("clean>=0.5, robust>=0.1")
    app.selectbox(key="audit baseline").set_value(baseline.id)
    said = words(press(redraw(app), "Audit"))
    assert faultlens.runs()[0].request.options["require"] == ["clean>=0.5", "robust>=0.1"]
    assert "The gate fails: 1 of its 2 rules" in said and "this model is better on clean images" in said
    assert "The gate fails" in words(open_page("runs"))
