from dashboards import field, open_page, redraw, words

from faultlens.dashboard.controls import starting


def labels(app):
    return {one.label for one in (*app.text_input, *app.selectbox, *app.multiselect)}


def test_augment_asks_for_changes_in_place_of_a_budget_and_sends_none(monkeypatch):
    sent = []
    start_button = starting.start_button
    monkeypatch.setattr(starting, "start_button", lambda *given, **more: sent.append(start_button(*given, **more)))
    app = open_page("harden")
    field(app, "Budget ε").set_value("0.2")
    field(app, "Max clean drop").set_value("0.02")
    assert "Changes to train on" not in labels(redraw(app))

    app.selectbox(key="harden method").set_value("augment")
    assert not {"Budget ε", "Norm"} & labels(redraw(app))
    app.main.multiselect[0].set_value(["fog"])
    redraw(app)
    request = sent[-1]
    assert (request.eps, request.options["max_clean_drop"], request.options["method.corruptions"]) == (
        None,
        0.02,
        ["fog"],
    )

    app.main.multiselect[0].set_value([])
    assert "needs at least one" in words(redraw(app))
