import pytest
from dashboards import markup, open_page, redraw, scroll_through

from faultlens.dashboard.controls import in_view


@pytest.mark.slow
@pytest.mark.parametrize(("page", "charts"), [("tour", 4), ("coverage", 5), ("select", 3)])
def test_charts_wait_until_they_are_reached_and_then_stay(page, charts, filled):
    app = open_page(page, **({"run": filled.parts()[page].id} if page == "coverage" else {}))
    assert not app.get("plotly_chart")
    assert len(scroll_through(app).get("plotly_chart")) == charts
    assert len(redraw(app).get("plotly_chart")) == charts
    assert in_view.LABEL not in [button.label for button in app.button]
    assert 'class="fl-error"' not in markup(app)


def test_select_shows_the_picks_and_each_strategys_mean_loss(filled):
    pool = filled.parts()["picks"].table("pool")
    shown = markup(open_page("select"))
    assert shown.count('alt="Changed"') == 3
    for column in pool.filter(like="picked_by_"):
        assert f"mean loss {pool.loc[pool[column], 'zol'].mean():.1f}" in shown
