"""The sidebar, Home, results before forms, and messages in the page's own words."""

import ast
import json
import re
from pathlib import Path

import numpy as np
import pytest
from dashboards import field, markup, open_page, press, redraw, scroll_through, words

import faultlens
from faultlens.core.reports.charts.score_charts import _MAPS_TITLE
from faultlens.core.store.people.entries import Entries, Entry
from faultlens.core.store.workspace import Workspace
from faultlens.dashboard import page
from faultlens.dashboard.controls import fields
from faultlens.dashboard.teaching import showcase

CORE = Path(__file__).parents[2] / "core"
# These are of commands that no page runs, or their messages say that they are for the command line.
ONLY_IN_A_TERMINAL = {"json", "trust-code", "to", "no-images", "without-copies", "count", "workspace", "set", "suite"}
ONLY_IN_A_TERMINAL |= {"host", "port", "proxy", "preset", "labels", "target"}


def is_open(app):
    (folded,) = (
        one for one in app.main.get("status") + app.main.get("expander") if one.proto.icon == ":material/tune:"
    )
    return folded.proto.expanded


def test_the_sidebar_has_at_most_twelve_entries_and_every_earlier_url_its_page():
    assert len({module.PAGE.tab_of or name for name, module in page.pages().items()}) <= 12
    earlier = (
        "home playground setup audit compare everyday generate evaluate review coverage select harden studies runs"
    )
    assert set(earlier.split()) <= set(page.pages())


def test_homes_old_url_of_a_tour_leads_to_it(filled, monkeypatch):
    went = []
    monkeypatch.setattr(page, "go_to", lambda name, **query: went.append((name, query)))
    open_page("home", run=filled.id)
    assert went == [("tour", {"run": filled.id})]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("link", "shown"),
    [
        ("Original beside adversarial", "SSIM"),
        ("FOL distributions", "FOL against loss"),
        ("Loss maps", _MAPS_TITLE),
        ("Coverage growth", "How coverage grows"),
        ("Correlation heatmaps", "Coverage against robustness"),
    ],
)
def test_each_of_the_papers_views_is_one_click_from_home(link, shown, filled):
    (target,) = (one.proto for one in open_page("home").get("page_link") if one.proto.label == link)
    app = open_page(target.page, **dict(pair.split("=") for pair in target.query_string.split("&")))
    assert shown in words(app) and "data-fl-linked" in markup(app)


@pytest.mark.parametrize(
    ("model", "names"),
    [("minicnn@washers", ["good", "stickered", "damaged"]), ("resnet20-photo@photos", ["photograph", "attacked"])],
)
def test_homes_captions_are_what_the_shipped_models_predict(model, names):
    run = faultlens.check(model, np.stack([showcase.picture(name) for name in names]))
    images = run.table("images")
    said = [showcase.record()["pictures"][name] for name in names]
    assert [run.summary["classes"][one] for one in images["prediction"]] == [one["prediction"] for one in said]
    assert images["confidence"].tolist() == pytest.approx([one["confidence"] for one in said], abs=1e-3)


def test_homes_figures_are_true():
    assert faultlens.check("minicnn", "washers").summary["clean"] == pytest.approx(showcase.record()["accuracy"])
    assert np.abs(showcase.picture("attacked").astype(int) - showcase.picture("photograph")).max() == 2


def test_a_result_folds_its_form_and_the_page_follows_the_sidebars_model():
    first, second = (faultlens.generate(model, method="fgsm", limit=6) for model in ("lenet5", "lenet1"))
    app = open_page("generate")
    assert first.id[-6:] in words(app) and not is_open(app)
    app.selectbox(key="Model").set_value(json.dumps({"model": "lenet1"}))
    assert second.id[-6:] in words(redraw(app)) and not is_open(app)
    app.selectbox(key="Model").set_value(json.dumps({"model": "lenet4"}))
    assert is_open(redraw(app))
    field(app, "Images").set_value("4")
    assert not is_open(press(app, "Generate"))


def test_a_step_of_the_tour_is_not_shown_as_the_result_of_a_form(filled):
    assert "No cases yet" in words(open_page("generate"))
    assert "other settings" not in words(open_page("generate", run=filled.parts()["attack"].id))


@pytest.mark.slow
def test_a_trained_model_has_one_name_in_the_sidebar_and_in_its_results(cli):
    trained = faultlens.harden(limit=8, seconds=0.2)
    name = f"Hardened lenet5 #{trained.id[-6:]}"
    app = open_page("setup", run=faultlens.check(trained, limit=4).id)
    assert name in app.selectbox(key="Model").options and f"Check of {name} ·" in words(app)
    assert name in cli("runs").out


def test_a_name_that_a_person_gave_is_that_of_the_models_runs():
    before, after = (faultlens.check("lenet5", limit=8, resize=28, interpolation=way) for way in ("nearest", "bicubic"))
    settings = {"model": "lenet5", "resize": "28", "interpolation": "bicubic"}
    Entries(Workspace(), "local").keep(Entry(kind="model", settings=settings, name="night", only_for="fashion-mini"))
    assert "Check of night ·" in words(open_page("runs"))
    assert "night is correct on just the same" in words(open_page("compare", run=faultlens.compare(before, after).id))


@pytest.mark.slow
def test_an_audits_messages_name_fields_and_no_flag():
    run = faultlens.audit(
        "minicnn", "washers", require=["recall[defect]>=0.9"], options={"checks": "classes,shortcuts"}
    )
    said = words(scroll_through(open_page("audit", run=run.id)))
    assert "give “Caveats to accept” = shortcut. (“Caveats to accept” is under More options.)" in said
    assert not re.search(r"\s--[a-z]", said)


@pytest.mark.parametrize(
    ("message", "on_a_page"),
    [
        ("Give --mean and --std.", "Give “Mean” and “Std”. (“Mean” and “Std” are on Set-up.)"),
        ("With --set max_clean_drop=0.02 it holds.", "With “Max clean drop” = 0.02 it holds."),
        ("Run `faultlens certify --norm l2`.", "Run `faultlens certify --norm l2`."),
        ("--seed", "--seed"),
        ("a--limit.png and --unheard-of", "a--limit.png and --unheard-of"),
    ],
)
def test_a_flag_becomes_its_field(message, on_a_page):
    assert fields.in_words(message) == on_a_page


def test_every_flag_in_the_engines_messages_has_a_field():
    named = set()
    for path in CORE.rglob("*.py"):
        if "cli" not in path.relative_to(CORE).parts:
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.Constant) and isinstance(node.value, str):
                    named |= set(re.findall(r"(?<![^\s(])--([a-z][a-z-]*)", node.value))
    assert "resize" in named and named - ONLY_IN_A_TERMINAL - set(fields.FIELDS) == set()
