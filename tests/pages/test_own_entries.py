"""A person's own models and data sets, and the settings that belong to them."""

import json
import os

import pytest
from dashboards import all_words, field, open_page, press, redraw, words
from safetensors.torch import save_file
from torch import nn

import faultlens
from faultlens.core.base.launch_variables import SUBJECT_VARIABLE, TOKEN_VARIABLE
from faultlens.core.inputs.models import zoo
from faultlens.core.store.deleting import delete_run
from faultlens.core.store.workspace import Workspace
from faultlens.dashboard.server import state
from faultlens.dashboard.setup import adjusting

TITLE = "lenet1 (mine.safetensors)"
BINARY = "application/octet-stream"
PATH = "Or a path on this machine"


@pytest.fixture
def weights(tmp_path):
    save_file(zoo.weights("lenet1@fashion-mnist"), tmp_path / "mine.safetensors")
    return tmp_path / "mine.safetensors"


def own_models(app):
    shipped = state.catalog()["models"]["fashion-mnist"]
    return [title for title in app.selectbox(key="Model").options if title not in shipped]


def with_own_weights():
    app = open_page("setup")
    field(app, "Images to check").set_value("20")
    app.session_state["setup model"] = "own"
    redraw(app).selectbox(key="setup architecture").set_value("lenet1")
    return redraw(app)


def upload(app, file):
    app.file_uploader[0].set_value((file.name, file.read_bytes(), BINARY))
    return redraw(app)


def rename(app, name):
    field(press(app, "Rename"), "New name").set_value(name)
    return press(app, "Save the name")


def test_a_named_entry_outlasts_its_runs_and_a_restart(weights):
    app = with_own_weights()
    field(app, PATH).set_value(str(weights))
    press(redraw(app), "Check")
    assert own_models(app) == [TITLE]
    assert f"Renamed {TITLE} to *best* <b>" in words(rename(app, "*best* <b>"))
    delete_run(Workspace(), faultlens.runs()[0])
    state.shut_down()
    assert own_models(open_page("generate")) == ["*best* <b>"]


def test_what_a_run_used_is_offered_until_it_is_removed_and_again_once_it_is_used_again(weights):
    faultlens.check("lenet1", weights=weights, limit=10)
    app = press(open_page("setup"), "Remove")
    assert f"Remove the model {TITLE}?" in all_words(app)
    assert f"Removed the model {TITLE}" in words(press(app, "Remove it"))
    assert own_models(app) == [] and weights.exists()
    faultlens.check("lenet1", weights=weights, limit=10)
    assert own_models(redraw(app)) == [TITLE]


@pytest.mark.slow
def test_a_path_and_an_upload_take_each_others_place_and_are_one_entry(weights):
    app = with_own_weights()
    field(app, PATH).set_value("/no/such/file.pt")
    upload(redraw(app), weights)
    assert field(app, PATH).value == ""
    field(app, "Std").set_value("0.9")
    rename(press(app, "Check"), "best")
    assert "uploads" in faultlens.runs()[0].request.weights
    field(app, PATH).set_value(str(weights))
    assert "The path takes the place of the upload mine.safetensors" in words(redraw(app))
    assert not app.file_uploader[0].value and field(app, "Std").value == "0.9"
    assert "Earlier result" not in words(app)
    press(app, "Check")
    assert faultlens.runs()[0].request.weights == str(weights)
    assert own_models(app) == ["best"]


@pytest.mark.slow
def test_checking_with_other_preprocessing_changes_the_entry(weights):
    app = with_own_weights()
    field(app, PATH).set_value(str(weights))
    press(redraw(app), "Check")
    field(app, "Mean").set_value("0.1")
    assert own_models(press(app, "Check")) == [f"{TITLE}, mean 0.1"]
    assert own_models(press(press(app, "Reset"), "Check")) == [TITLE]


