import pytest
from dashboards import new_tab, served, settle

pytestmark = pytest.mark.browser


def test_a_patch_goes_where_it_is_clicked_and_stays_inside_the_image(browser, home):
    from playwright.sync_api import expect

    with served(home) as server:
        tab = new_tab(browser)
        tab.goto(f"{server.url}/playground?view=sticker")
        headline = tab.locator(".fl-headline")
        expect(headline).to_contain_text("9×9 patch at row 9, column 9")
        settle(tab)
        board = tab.locator(".fl-placer")
        board.click(position={"x": board.bounding_box()["width"] - 2, "y": 2})
        for key in ("ArrowRight", "ArrowDown", "ArrowDown", "ArrowLeft"):
            tab.keyboard.press(key)
        expect(headline).to_contain_text("at row 4, column 17")
