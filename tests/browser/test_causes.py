"""From the lesson's shortcut to its repair; the map and its lasso; and a click on any image."""

import pytest
from dashboards import click, lasso, new_tab, served, settle, wait_until

import faultlens
from faultlens.core.store import cue_verdicts, named_slices
from faultlens.core.store.workspace import Workspace

pytestmark = pytest.mark.browser


def test_a_cue_is_explained_judged_and_handed_to_the_repair(browser, home):
    from playwright.sync_api import expect

    with served(home) as server:
        tab = new_tab(browser)
        tab.goto(f"{server.url}/playground?view=lessons")
        tab.get_by_text("7. Shortcuts").click()
        click(tab, "Test the model")
        expect(tab.get_by_text("and finds 7")).to_be_visible()
        click(tab, "Audit it")
        expect(tab.locator(".fl-gate-failed")).to_contain_text("shortcut")
        expect(tab.get_by_role("button", name="Repair it")).to_be_visible()

        audit = faultlens.runs()[0]
        tab.goto(f"{server.url}/audit?run={audit.id}")
        tab.wait_for_function("window.faultlensExplains")  # its script loads after the page
        tab.locator(".fl-examples img[data-why]").nth(2).click()  # a good part with the sticker
        panel = tab.locator("dialog.fl-why")
        expect(panel).to_contain_text("minicnn predicts defect")
        expect(panel.locator(".fl-eight .fl-figure-title")).to_have_text(["defect"] * 8)
        tab.keyboard.press("Escape")
        expect(panel).to_have_count(0)

        click(tab, "It is the real evidence")
        expect(tab.get_by_text("A person took this for the real evidence")).to_be_visible()
        assert cue_verdicts.verdict_on(audit, 0) is False
        click(tab, "Take back this verdict")
        expect(tab.get_by_role("button", name="Repair this")).to_have_count(2)
        tab.get_by_role("button", name="Repair this").first.click()
        expect(tab.get_by_text("This run brings its own model and data")).to_be_visible()
        settle(tab)
        click(tab, "Harden")
        request = wait_until(lambda: faultlens.runs()[0].study == "harden" and faultlens.runs()[0]).request
        assert (request.cases, request.options["method.against"]) == (audit.id, ["shortcuts"])
        Workspace().cancel(faultlens.runs()[0])


def test_a_lasso_shows_its_images_which_can_be_kept_exported_and_reviewed(browser, home):
    from playwright.sync_api import expect

    run = faultlens.study("explore", limit=300)
    faultlens.generate(limit=20, method="fgsm")
    images = run.table("images").join(run.table("map"))
    with served(home) as server:
        tab = new_tab(browser)
        tab.goto(f"{server.url}/explore")
        expect(tab.locator(".fl-legend")).to_contain_text("Sandal")
        settle(tab)
        lasso(tab, [(0.6, 0.2), (0.9, 0.2), (0.9, 0.6)])  # and at once a change of mind
        lasso(tab, [(0.005, 0.005), (0.5, 0.005), (0.5, 0.995), (0.005, 0.995)])
        chosen = images[images["x"] < 0.5]
        headline = tab.get_by_text(f"({chosen['clean'].sum()} of {len(chosen)})")
        expect(headline).to_be_visible()
        tab.reload()
        expect(headline).to_be_visible()

        with tab.expect_download() as download:
            tab.get_by_role("button", name="Export").click()
        assert download.value.path().read_text().splitlines()[1:] == [
            f"{one.image},{one.label}" for one in chosen.itertuples()
        ]
        tab.get_by_role("button", name="Keep as a slice").click()
        tab.get_by_label("Name", exact=True).fill("<b>left</b>")
        tab.get_by_role("button", name="Keep it").click()
        expect(tab.get_by_text("The slice <b>left</b> is kept")).to_be_visible()
        assert named_slices.listed(Workspace())[0].digests == set(chosen["digest"])
        tab.keyboard.press("Escape")

        tab.get_by_role("combobox", name="Lay over it").click()
        tab.get_by_role("option").nth(1).click()
        expect(tab.get_by_text("with an end in the selection")).to_be_visible()
        tab.get_by_role("link", name=f"Review {(~chosen['clean']).sum()} mistakes").click()
        expect(tab.get_by_text("Only these: Mistakes in the selection")).to_be_visible()
        tab.get_by_text("One by one").click()
        tab.get_by_role("button", name="Show the nearest training images").click()
        expect(tab.locator("dialog.fl-why .fl-eight img")).to_have_count(8)
        tab.keyboard.press("f")  # which is no verdict while the panel is open
        tab.keyboard.press("Escape")
        settle(tab)
    assert not (run.folder / "reviews").exists()