def test_preprocessing_stays_when_an_onnx_file_gets_its_weights_but_not_for_another_file():
    app = open_page("setup")
    app.session_state["setup model"] = "onnx"
    graph = ("net.onnx", b"graph", BINARY)
    redraw(app).file_uploader[0].set_value([graph])
    field(redraw(app), "Mean").set_value("0.1")
    redraw(app).file_uploader[0].set_value([graph, ("net.onnx.data", b"weights", BINARY)])
    assert field(redraw(app), "Mean").value == "0.1"
    app.file_uploader[0].set_value([("net.onnx", b"other", BINARY)])
    assert field(redraw(app), "Mean").value == ""


@pytest.mark.slow
def test_preprocessing_and_class_names_stay_with_their_model():
    app = open_page("setup")
    field(app, "Images to check").set_value("20")
    field(app, "Mean").set_value("0.1")
    field(app, "Class names").set_value("\n".join("abcdefghij"))
    assert "Not the default: Mean 0.1 · Class names (10 lines)" in words(redraw(app))
    press(app, "Check")
    assert field(app, "Mean").value == "0.1" and "Earlier result" not in words(app)
    assert "lenet5 with mean 0.1; class names" in all_words(app)
    for other in ("lenet1", "lenet5"):
        app.selectbox(key="Model").set_value(f'{{"model": "{other}"}}')
        assert "Not the default" not in words(redraw(app))
    press(app, "Check")
    request = faultlens.runs()[0].request
    assert (request.model, request.mean, request.classes) == ("lenet5", None, None)


def test_a_model_that_cannot_be_handed_to_the_sidebar_gets_no_button_that_would_swap_it():
    faultlens.check(nn.Sequential(nn.Flatten(), nn.Linear(784, 10)), limit=10)
    app = open_page("setup")
    assert "What the model sees" in words(app) and "Break this model" not in [button.label for button in app.button]


@pytest.mark.slow
def test_a_visitor_neither_sees_nor_changes_anothers_entries_even_after_a_restart(weights, monkeypatch, home):
    monkeypatch.setenv(TOKEN_VARIABLE, "token")
    monkeypatch.setattr(state, "_visitor_id", lambda: "../ann")
    app = with_own_weights()
    assert PATH not in [one.label for one in app.text_input]
    rename(press(upload(app, weights), "Check"), "Ann's")
    state.shut_down()
    monkeypatch.setattr(state, "_visitor_id", lambda: "bob")
    app = open_page("setup")
    assert own_models(app) == [] and "Remove" not in [button.label for button in app.button]
    monkeypatch.setattr(state, "_visitor_id", lambda: "../ann")
    app = open_page("setup")
    assert own_models(app) == ["Ann's"] and str(home) not in words(app)
    press(press(app, "Remove"), "Remove it")
    state.shut_down()
    assert own_models(open_page("setup")) == []
    assert all(name.isalnum() for name in os.listdir(home / "people"))


def test_class_names_are_shown_as_the_engine_reads_them(tmp_path):
    (tmp_path / "classes.txt").write_text("café\nthé\n", encoding="utf-16")
    assert adjusting._text_of(tmp_path / "classes.txt") == "café\nthé\n"


def test_home_leads_a_model_of_ones_own_to_its_audit(weights, monkeypatch):
    monkeypatch.setenv(SUBJECT_VARIABLE, json.dumps({"model": "lenet1", "weights": str(weights)}))
    shown = words(open_page("home"))
    assert f"Where {TITLE} stands" in shown and "not been tested yet" in shown
    clean = faultlens.check("lenet1", weights=weights, limit=20).summary["clean"]
    faultlens.audit("lenet4", limit=20, options={"checks": "classes"})  # another model's
    app = open_page("home")
    assert f"classifies {clean['count']} of 20 images" in words(app) and "Audit it" in [one.label for one in app.button]
    audit = faultlens.audit("lenet1", weights=weights, limit=30, require=["clean>=1"], options={"checks": "classes"})
    assert "The gate fails" in words(redraw(app)) and f"{audit.summary['scores']['clean']['count']} of 30" in words(app)
