"""The dashboard under test: in process, or as a real server with Chromium."""

import html
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

PATIENCE = 120_000  # milliseconds; generous, for a busy machine
_QUIET = ("background-networking", "component-update", "sync", "quic")
# Streamlit says "notRunning" until the server has begun on a change, which on a busy machine can be seconds later.
_NOTE_MESSAGES = """(() => {
    const LONGEST = 15_000; // a message to a fragment that has left the page gets no answer
    const send = WebSocket.prototype.send;
    let sentAt = -Infinity;
    WebSocket.prototype.send = function (message) {
        sentAt = performance.now();
        this.addEventListener('message', () => (sentAt = -Infinity), {once: true});
        send.call(this, message);
    };
    window.isAnswered = () => performance.now() - sentAt > LONGEST;
})()"""


def _app(first):
    from faultlens.dashboard.frame import serve

    serve(first)


def open_page(name, **query):
    from streamlit.testing.v1 import AppTest

    app = AppTest.from_function(_app, args=(name,), default_timeout=120)
    app.query_params.update(query)
    return redraw(app)


def redraw(app):
    app.run()
    assert not app.exception, app.exception
    return app


def markup(app):
    return "\n".join(element.proto.body for element in app.main.get("html"))


def words(app):
    return html.unescape(re.sub(r"<style>.*?</style>|<[^>]+>", " ", markup(app), flags=re.S))


def all_words(app):
    """Return also what a dialog or the sidebar says."""
    return html.unescape(" ".join(element.proto.body for element in app.get("html")))


def press(app, label):
    next(button for button in app.button if button.label == label).click()
    return redraw(app)


def field(app, label):
    """Find a text field by its label: the key of a budget or an option depends on the model and data."""
    return next(one for one in (*app.text_input, *app.text_area) if one.label == label)


def scroll_through(app):
    """Draw the parts of a page that wait to come into view."""
    for button in app.button:
        if (button.key or "").startswith("reach "):
            button.click()
    return redraw(app)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.1)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def served(workspace, *flags, port=None, command=None):
    """Run the dashboard on loopback, and yield its process, which has `url` and `log`."""
    port = port or free_port()
    command = command or ["faultlens", "--no-browser", "--port"]
    log = workspace.with_name(f"server-{port}.log")
    with log.open("w") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", *command, str(port), *map(str, flags)],
            env={**os.environ, "FAULTLENS_HOME": str(workspace), "PYTHONUNBUFFERED": "1"},
            stdout=output,
            stderr=output,
        )
    try:
        wait_until(lambda: _answers(port) or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        process.url, process.port, process.log = f"http://127.0.0.1:{port}", port, log
        yield process
    finally:
        process.kill()
        process.wait()


@contextmanager
def chromium(*flags):
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if program is None:
        (pytest.fail if os.environ.get("FAULTLENS_REQUIRE_BROWSER") else pytest.skip)("Chromium is not installed")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        quiet = [f"--disable-{name}" for name in _QUIET]
        browser = playwright.chromium.launch(executable_path=program, args=[*quiet, *flags])
        yield browser
        browser.close()


def new_tab(browser, **settings):
    context = browser.new_context(**{"viewport": {"width": 1366, "height": 768}, **settings})
    context.add_init_script(_NOTE_MESSAGES)
    tab = context.new_page()
    tab.set_default_timeout(PATIENCE)
    return tab


def settle(tab):
    """Wait until the server has answered, the page has been drawn and its script is at rest."""
    for _ in range(2):
        tab.wait_for_function("isAnswered()", polling=50)
        tab.wait_for_timeout(250)
        tab.wait_for_selector('[data-test-script-state="notRunning"] h1')
    assert tab.get_by_test_id("stException").count() == 0, tab.get_by_test_id("stException").first.inner_text()


def go_to(tab, title):
    """Open a page by the sidebar, and then by its tab if it shares its entry."""
    from faultlens.dashboard.page import pages

    shared = next(module.PAGE.tab_of for module in pages().values() if module.PAGE.title == title)
    entry = shared.title if shared else title
    tab.get_by_test_id("stSidebarNav").get_by_role("link", name=re.compile(f"{entry}$")).click()
    settle(tab)
    if shared:
        tab.locator(".st-key-tabs").get_by_role("link", name=re.compile(f"{title}$")).click()
        settle(tab)


def unfold(tab):
    """Open the page's form, if a result has folded it."""
    folded = tab.locator('[class*="st-key-folded-form-"] details').first
    if folded.count() and folded.get_attribute("open") is None:
        folded.locator("summary").first.click()
        tab.wait_for_timeout(600)  # until it has slid open


def chart_titled(tab, title):
    """Scroll down to the chart whose title starts so, and return it."""
    return scroll_down_to(tab, tab.locator(f'[class*="st-key-chart-"][class*="{title.replace(" ", "-")}"]').first)


def scroll_down_to(tab, chart):
    """Keep scrolling, since a page that is still being drawn moves under a single scroll."""

    def is_there():
        tab.evaluate("document.querySelector('[class*=st-key-waiting-]')?.scrollIntoView()")
        return chart.count()

    wait_until(is_there)
    settle(tab)
    chart.evaluate("chart => chart.scrollIntoView({block: 'center'})")
    return chart


def click(tab, label):
    unfold(tab)
    tab.get_by_test_id("stMain").get_by_role("button", name=re.compile(f"{re.escape(label)}")).first.click()
    settle(tab)


def pick(tab, label, option):
    unfold(tab)
    tab.get_by_test_id("stSelectbox").filter(has=tab.get_by_text(label, exact=True)).get_by_role("combobox").click()
    tab.get_by_role("option", name=option).first.click()
    settle(tab)


def fill(tab, label, value):
    unfold(tab)
    box = tab.locator(f'input[aria-label="{label}"]')
    box.fill(str(value))
    box.press("Enter")
    settle(tab)


def lasso(tab, corners):
    box = tab.locator(".fl-map").bounding_box()
    points = [(box["x"] + x * box["width"], box["y"] + y * box["height"]) for x, y in corners]
    tab.mouse.move(*points[0])
    tab.mouse.down()
    for point in points[1:]:
        tab.mouse.move(*point, steps=3)
    tab.mouse.up()
