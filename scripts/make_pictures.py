"""Remake the manual's screenshots and the README's animation, from real runs of the built-in models. Needs Chromium.

    python scripts/make_pictures.py [WORKSPACE]

A workspace that this script has filled before is used again.
"""

import io
import json
import sys
import tempfile
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

import faultlens

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
from dashboards import chromium, lasso, new_tab, served, settle

PICTURES = Path(__file__).parents[1] / "docs" / "pictures"
WASHERS = {"model": "minicnn", "data": "washers"}
DECISION = {"positive": "defect", "threshold": 0.3}
# By picture: the page's URL, and what to scroll to.
SHOTS = {
    "home": ("", None),
    "photograph": ("playground?view=photos", None),
    "setup": ("setup?run={check}", None),
    "audit": ("audit?run={audit}", None),
    "shortcut": ("audit?run={audit}", ".fl-finding"),
    "threshold": ("audit?run={audit}", ".fl-th"),
    "gate": ("audit?run={gate}", None),
    "explore": ("explore?run={explore}", None),
    "repair": ("harden?run={repair}", None),
    "compare": ("compare?run={compare}", None),
    "monitor": ("monitor?run={monitor}", None),
    "corruptions": ("everyday?run={corrupt}&at=heatmap", None),
    "evaluate": ("evaluate?run={evaluate}&at=curve", None),
    "proofs": ("evaluate?run={certify}&at=band", None),
    "generate": ("generate?run={generate}", None),
    "review": ("review?run={generate}&view=one", None),
    "studies": ("studies?recorded=correlation-mnist&at=heatmaps", None),
    "runs": ("runs?run={audit}", None),
}
OF_THE_CASE_STUDY = ("home", "setup", "audit", "shortcut", "threshold", "gate", "repair", "compare", "monitor", "runs")
ANIMATION = {
    "home": "A model can score 99.7% for the wrong reason.",
    "audit": "An audit finds the shortcut, and shows it.",
    "threshold": "Choose the threshold by looking.",
    "repair": "Repair the model, beside a control.",
    "monitor": "Watch new images, which need no labels.",
    "photograph": "Attack it, live.",
}
# A command names the workspace unless it is the usual one, as it is for a reader.
WITHOUT_THE_FOLDER = """document.querySelectorAll('pre code').forEach(
    code => { code.textContent = code.textContent.split(' --workspace')[0] })"""
FRAME_MILLISECONDS = 3000
FRAME_SIZE = (1024, 576)
CAPTION_HEIGHT = 48


def make_runs(workspace):
    common = {"workspace": workspace}
    runs = {
        "check": faultlens.check(**WASHERS, **common),
        "gate": faultlens.audit(
            **WASHERS, **DECISION, require=["recall[defect]>=0.9", "shortcut<=0", "leaked<=0.02"], **common
        ),
        "audit": faultlens.audit(**WASHERS, **common),
        "explore": faultlens.study("explore", **common),
        "monitor": faultlens.monitor("minicnn", "washers-night", reference="washers", **common),
        "corrupt": faultlens.corrupt(limit=100, **common),
        "evaluate": faultlens.evaluate("lenet5-pgd", limit=100, **common),
        "certify": faultlens.certify("lenet5-certified", limit=30, seconds=20, **common),
        "generate": faultlens.generate(limit=100, eps=8 / 255, **common),
    }
    runs["repair"] = faultlens.harden(method="repair", cases=runs["audit"], options={"against": "shortcuts"}, **common)
    runs["compare"] = faultlens.compare(runs["audit"], faultlens.audit(runs["repair"], **common), **common)
    return {name: run.id for name, run in runs.items()}


def shoot(tab, url, scroll_to):
    tab.goto(url)
    settle(tab)
    if scroll_to:
        tab.locator(scroll_to).first.evaluate("one => { one.style.scrollMarginTop = '3rem'; one.scrollIntoView() }")
    if tab.locator(".fl-map").count():
        lasso(tab, [(0.1, 0.1), (0.45, 0.1), (0.45, 0.45), (0.1, 0.45)])
    for _ in range(3):  # what comes into view is drawn only then
        settle(tab)
    tab.mouse.move(700, 0)
    tab.evaluate(WITHOUT_THE_FOLDER)
    return Image.open(io.BytesIO(tab.screenshot())).convert("RGB")


def captioned(shot, words):
    width, height = FRAME_SIZE
    frame = Image.new("RGB", (width, height + CAPTION_HEIGHT), "#0072b2")
    frame.paste(shot.resize(FRAME_SIZE, Image.Resampling.LANCZOS), (0, CAPTION_HEIGHT))
    ImageDraw.Draw(frame).text((width / 2, CAPTION_HEIGHT / 2), words, "white", ImageFont.load_default(24), "mm")
    return frame


def in_256_colours(picture):
    return picture.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)


def main(workspace):
    listed = workspace / "pictured.json"
    if not listed.exists():
        listed.write_text(json.dumps(make_runs(workspace)))
    runs = json.loads(listed.read_text())
    PICTURES.mkdir(exist_ok=True)
    shots = {}
    with chromium() as browser:
        tab = new_tab(browser)
        for subject in (["--model", "minicnn", "--data", "washers"], ["--model", "lenet5", "--data", "fashion-mini"]):
            with served(workspace, *subject) as server:
                for name, (page, scroll_to) in SHOTS.items():
                    if (name in OF_THE_CASE_STUDY) == ("washers" in subject):
                        shots[name] = shoot(tab, f"{server.url}/{page.format(**runs)}", scroll_to)
    for name, shot in shots.items():
        shot.save(PICTURES / f"{name}.png", optimize=True)
    first, *rest = (in_256_colours(captioned(shots[name], words)) for name, words in ANIMATION.items())
    first.save(PICTURES / "faultlens.gif", save_all=True, append_images=rest, duration=FRAME_MILLISECONDS, loop=0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else Path(scratch, "workspace")))
