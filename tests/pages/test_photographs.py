import io
import sys

import pytest
from dashboards import markup, open_page, press, redraw, words
from PIL import Image

from faultlens.core.service import questions
from faultlens.dashboard.server import state


def with_the_hub_model():
    state.visitor().values["playground photo model"] = "timm:resnet18.a1_in1k"
    return open_page("playground", view="photos")


@pytest.mark.slow
def test_the_built_in_model_shows_live_what_home_has_recorded(monkeypatch):
    _no_timm(monkeypatch)
    monkeypatch.setitem(questions._ON_A_SUBJECT, "smallest_budget", lambda *_, **given: None)
    assert "A cat that is taken for a truck" in words(open_page("home"))
    assert "Within L∞ 2/255, resnet20-photo takes “cat” for “truck”" in words(open_page("playground", view="photos"))


@pytest.mark.slow
def test_a_hub_model_is_fooled_on_a_photograph(monkeypatch):
    """This downloads a public model."""
    pytest.importorskip("timm")
    monkeypatch.setitem(questions._ON_A_SUBJECT, "smallest_budget", lambda *_, **given: None)
    app = with_the_hub_model()
    assert "takes “Egyptian cat” for “toaster”" in words(app)
    assert state.visitor().subject["model"] == "lenet5"


@pytest.mark.slow
def test_ones_own_photograph_takes_the_place_of_the_built_in_one(monkeypatch):
    _no_timm(monkeypatch)
    monkeypatch.setitem(questions._ON_A_SUBJECT, "smallest_budget", lambda *_, **given: None)
    app = open_page("playground", view="photos")
    built_in = markup(app)
    photo = io.BytesIO()
    Image.new("RGB", (300, 200), "teal").save(photo, "JPEG")
    app.file_uploader[0].set_value(("mine.jpg", photo.getvalue(), "image/jpeg"))
    assert markup(redraw(app)) != built_in and 'alt="Attacked"' in markup(app)
    app.file_uploader[0].set_value(("mine.jpg", b"not a photo", "image/jpeg"))
    assert "not an image that can be read" in words(redraw(app))
    app.file_uploader[0].clear()
    assert markup(redraw(app)) == built_in


def _no_timm(monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)


def _no_network(monkeypatch):
    def refuse(*_, **given):
        raise ConnectionError("Name or service not known")

    monkeypatch.setattr(pytest.importorskip("timm"), "create_model", refuse)


@pytest.mark.slow
@pytest.mark.parametrize(("lack", "cause"), [(_no_timm, "faultlens[timm]"), (_no_network, "service not known")])
def test_without_the_hub_model_it_says_so_and_offers_the_built_in_one(lack, cause, monkeypatch):
    lack(monkeypatch)
    app = with_the_hub_model()
    assert "could not be loaded" in words(app) and cause in words(app)
    monkeypatch.setitem(questions._ON_A_SUBJECT, "smallest_budget", lambda *_, **given: None)
    assert "resnet20-photo takes" in words(press(app, "Use the built-in model"))


@pytest.mark.slow
def test_a_mistyped_view_gets_a_message():
    assert "has no view '<b>'" in words(open_page("playground", view="<b>"))
