"""From the case study's drifted batch, through the desk, to an adapted model."""

import pytest
from dashboards import click, lasso, new_tab, scroll_down_to, served, wait_until

import faultlens
from faultlens.core.inputs.data.washers import night_shift

pytestmark = pytest.mark.browser


def test_new_images_are_compared_labelled_picked_and_adapted_to(browser, home):
    from playwright.sync_api import expect

    truth = night_shift()[1]
    with served(home) as server:
        tab = new_tab(browser)
        tab.goto(f"{server.url}/monitor")
        click(tab, "Try it on the case study")
        expect(tab.get_by_text("they are darker and blurrier").first).to_be_visible()
        run = faultlens.runs()[0]
        scroll_down_to(tab, tab.locator(".fl-map"))
        lasso(tab, [(0.005, 0.005), (0.995, 0.005), (0.995, 0.995), (0.005, 0.995)])
        expect(tab.get_by_text("400 new images, and 750 of the reference")).to_be_visible()

        tab.get_by_role("link", name="Label a fair sample").click()
        queue = run.cases().table["case"].tolist()[:60]
        classes = [truth[int(name.split("/")[1])] for name in queue]
        expect(tab.locator(".fl-one")).to_have_attribute("data-case", queue[0])
        tab.keyboard.press("f")  # it means nothing here
        for name, label in zip(queue, classes, strict=True):
            expect(tab.locator(".fl-one")).to_have_attribute("data-case", name)
            for key in {0: ["m"], 1: ["l", "d", "Enter"], -1: ["x"]}[label]:
                tab.keyboard.press(key)
        expect(tab.locator(".fl-estimate")).to_contain_text(f"({classes.count(0)} of 60)")
        assert run.summary["scores"]["recall[defect]"]["total"] == classes.count(1)

        tab.get_by_role("link", name="Back to the new images").click()
        expect(tab.get_by_text("The model finds 0 of")).to_be_visible()
        click(tab, "Pick images")
        expect(tab.get_by_role("link", name="Label the 50 picks")).to_be_visible()
        click(tab, "Adapt")
        expect(tab.get_by_role("link", name="Open the adapted model")).to_be_visible()
        assert wait_until(lambda: faultlens.runs()[0].summary.get("train_images")) in range(25, 31)
