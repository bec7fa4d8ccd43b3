"""How quickly does the dashboard answer? Times a first launch, and then every page with 100,000 cases and 500 runs."""

import math
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import faultlens
from faultlens.core.store.case_writer import CaseWriter
from faultlens.dashboard.page import pages

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
from dashboards import chromium, click, fill, new_tab, pick, served, settle, wait_until
from reviewer import stored_by, type_at_the_desk

CASES = 100_000
RUNS = 500
KEYS = 200
PAGES = (
    "Playground",
    "Set-up",
    "Audit",
    "Explore",
    "Corruptions",
    "Evaluate",
    "Generate",
    "Review",
    "Harden",
    "Compare",
)
PAGES += ("Monitor", "Tour", "Select", "Coverage", "Studies", "Runs", "Home")
# Times in the page itself, from the next click or key until an element has changed and all that is in view is drawn.
_STOPWATCH = """([selector, until]) => { window.lap = new Promise(done => {
    const seen = () => document.querySelector(selector)?.innerHTML, before = seen();
    const look = start => {
        const resting = document.querySelector('[data-test-script-state="notRunning"]');
        const inView = place => (box => box.top < innerHeight && box.bottom > 0)(place.getBoundingClientRect());
        const blank = () => [...document.querySelectorAll('[class*="st-key-waiting-"], [class*="st-key-chart-"]')]
            .some(place => !place.querySelector('.cartesianlayer .subplot') && inView(place));
        const drawn = () => resting && seen() && seen() != before && !blank();
        const there = until ? new RegExp(until).test(document.body.innerText) : drawn();
        there ? done((performance.now() - start) / 1000) : setTimeout(look, 10, start);
    };
    const stop = new AbortController();
    for (const act of ['click', 'keydown'])
        addEventListener(act, () => { stop.abort(); look(performance.now()) }, {capture: true, signal: stop.signal});
}) }"""


def timed(tab: Any, act: Callable[[], object], selector: str, until: str = "") -> float:
    tab.evaluate(_STOPWATCH, [selector, until])
    act()
    seconds = tab.evaluate("window.lap")
    settle(tab)
    return seconds


def say(what: str, *seconds: float) -> None:
    spread = f" ({min(seconds):.2f} to {max(seconds):.2f})" if len(seconds) > 1 else ""
    print(f"{what}: {statistics.median(seconds):.2f} s{spread}", flush=True)


def crowd(workspace: Path) -> faultlens.Run:
    """Store many copies of a small run, and last a run whose cases are a real run's, over and over."""
    small = faultlens.generate(workspace=workspace, method="fgsm", limit=20)
    for number in range(RUNS):
        shutil.copytree(small.folder, small.folder.with_name(f"{small.id[:-6]}{number:06x}"))
    faultlens.evaluate(workspace=workspace, limit=50, preset="quick")
    quick = {"limit": 200, "workspace": workspace}
    audit = faultlens.audit(**quick, options={"corrupted_images": 20, "attacked_images": 10})
    faultlens.compare(faultlens.check("lenet1", **quick), audit, workspace=workspace)
    faultlens.corrupt(limit=20, workspace=workspace)
    faultlens.study("explore", **quick)
    faultlens.monitor(data="mnist-mini", reference="fashion-mini", model="lenet5@fashion-mnist", **quick)
    faultlens.coverage(**quick)
    faultlens.harden(seconds=2, **quick)
    faultlens.study("growth", limit=50, workspace=workspace)
    faultlens.check(workspace=workspace)
    run = faultlens.generate(workspace=workspace, method="fgsm")
    cases = run.cases()
    table, images, seeds = cases.table, cases.images(range(len(cases))), cases.seeds(range(len(cases)))
    with CaseWriter(run.folder / "cases", cases.about) as writer:
        for lap in range(math.ceil(CASES / len(table))):
            own_names = table.assign(case=table["case"] + f"-{lap}", seed=table["seed"] + f"-{lap}")
            writer.add(images, seeds, own_names)
    return run


def change_page(tab: Any, title: str) -> float:
    """Return the time of the last click: in the sidebar, or else on a tab of the entry that this opens."""
    shared = next(module.PAGE.tab_of for module in pages().values() if module.PAGE.title == title)
    link = tab.locator(".st-key-tabs").get_by_role("link", name=title)
    if not link.count():
        entry = tab.get_by_test_id("stSidebarNav").get_by_role("link", name=shared.title if shared else title)
        seconds = timed(tab, entry.click, "h1")
        if tab.title().startswith(title):
            return seconds
    return timed(tab, link.click, "h1")


