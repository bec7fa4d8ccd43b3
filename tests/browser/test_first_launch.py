import io
import re
from pathlib import Path

import numpy as np
import pytest
from dashboards import chart_titled, click, fill, go_to, new_tab, pick, served, settle, wait_until
from PIL import Image
from safetensors.torch import load_file

import faultlens
from faultlens.core.store.status import Status
from faultlens.core.store.workspace import Workspace
from faultlens.core.store.writer import RunWriter

pytestmark = pytest.mark.browser


def test_from_first_launch_through_generate_and_select_to_a_hardened_model(browser, home):
    from playwright.sync_api import expect

    with served(home) as server:
        tab, asked = new_tab(browser), []
        tab.on("request", lambda request: asked.append(request.url))
        tab.goto(server.url)
        expect(tab.locator(".fl-showcase img")).to_have_count(6)
        assert tab.get_by_test_id("stSidebarNavLink").count() <= 12
        assert tab.get_by_test_id("stSidebarContent").evaluate("bar => bar.scrollHeight <= bar.clientHeight")
        tab.get_by_role("link", name="Original beside adversarial").click()
        expect(tab.locator(".fl-card").first).to_contain_text("Difference ×")
        tab.reload()
        click(tab, "Cancel")
        expect(tab.get_by_text("This run was cancelled")).to_be_visible()
        assert [run.study for run in faultlens.runs()] == ["tour"]

        go_to(tab, "Generate")
        pick(tab, "The cases are for", "Retraining")
        fill(tab, "Images", 200)
        click(tab, "Generate")
        made = wait_until(lambda: next((run for run in faultlens.runs() if run.study == "generate"), None))
        expect(tab.get_by_text(made.id[-6:])).to_contain_text(re.compile(r"^PGD against lenet5"))
        expect(tab.locator(".fl-headline")).to_contain_text("PGD broke")
        settle(tab)
        assert_drawn_in_sharp_true_pixels(tab.locator('img[alt="Changed"]').first, made.cases().images([0])[0, 0])

        tab.get_by_role("link", name="Pick the cases worth training on").click()
        click(tab, "Pick cases")
        expect(tab.locator(".fl-headline").first).to_contain_text("BE-ST picked")
        drag_across(tab, chart_titled(tab, "FOL against loss"))
        expect(tab.get_by_text("cases in the marked area")).to_be_visible()

        tab.get_by_role("link", name="Retrain on these picks").click()
        settle(tab)
        click(tab, "Harden")
        wait_until(lambda: faultlens.runs()[0].study == "harden")
        address = tab.url
        tab.close()  # a closed tab loses nothing
        tab = new_tab(browser)
        tab.goto(address)
        expect(tab.get_by_text("Passing stored tests is not robustness")).to_be_visible()
        with tab.expect_download() as download:
            tab.get_by_role("button", name="Download the weights").click()
        assert "conv1.weight" in load_file(download.value.path())
        assert all(url.startswith((server.url, "data:", "blob:")) for url in asked)
        assert "Traceback" not in server.log.read_text()


def test_the_list_follows_a_run_beside_anothers_details_and_a_phones_logo_covers_nothing(browser, home):
    from playwright.sync_api import expect

    shown = faultlens.check(limit=4)
    with served(home) as server, RunWriter(Workspace().create(shown.request)) as out:
        out.start({})
        out.progress(0.4, "Classifying")
        tab = new_tab(browser, viewport={"width": 390, "height": 800})
        tab.goto(f"{server.url}/runs?run={shown.id}")
        expect(tab.get_by_text("running 40%")).to_be_attached()
        out.stop(Status.CANCELLED)
        expect(tab.get_by_text("cancelled", exact=True)).to_be_attached()
        for page, topmost in (("runs", "h1"), ("generate", ".st-key-tabs")):
            tab.goto(f"{server.url}/{page}")
            settle(tab)
            logo = tab.get_by_test_id("stHeaderLogo").bounding_box()
            assert logo["y"] + logo["height"] <= tab.locator(topmost).bounding_box()["y"]


def test_plain_streamlit_also_listens_on_loopback_only(home):
    app = Path(__file__).parents[2] / "dashboard" / "app.py"
    with served(home, command=["streamlit", "run", str(app), "--server.headless=true", "--server.port"]) as server:
        said = wait_until(lambda: "URL" in server.log.read_text() and server.log.read_text())
    assert re.findall(r"URL: http://([^:]+)", said) == ["127.0.0.1"]
    assert "usage statistics" not in said


def assert_drawn_in_sharp_true_pixels(element, pixels):
    shot = np.asarray(Image.open(io.BytesIO(element.screenshot())).convert("L"))[4:-4, 4:-4]
    assert set(np.unique(shot)) <= set(np.unique(pixels))
    assert len(np.unique(shot)) > 0.8 * len(np.unique(pixels[2:-2, 2:-2]))


def drag_across(tab, chart):
    settle(tab)
    chart.scroll_into_view_if_needed()
    box = chart.locator(".nsewdrag").bounding_box()
    tab.mouse.move(box["x"] + 20, box["y"] + 20)
    tab.mouse.down()
    tab.mouse.move(box["x"] + box["width"] - 20, box["y"] + box["height"] - 10, steps=5)
    tab.mouse.up()
