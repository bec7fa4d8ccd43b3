"""How quickly does the dashboard answer? Times a first launch, the Playground, and Review with 100,000 cases."""

import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import faultlens
from faultlens.core.store.cases import CaseWriter

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
from dashboards import chromium, new_tab, served, settle, wait_until

CASES = 100_000


def timed(act: Callable[[], object], tab: Any, selector: str) -> float:
    """Return the seconds from an act until the first element under `selector` has changed."""
    before = tab.locator(selector).first.inner_html()
    start = time.perf_counter()
    act()
    tab.wait_for_function(
        "([s, old]) => (e => e && e.innerHTML != old)(document.querySelector(s))", arg=[selector, before]
    )
    seconds = time.perf_counter() - start
    settle(tab)
    return seconds


def many_cases(workspace: Path) -> str:
    """Store a run whose cases are a real run's, over and over."""
    run = faultlens.generate(workspace=workspace, method="fgsm")
    cases = run.cases()
    table, images, seeds = cases.table, cases.images(range(len(cases))), cases.seeds(range(len(cases)))
    about = cases.about
    shutil.rmtree(run.folder / "cases")
    with CaseWriter(run.folder / "cases", about) as writer:
        for lap in range(int(np.ceil(CASES / len(table)))):
            writer.add(images, seeds, table.assign(case=table["case"] + f"-{lap}"))
    return run.id


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        home, tab, start = Path(folder, "workspace"), new_tab(browser), time.perf_counter()
        with served(home) as server:
            tab.goto(server.url)
            for what, selector in (
                ("first paint", "h1"),
                ("first broken image", ".fl-card"),
                ("the whole tour", ".fl-key"),
            ):
                tab.wait_for_selector(selector)
                print(f"{what}: {time.perf_counter() - start:.1f} s from launch", flush=True)
            wait_until(lambda: faultlens.runs(home)[0].status == "done")
            print(f"the tour's own time: {faultlens.runs(home)[0].state.seconds:.0f} s")
            if len(sys.argv) > 1:
                tab.reload()
                settle(tab)
                tab.wait_for_timeout(2000)
                tab.screenshot(path=sys.argv[1])

            tab.goto(f"{server.url}/playground")
            tab.wait_for_selector(".fl-scale")
            settle(tab)
            tab.get_by_role("slider").focus()
            times = [timed(lambda: tab.keyboard.press("ArrowRight"), tab, ".fl-facts") for _ in range(7)]
            print(f"a step of the Playground's slider: median {statistics.median(times):.2f} s")

            run, start = many_cases(home), time.perf_counter()
            tab.goto(f"{server.url}/review?run={run}")
            tab.wait_for_selector(".fl-strip")
            print(f"grouping {CASES:,} cases, once: {time.perf_counter() - start:.0f} s")
            tab.get_by_role("radio", name="One by one").click()
            tab.wait_for_selector(".fl-large")
            settle(tab)
            times = [timed(lambda: tab.keyboard.press("f"), tab, ".fl-large") for _ in range(7)]
            print(f"a verdict and the next case, among {CASES:,}: median {statistics.median(times):.2f} s")
