import re

import pytest
from dashboards import chart_titled, go_to, new_tab, served, settle

import faultlens

pytestmark = pytest.mark.browser


def click_mark(tab, mark):
    """Click where the mark is drawn: Plotly listens on a layer above it."""
    box = mark.bounding_box()
    tab.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    tab.wait_for_selector(".hovertext")
    hovered = tab.locator(".hovertext").first.text_content()
    tab.mouse.down()
    tab.mouse.up()
    return hovered


def close(tab):
    tab.keyboard.press("Escape")
    tab.wait_for_url(lambda url: "mark=" not in url)
    settle(tab)
    assert tab.get_by_role("dialog").count() == 0


def test_charts_open_what_lies_behind_their_marks_and_the_playground_fits_the_screen(browser, home):
    from playwright.sync_api import expect

    with served(home) as server:
        cases = faultlens.generate(limit=30)
        faultlens.check(limit=50)
        faultlens.evaluate(limit=30, preset="quick", options={"curve": False, "compare": 0})
        faultlens.coverage(limit=20, cases=cases, options={"criteria": ["nc"]})
        tab = new_tab(browser)
        dialog = tab.get_by_role("dialog")

        def visit(page, title):
            go_to(tab, page)
            return chart_titled(tab, title)

        tab.goto(f"{server.url}/setup")
        cells = chart_titled(tab, "Confusion matrix").locator(".scatterlayer .point")
        for cell in (cells.first, cells.first, cells.last):  # the same one again, and then another
            count = int(click_mark(tab, cell).split()[0])
            expect(dialog.locator("img")).to_have_count(count)
            close(tab)

        name = click_mark(tab, visit("Evaluate", "The weakest classes").locator(".xy2 .point").first)
        expect(dialog.locator(".fl-headline")).to_contain_text(name.partition("Clean")[0])
        expect(dialog.locator("img").first).to_be_visible()
        close(tab)

        words = click_mark(tab, visit("Select", "How far had").locator(".xy2 .point").last)
        expect(dialog.locator(".fl-headline")).to_have_text(words)
        tab.reload()
        expect(dialog.locator(".fl-card")).to_have_count(int(words.split()[0]))
        close(tab)

        go_to(tab, "Coverage")
        assert tab.locator('[class*="A-map-of-the-neurons"]').count() == 0  # it is out of view
        click_mark(tab, chart_titled(tab, "How coverage grows").locator(".scatterlayer .point").nth(4))
        expect(dialog.locator("img")).to_have_count(5)
        tab.go_back()
        expect(dialog).to_have_count(0)

        tab.goto(f"{server.url}/studies?recorded=correlation-mnist&mark=mistyped")
        expect(dialog).to_contain_text("not on the page")
        close(tab)
        words = click_mark(tab, chart_titled(tab, "Coverage against").locator(".scatterlayer .point").first)
        value = re.search(r": (-?[\d.]+)", words)[1]
        expect(dialog).to_contain_text(f"τ is {value}")
        expect(dialog.locator(".scatterlayer .point").first).to_be_visible()
        close(tab)

        go_to(tab, "Playground")
        expect(tab.locator(".fl-headline")).to_be_in_viewport(ratio=1)
        expect(tab.locator(".fl-figure").first).to_be_in_viewport(ratio=1)
        assert "Traceback" not in server.log.read_text()
