"""Parts of a page that are drawn once they come into view."""

import pytest
from dashboards import new_tab, served, settle

import faultlens

pytestmark = pytest.mark.browser

# As when the reader scrolls to a button and presses it, and the page then asks for the chart below.
PRESS_BOTH = """delay => {
    document.querySelector('[class*="st-key-onward-generate"] button').click();
    setTimeout(() => document.querySelector('[class*="st-key-waiting-"] button')?.click(), delay);
}"""


def test_drawing_a_chart_does_not_swallow_a_press_that_is_under_way(browser, home):
    from playwright.sync_api import expect

    run = faultlens.check(limit=30)
    with served(home) as server:
        tab = new_tab(browser)
        for milliseconds in (0, 5, 30):
            tab.goto(f"{server.url}/setup?run={run.id}")
            tab.locator('[class*="st-key-waiting-"] button').wait_for(state="attached")
            settle(tab)
            tab.evaluate(PRESS_BOTH, milliseconds)
            expect(tab.locator("h1")).to_contain_text("Which small changes")