def first_launch(tab: Any, url: str, start: float, home: Path) -> None:
    tab.goto(url)
    tab.wait_for_selector(".fl-showcase img")
    say("From launch to Home's pictures", time.perf_counter() - start)
    tab.get_by_role("link", name="Original beside adversarial").click()
    for what, selector in (("tour's first broken image", ".fl-card"), ("end of the tour", ".fl-key")):
        tab.wait_for_selector(selector)
        say(f"From launch to the {what}", time.perf_counter() - start)
    wait_until(lambda: faultlens.runs(home)[0].status == "done")


def playground(tab: Any, url: str) -> None:
    tab.goto(f"{url}/playground")
    tab.wait_for_selector(".fl-scale")
    settle(tab)
    tab.get_by_role("slider").focus()
    say("A step of the slider", *(timed(tab, partial(tab.keyboard.press, "ArrowRight"), ".fl-facts") for _ in range(7)))


def reviewing(tab: Any, url: str, run: faultlens.Run) -> None:
    start = time.perf_counter()
    tab.goto(f"{url}/review?run={run.id}")
    tab.wait_for_selector(".fl-strip")
    say(f"Grouping {CASES:,} cases, once", time.perf_counter() - start)
    laps = [{title: change_page(tab, title) for title in PAGES} for _ in range(4)]
    for title in laps[0]:
        say(f"To {title}, after a first visit of {laps[0][title]:.2f} s", *(lap[title] for lap in laps[1:]))
    change_page(tab, "Review")
    tab.get_by_role("radio", name="Gallery").click()
    settle(tab)
    times = []
    for option in range(1, 8):
        tab.get_by_test_id("stSelectbox").filter(has_text="Class").get_by_role("combobox").first.click()
        times.append(timed(tab, tab.get_by_role("option").nth(option).click, ".fl-thumbs"))
    say("A filter", *times)
    pick(tab, "Class", "All")
    pick(tab, "Review state", "Not yet judged")
    tab.get_by_role("radio", name="One by one").click()
    tab.wait_for_selector(".fl-pane img")
    settle(tab)
    quick_keys(tab, run)


def quick_keys(tab: Any, run: faultlens.Run) -> None:
    cases = run.cases()
    start = time.perf_counter()
    meant = type_at_the_desk(tab, cases.table["case"].tolist(), cases.about["classes"], KEYS)
    say(f"{KEYS} keys, meant to be ten a second", time.perf_counter() - start)
    tab.get_by_text("All saved").wait_for()
    assert stored_by(run, "me") == meant
    lags = sorted(tab.evaluate("lags"))
    middle, nearly_all = statistics.median(lags), lags[int(0.95 * len(lags))]
    print(f"From a key to the next case: {middle:.0f} ms; 95% within {nearly_all:.0f}, and all within {lags[-1]:.0f}")


def jobs(tab: Any, home: Path) -> None:
    change_page(tab, "Generate")
    times, button = [], tab.get_by_test_id("stMain").get_by_role("button", name="Generate", exact=True)
    for count in (2000, 1999, 1998):
        fill(tab, "Images", count)
        time.sleep(8)  # until the next worker is warm, as it is for a person who has looked at the last result
        times.append(timed(tab, button.click, "h1", until=r"Running PGD · \d+%"))
        wait_until(lambda: faultlens.runs(home)[0].status == "done")
    say("From a click to the job's first progress", *times)
    change_page(tab, "Harden")
    click(tab, "Harden")
    times = [change_page(tab, title) for title in ("Generate", "Review", "Runs", "Set-up", "Evaluate", "Studies")]
    assert faultlens.runs(home)[0].status == "running"
    say("A page change while a job trains", *times)
    (faultlens.runs(home)[0].folder / "cancel").touch()
    wait_until(lambda: faultlens.runs(home)[0].status != "running")


def asking_for_help() -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "faultlens", "--help"], check=True, capture_output=True)
    return time.perf_counter() - start


if __name__ == "__main__":
    say("faultlens --help", *(asking_for_help() for _ in range(7)))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, chromium() as browser:
        home, tab, start = Path(folder, "workspace"), new_tab(browser), time.perf_counter()
        with served(home) as server:
            first_launch(tab, server.url, start, home)
            playground(tab, server.url)
            reviewing(tab, server.url, crowd(home))
            jobs(tab, home)
