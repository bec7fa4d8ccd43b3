"""Choosing a threshold on the Audit page."""

import pytest
from dashboards import click, new_tab, served, settle, wait_until
from parts import CLASSES, names_of, parts, saved, scratch_finder
from safetensors.torch import save_file

import faultlens

pytestmark = pytest.mark.browser

SOURCE = "import torch\nNet = lambda: torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(256, 2))\n"
TIME_TO_FOLLOW = """async () => {
  const field = document.querySelector('.fl-th input[aria-label=Threshold]');
  const start = performance.now();
  field.value = '0.05';
  field.dispatchEvent(new Event('input'));
  document.querySelector('.fl-th-moved').getBoundingClientRect();
  return performance.now() - start;
}"""


def test_the_counts_follow_the_line_and_one_click_makes_it_the_models_threshold(browser, home, tmp_path):
    from playwright.sync_api import expect

    x, y = parts(depth=0.2)
    model = scratch_finder()
    (tmp_path / "net.py").write_text(SOURCE)
    save_file(model.state_dict(), tmp_path / "w.safetensors")
    flags = {"weights": tmp_path / "w.safetensors", "classes": CLASSES, "trust_code": True}
    data = saved(tmp_path / "data", x, label=names_of(y))
    options = {"corrupted_images": 20, "attacked_images": 0, "corruptions": "rotation"}
    run = faultlens.audit(f"{tmp_path}/net.py:Net", data, **flags, options=options)
    probability = model(x).softmax(1)[:, 1]

    with served(home, "--model", f"{tmp_path}/net.py:Net", "--trust-code", "--data", data) as server:
        tab = new_tab(browser)
        tab.goto(f"{server.url}/audit?run={run.id}")
        figures = tab.locator(".fl-th-figures")
        expect(figures).to_contain_text("0 found, 24 missed")
        expect(figures).to_contain_text("Recall under Rotation")
        assert tab.evaluate(TIME_TO_FOLLOW) < 100

        plot = tab.locator(".fl-th-plot")
        plot.scroll_into_view_if_needed()
        box = plot.bounding_box()
        tab.mouse.move(box["x"] + box["width"] * 0.6, box["y"] + 60)
        tab.mouse.down()
        tab.mouse.move(box["x"] + box["width"] * 0.32, box["y"] + 60, steps=10)
        tab.mouse.up()
        threshold = float(tab.locator(".fl-th input[aria-label=Threshold]").input_value())
        found = int((probability[:24] >= threshold).sum())
        assert found > 0
        expect(figures).to_contain_text(f"{found} found, {24 - found} missed")
        expect(tab.locator(".fl-th-moved img")).to_have_count(min(found, 16))

        tab.get_by_role("button", name="Use this threshold").click()
        expect(tab.get_by_test_id("stSidebar")).to_contain_text(f"threshold {threshold}")
        settle(tab)
        expect(figures).to_contain_text(f"{found} found")  # the line stays where it was put
        click(tab, "Audit")
        again = wait_until(lambda: (newest := faultlens.runs()[0]).id != run.id and newest.is_done and newest)
    assert again.request.threshold == threshold and again.summary["scores"]["recall[defect]"]["count"] == found
