import pytest
from dashboards import markup, open_page, press, redraw, words

import faultlens
from faultlens.core.base.options import resolve
from faultlens.core.reports.views.lookup import experiment_views
from faultlens.core.reports.views.recorded import recorded
from faultlens.dashboard.server import state


@pytest.mark.parametrize("study", experiment_views())
def test_every_study_starts_from_the_page_as_it_does_from_the_command_line(study, monkeypatch):
    monkeypatch.setattr(state.server().workers, "start", lambda run: None)
    app = open_page("studies")
    app.selectbox(key="study").set_value(study)
    assert experiment_views()[study].claim in words(redraw(app))
    press(app, "Run the study")
    assert faultlens.runs()[0].request.options == resolve(faultlens.methods(), study, {})


@pytest.mark.slow
def test_our_finding_stands_beside_the_papers():
    run = faultlens.study("growth", limit=100, options={"train_images": 500, "steps": 2})
    app = open_page("studies", run=run.id)
    assert "Not distinguishable" in words(app) and "CovTesting:" in words(app) and len(app.get("plotly_chart")) == 5


@pytest.mark.parametrize("one", recorded(), ids=lambda one: one.name)
def test_a_recorded_result_is_marked_as_such_with_its_command(one):
    app = open_page("studies")
    app.selectbox(key="study").set_value(one.study)
    redraw(app).session_state["study source"] = one.name
    assert "A recorded result" in words(redraw(app)) and app.code[0].value == one.command
    assert app.get("plotly_chart") and 'class="fl-error"' not in markup(app)
