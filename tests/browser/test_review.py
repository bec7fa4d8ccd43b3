import http.client
import re
from contextlib import closing

import pytest
from dashboards import click, fill, go_to, new_tab, pick, served, settle, unfold, wait_until

import faultlens
from faultlens.core.store.reviews import Reviews

pytestmark = pytest.mark.browser


def test_review_by_keyboard_restart_retrain_export_and_replay(browser, home, tmp_path):
    from playwright.sync_api import expect

    run, tab = faultlens.generate(limit=30, split="train"), new_tab(browser)
    count = len(run.cases())
    with served(home) as server:
        tab.goto(f"{server.url}/review")
        tab.get_by_role("radio", name="One by one").click()
        tab.wait_for_selector(".fl-pane img")
        tab.keyboard.type("fxxuz")
        expect(tab.get_by_text("All saved")).to_be_visible()
    tab.keyboard.press("x")  # the server was killed
    expect(tab.get_by_text("1 verdict not saved. The server is not answering.")).to_be_visible()
    with served(home, port=server.port) as server:
        tab.reload()
        expect(tab.get_by_text(f"4 of {count} cases judged")).to_be_visible()
        assert Reviews(run).annotated(run.cases())["review"][:5].tolist() == ["failure", *["invalid"] * 3, ""]
        click(tab, "Export")
        with tab.expect_download() as download:
            tab.get_by_role("button", name="Export the suite").click()
        download.value.save_as(tmp_path / "suite.zip")
        tab.keyboard.press("Escape")
        tab.get_by_role("link", name="Retrain on the valid cases").click()
        settle(tab)
        tab.get_by_text("More options").click()
        fill(tab, "Epochs", 1)
        tab.get_by_test_id("stMain").get_by_role("button", name="Harden").dblclick()
        expect(tab.get_by_role("button", name="Download the weights")).to_be_visible()
    (hardened,) = (one for one in faultlens.runs() if one.study == "harden")
    assert hardened.summary["trained_on_cases"] == count - 3
    before, after = (
        faultlens.evaluate(model, suite=tmp_path / "suite.zip").summary["replayed"] for model in (None, hardened)
    )
    assert (before["count"], before["total"]) == (0, count - 3) and after["total"] == count - 3


def status_of(server, path, **headers):
    with closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
        connection.request("GET", path, headers=headers)
        return connection.getresponse().status


def test_a_classroom_of_ten(browser, home):
    from playwright.sync_api import expect

    hosts = faultlens.check(limit=5)
    with served(home, "--host", "127.0.0.1") as server:
        link = re.search(r"http://\S+", server.log.read_text())[0]
        upgrade = {
            "Connection": "Upgrade",
            "Upgrade": "websocket",
            "Sec-WebSocket-Version": "13",
            "Sec-WebSocket-Key": "a" * 22 + "==",
        }
        paths = ("/", "/runs", "/?token=wrong", "/media/any.zip", "/_stcore/health")
        assert {status_of(server, path) for path in paths} | {status_of(server, "/_stcore/stream", **upgrade)} == {403}

        tabs = [new_tab(browser) for _ in range(10)]
        for tab in tabs:
            tab.goto(link.replace("/?", "/generate?"))
        for number, tab in enumerate(tabs):
            fill(tab, "Images", 10 + number)
        pick(tabs[0], "Model", "lenet1")
        for tab in tabs:
            tab.get_by_test_id("stMain").get_by_role("button", name="Generate").click()
        assert sum(run.status == "running" for run in faultlens.runs()) <= 2
        wait_until(lambda: [run.status for run in faultlens.runs()] == ["done"] * 11, 300)
        for number, tab in enumerate(tabs):
            expect(tab.locator(".fl-tile-detail").first).to_contain_text(f"of {10 + number} ")
            expect(tab.get_by_text(f"against {'lenet5' if number else 'lenet1'}, test images")).to_be_visible()
            assert "token" not in tab.url

        tab.goto(f"{server.url}/runs?run={hosts.id}")
        settle(tab)
        expect(tab.get_by_role("button", name="Delete")).to_have_count(0)
        go_to(tab, "Set-up")
        unfold(tab)
        tab.get_by_role("radio", name="My images").click()
        settle(tab)
        expect(tab.get_by_text("Or a path on this machine")).to_have_count(0)
        tab.get_by_role("radiogroup", name="Images").get_by_role("radio", name="The sidebar's").click()
        settle(tab)
        tab.get_by_role("radio", name="From a hub").click()
        fill(tab, "Name", f"hf:{home}")
        expect(tab.locator(".fl-error")).to_contain_text("cannot be typed in")


def test_a_report_draws_its_charts_offline(browser, toured, tmp_path):
    tab = new_tab(browser, offline=True)
    tab.goto(faultlens.report(toured, tmp_path / "r.html").as_uri())
    tab.wait_for_selector(".main-svg")
    assert tab.locator(".js-plotly-plot").count() == tab.get_by_text("Download this chart's table").count() > 5
