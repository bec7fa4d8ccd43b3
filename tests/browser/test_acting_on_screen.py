"""Pages act on what they show. These tests share one server."""

import re

import pytest
from dashboards import click, fill, new_tab, served, settle
from walking import Walk

import faultlens
from faultlens.core.store.workspace import Workspace

pytestmark = pytest.mark.browser
PICTURES = ".fl-pixels, .js-plotly-plot"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    place = tmp_path_factory.mktemp("acting") / "workspace"
    for limit in (10, 11, 12):
        faultlens.generate(limit=limit, workspace=place)
    with served(place) as running:
        running.workspace = Workspace(place)
        yield running
    assert "Traceback" not in running.log.read_text()


def test_deleting_an_older_run_closes_the_question_and_a_second_click_deletes_no_other(browser, server):
    from playwright.sync_api import expect

    before = server.workspace.runs()
    older = before[1]
    cases = len(older.cases())
    tab = new_tab(browser)
    tab.goto(f"{server.url}/runs")
    tab.get_by_role("button", name="Details").nth(1).click()
    expect(tab.locator(".fl-note").filter(has_text=older.id[-6:])).to_be_visible()
    settle(tab)
    click(tab, "Delete")
    dialog = tab.get_by_role("dialog")
    expect(dialog).to_contain_text(re.compile(f"Delete PGD against lenet5.*{older.id[-6:]}.*{cases} cases, 0 verdicts"))
    button = dialog.get_by_role("button", name="Delete for good")
    button.hover()
    box = button.bounding_box()
    button.click()
    expect(tab.get_by_text(re.compile(f"^Deleted PGD.*{older.id[-6:]}"))).to_be_visible()
    expect(dialog).to_have_count(0)
    tab.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    settle(tab)
    assert [run.id for run in server.workspace.runs()] == [run.id for run in before if run is not older]


def test_a_result_arrives_in_view_below_a_form_that_fills_the_screen(browser, server):
    from playwright.sync_api import expect

    tab = new_tab(browser)
    tab.goto(f"{server.url}/setup")
    tab.get_by_text("Preprocessing and class names").click()
    fill(tab, "Images to check", 20)
    click(tab, "Check")
    expect(tab.locator(PICTURES).first).to_be_in_viewport(ratio=1)
    expect(tab.locator(".fl-headline")).to_be_in_viewport(ratio=1)


def test_a_short_random_walk(browser, server):
    Walk(new_tab(browser), server.url, server.workspace, seed=0).walk(rounds=1)
