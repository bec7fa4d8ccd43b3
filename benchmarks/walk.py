"""Do the pages act on what they show? A long random walk, then each result's arrival: `walk.py [SEED [ROUNDS]]`."""

import sys
import tempfile
from pathlib import Path
from typing import Any

from faultlens.core.store.workspace import Workspace

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
from dashboards import chromium, click, fill, new_tab, served, settle
from walking import Walk

SEED = 1
ROUNDS = 20
# The button of each page, its expander, and what keeps its job short.
ARRIVALS = {
    "setup": ("Check", "Preprocessing and class names", {"Images to check": 20}),
    "generate": ("Generate", "More options", {"Images": 20}),
    "evaluate": ("Evaluate", "More options", {"Images": 5}),
    "harden": ("Harden", "More options", {"Time budget (seconds)": 1, "Test images": 10}),
}


def arrive(tab: Any, url: str, page: str) -> None:
    """Start a job with the form at its tallest, and wait until the headline and first picture are both in view."""
    from playwright.sync_api import expect

    button, expander, fields = ARRIVALS[page]
    tab.goto(f"{url}/{page}")
    tab.get_by_text(expander).click()
    for label, value in fields.items():
        fill(tab, label, value)
    click(tab, button)
    tab.wait_for_selector("[data-fl-arrived]")
    settle(tab)
    expect(tab.locator(".fl-pixels, .js-plotly-plot").first).to_be_in_viewport(ratio=0.99)
    expect(tab.locator(".fl-headline").first).to_be_in_viewport(ratio=0.99)


def main(seed: int = SEED, rounds: int = ROUNDS) -> None:
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        place = Path(folder, "workspace")
        with served(place) as server:
            tab = new_tab(browser)

            walk = Walk(tab, server.url, Workspace(place), seed)
            walk.walk(rounds)
            print(f"Seed {seed}: {walk.done.total()} steps, and each acted on what was shown.", flush=True)
            for page in ARRIVALS:
                arrive(walk.tab, server.url, page)
                print(f"{page}: the headline and first picture arrive in view at 1366x768.", flush=True)
        assert "Traceback" not in server.log.read_text(), server.log.read_text()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
