"""Parts of a page that are drawn once they come into view."""

import pytest
from dashboards import new_tab, served, settle
from slow_line import SlowLine

import faultlens

pytestmark = pytest.mark.browser

WAITING = '[class*="st-key-waiting-"]'
BREAK = '[class*="st-key-onward-generate"] button'


def test_a_chart_that_comes_into_view_does_not_swallow_a_press(browser, home):
    from playwright.sync_api import expect

    run = faultlens.check(limit=30)
    with served(home) as server:
        tab = new_tab(browser)
        line = SlowLine(tab)

        def open_the_check():
            tab.goto(f"{server.url}/setup?run={run.id}")
            tab.wait_for_function("window.faultlensInView")
            settle(tab)

        open_the_check()
        line.hold_messages()  # as a busy server does
        tab.locator(BREAK).first.click()
        tab.locator(WAITING).evaluate("place => place.scrollIntoView()")
        tab.wait_for_timeout(300)
        line.send_messages()
        expect(tab.locator("h1")).to_contain_text("Which small changes")

        open_the_check()  # a busy browser sends the two presses in one message
        tab.evaluate("both => both.forEach(one => document.querySelector(one).click())", [f"{WAITING} button", BREAK])
        expect(tab.locator("h1")).to_contain_text("Which small changes")
