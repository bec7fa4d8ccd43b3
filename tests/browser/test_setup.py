import re
import shutil

import pytest
import torch
from dashboards import click, fill, go_to, new_tab, pick, served, settle, unfold
from helpers import linear_problem, save_folder
from safetensors.torch import save_file

from faultlens.core.engine.data import DataRequirements
from faultlens.core.inputs.data.named import read_named
from faultlens.core.inputs.models import zoo

pytestmark = pytest.mark.browser
NAMES = [f"![{number}](x) <b>{number}" for number in range(10)]


def upload(tab, place, file):
    """The page is at rest while a file travels, so wait for the file itself."""
    chips = tab.get_by_test_id("stFileChip")
    before = chips.count()
    tab.locator("input[type=file]").nth(place).set_input_files(file)
    chips.nth(before).wait_for()
    tab.get_by_test_id("stFileChipIconSpinner").wait_for(state="detached")
    settle(tab)


def test_uploaded_weights_and_images_are_checked_and_attacked_and_no_page_can_run_code(browser, home, tmp_path):
    from playwright.sync_api import expect

    batch = read_named("mnist-mini", tmp_path, DataRequirements()).test.load(torch.arange(60), torch.device("cpu"))
    images = shutil.make_archive(tmp_path / "digits", "zip", save_folder(tmp_path / "digits", batch.x, batch.y))
    save_file(zoo.weights("lenet1@mnist"), tmp_path / "mine.safetensors")
    (tmp_path / "other.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (tmp_path / "own.py").write_text(
        "from torch import nn\ndef Net(): return nn.Sequential(nn.Flatten(), nn.Linear(784, 10))"
    )

    with served(home, "--model", f"{tmp_path}/own.py:Net", "--trust-code") as server:
        tab = new_tab(browser)
        tab.goto(f"{server.url}/setup")
        click(tab, "Check")
        expect(tab.get_by_text("near chance")).to_be_visible()

        unfold(tab)
        tab.get_by_text("From a hub").click()
        fill(tab, "Name", f"{tmp_path}/other.py:Net")
        click(tab, "Check")
        expect(tab.locator(".fl-error")).to_contain_text("--trust-code")
        assert not (tmp_path / "ran").exists()

        for choice in ("My weights", "My images"):
            tab.get_by_role("radio", name=choice).click()
            settle(tab)
        pick(tab, "Architecture", "lenet1")
        for place, file in enumerate((tmp_path / "mine.safetensors", images)):
            upload(tab, place, file)
        tab.locator("textarea").fill("\n".join(NAMES))
        tab.locator("textarea").blur()
        settle(tab)
        click(tab, "Check")
        expect(tab.locator(".fl-headline")).to_contain_text("of 60 images correctly")
        expect(tab.locator(".fl-figure-title").get_by_text(NAMES[3]).first).to_be_visible()
        click(tab, "Break this model")
        click(tab, "Generate")
        expect(tab.get_by_text("lenet1 (mine.safetensors), classes, test images · digits.zip")).to_be_visible()
        expect(tab.locator(".fl-card").first).to_contain_text("<b>")


def test_an_onnx_file_is_uploaded_with_its_weights_and_attacked(browser, home, tmp_path):
    """In shared mode, which is the stricter about the files that a model may read."""
    pytest.importorskip("onnx")
    from onnx_files import save_linear
    from playwright.sync_api import expect

    network, x, y = linear_problem()
    apart = {"save_as_external_data": True, "location": "net.onnx.data", "size_threshold": 64}
    graph = save_linear(tmp_path / "net.onnx", network, [1, 64, 1], rows=1, **apart)
    images = shutil.make_archive(tmp_path / "images", "zip", save_folder(tmp_path / "images", x, y))

    with served(home, "--host", "127.0.0.1") as server:
        tab = new_tab(browser)
        token = re.search(r"\?token=\w+", server.log.read_text())
        tab.goto(f"{server.url}/{token[0]}")
        go_to(tab, "Set-up")
        for choice in ("ONNX", "My images"):
            tab.get_by_role("radio", name=choice).click()
            settle(tab)
        for place, file in enumerate((graph, images)):
            upload(tab, place, file)
        click(tab, "Check")
        expect(tab.locator(".fl-error")).to_contain_text("Give both files")
        upload(tab, 0, tmp_path / "net.onnx.data")
        click(tab, "Check")
        expect(tab.locator(".fl-headline")).to_contain_text("60 of 60 images correctly")
        click(tab, "Break this model")
        click(tab, "Generate")
        expect(tab.locator(".fl-headline")).to_contain_text("PGD broke")
