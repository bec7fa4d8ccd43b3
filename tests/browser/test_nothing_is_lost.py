"""What a reviewer enters is stored as it was meant, however late the server is, and wherever they go next."""

import shutil

import pytest
from dashboards import fill, go_to, new_tab, served, settle, wait_until
from reviewer import stored_by
from slow_line import SlowLine

import faultlens
from faultlens.core.store.reviews import Reviews

pytestmark = pytest.mark.browser
FAILURE = ("failure", -1, "")
INVALID = ("invalid", -1, "")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    workspace = tmp_path_factory.mktemp("kept") / "workspace"
    with served(workspace) as server:
        options = {"corrupted_images": 0, "attacked_images": 0}
        server.audit = faultlens.audit(limit=400, options=options, workspace=workspace)
        server.run = faultlens.generate(method="fgsm", eps=0.3, limit=200, workspace=workspace)
        server.names = server.run.cases().table["case"].tolist()
        yield server


def open_desk(tab, server, view="one", run=None):
    tab.goto(f"{server.url}/review?run={(run or server.run).id}&view={view}")
    tab.wait_for_selector(".fl-pane img" if view == "one" else ".fl-thumb")
    while not tab.get_by_role("button", name="Back").is_disabled():
        tab.keyboard.press("ArrowLeft")
    tab.wait_for_selector(".fl-pane img" if view == "one" else ".fl-thumb")


@pytest.fixture
def tab(browser, server):
    shutil.rmtree(server.run.folder / "reviews", ignore_errors=True)
    tab = new_tab(browser)
    tab.line = SlowLine(tab)
    errors = []
    tab.on("pageerror", errors.append)
    yield tab
    assert not errors


def shown(tab):
    return tab.locator(".fl-one").get_attribute("data-case")


def wait_for_case(tab, name):
    tab.wait_for_selector(f'.fl-one[data-case="{name}"]')


def stored(tab, server, reviewer="me"):
    tab.get_by_text("All saved").wait_for()
    return stored_by(server.run, reviewer)


def test_an_overtaken_answer_brings_back_no_earlier_verdict(tab, server):
    open_desk(tab, server, "gallery")
    tab.line.hold_answers()
    for key, verdict in (("f", FAILURE), ("x", INVALID)):
        tab.locator(".fl-thumb").first.click()
        tab.keyboard.press(key)
        wait_until(lambda verdict=verdict: stored_by(server.run, "me") == {server.names[0]: verdict})
        tab.line.wait_for_answers(tab.evaluate("line.answers.length") + 1)
    tab.line.give_answers_newest_first()
    assert tab.locator(".fl-verdict").first.inner_text() == "Not valid"


def test_a_note_is_saved_on_a_judged_case_and_outlasts_a_change_of_mind(tab, server):
    first, second = server.names[:2]
    open_desk(tab, server)
    tab.keyboard.press("f")
    tab.keyboard.press("ArrowLeft")
    tab.keyboard.type("ndark")
    assert tab.get_by_text("All saved").count() == 0
    tab.keyboard.press("Enter")
    assert stored(tab, server) == {first: ("failure", -1, "dark")}
    tab.keyboard.type("uzx")
    tab.keyboard.type("nwrong case\nz")
    assert stored(tab, server) == {first: ("invalid", -1, "dark")}
    tab.keyboard.type("nhalf a thou")
    tab.reload()
    wait_for_case(tab, second)
    assert stored(tab, server) == {first: ("invalid", -1, "dark"), second: ("", -1, "half a thou")}
    assert tab.get_by_label("Note").input_value() == "half a thou"

    tab.get_by_role("radio", name="Gallery").click()
    tab.wait_for_selector(".fl-thumb")
    tab.keyboard.type("nroof\n")
    tab.get_by_text("Choose a case for the note.").wait_for()
    tab.locator(".fl-thumb").nth(0).click()
    tab.locator(".fl-thumb").nth(1).click()
    tab.keyboard.press("f")
    assert stored(tab, server) == {first: ("failure", -1, "dark | roof"), second: ("failure", -1, "half a thou | roof")}


def test_one_undo_takes_back_a_whole_page_on_which_the_model_was_right(tab, server):
    open_desk(tab, server, "gallery", server.audit)
    tab.keyboard.type("am")
    tab.get_by_text("All saved").wait_for()
    page = server.audit.cases().table[: tab.locator(".fl-thumb").count()]
    assert len(page) >= 30 and page["prediction"].nunique() > 1
    assert stored_by(server.audit, "me") == {row.case: ("relabelled", row.prediction, "") for row in page.itertuples()}
    tab.keyboard.press("z")
    tab.get_by_text("All saved").wait_for()
    assert stored_by(server.audit, "me") == {}


def test_letters_typed_in_a_filter_are_no_verdicts_however_it_was_reached(tab, server):
    open_desk(tab, server)
    tab.get_by_role("combobox", name="Method").focus()
    tab.keyboard.press("Tab")
    tab.keyboard.type("unsurefxz")
    assert tab.get_by_role("combobox", name="Review state").input_value().endswith("unsurefxz")
    for _ in range(2):  # onto the help beside Order, and into its list
        tab.keyboard.press("Tab")
        tab.keyboard.type("fu")
    tab.keyboard.press("Escape")
    tab.wait_for_function("!document.activeElement.matches('input')")
    tab.keyboard.press("x")
    assert stored(tab, server) == {server.names[0]: INVALID} and len(Reviews(server.run).stamp()) == 1


def test_a_queue_or_a_view_that_comes_during_a_note_waits_for_its_end(tab, server):
    open_desk(tab, server)
    tab.keyboard.press("ArrowRight")
    tab.line.hold_answers()
    tab.get_by_role("radio", name="Gallery").click()
    tab.wait_for_url("**view=gallery*")
    settle(tab)
    tab.keyboard.type("nfirst ")
    tab.line.give_answers_newest_first()
    tab.keyboard.type("a fuzzy half\n")
    tab.wait_for_selector(".fl-thumb")
    assert stored(tab, server) == {server.names[1]: ("", -1, "first a fuzzy half")}


def test_verdicts_that_were_unsent_when_the_desk_was_left_arrive_from_any_page(tab, server):
    open_desk(tab, server)
    tab.line.hold_messages()
    tab.keyboard.type("fx")
    tab.wait_for_function("line.unsent.length")
    tab.line.drop_messages()
    go_to(tab, "Runs")
    wait_until(lambda: stored_by(server.run, "me") == {server.names[0]: FAILURE, server.names[1]: INVALID})

    go_to(tab, "Review")
    wait_for_case(tab, server.names[2])
    tab.line.hold_messages()
    tab.keyboard.press("x")
    with tab.expect_event("dialog") as asked:
        tab.close(run_before_unload=True)
    with tab.expect_event("close"):
        asked.value.accept()
    assert len(stored_by(server.run, "me")) == 2
    tab.context.new_page().goto(f"{server.url}/runs")
    wait_until(lambda: stored_by(server.run, "me").get(server.names[2]) == INVALID)


def test_two_tabs_keep_the_order_of_verdicts_and_each_undoes_its_own(tab, server):
    other = tab.context.new_page()
    for one in (tab, other):
        open_desk(one, server)
    tab.line.hold_messages()
    tab.keyboard.type("ff")
    other.wait_for_function("Object.keys(localStorage).filter(key => key.startsWith('faultlens act')).length === 2")
    other.keyboard.type("x")
    assert stored(other, server) == {server.names[0]: INVALID, server.names[1]: FAILURE}
    tab.line.send_messages()
    assert stored(tab, server) == {server.names[0]: INVALID, server.names[1]: FAILURE}
    tab.keyboard.press("z")
    assert stored(tab, server) == {server.names[0]: INVALID}


def test_a_reviewers_name_holds_from_the_next_key_and_stays_in_its_browser(tab, server, browser):
    open_desk(tab, server)
    tab.line.hold_messages()
    tab.get_by_role("textbox", name="Reviewer").fill('Zoë "a; b"')
    tab.keyboard.type("\nf")
    tab.line.send_messages()
    assert stored(tab, server, 'Zoë "a; b"') == {server.names[0]: FAILURE}
    settle(tab)
    other = new_tab(browser)
    open_desk(other, server)
    assert other.get_by_role("textbox", name="Reviewer").input_value() == "me"
    fill(other, "Reviewer", "Bo")
    tab.reload()
    wait_for_case(tab, server.names[1])
    tab.keyboard.press("x")
    assert stored(tab, server, 'Zoë "a; b"') == {server.names[0]: FAILURE, server.names[1]: INVALID}
    assert stored_by(server.run, "Bo") == {}


def test_a_case_ruled_out_in_two_ways_is_shown_so_and_is_no_failure(tab, server):
    answer = int(server.run.cases().table["prediction"][0])
    Reviews(server.run).give("Ana", server.names[:1], "relabelled", answer)
    open_desk(tab, server)
    tab.keyboard.press("x")
    tab.keyboard.press("ArrowLeft")
    tab.get_by_text("Ruled out, in different ways").wait_for()
    assert f"{len(server.names) - 1} after review" in tab.get_by_role("status").last.inner_text()


def test_150_keys_store_150_verdicts_while_answers_come_late_and_in_the_wrong_order(tab, server):
    open_desk(tab, server)
    desk = tab.locator(".fl-desk").element_handle()
    for start in range(0, 150, 30):
        tab.wait_for_function("!line.lacksCases()")
        tab.line.hold_answers()
        for _ in range(3):
            heard = tab.evaluate("line.answers.length")
            tab.keyboard.type("f" * 10)
            tab.line.wait_for_answers(heard + 1)
        assert tab.get_by_text("All saved").count() == 0
        tab.keyboard.type("nfuzzy ")
        tab.line.give_answers_newest_first()
        tab.keyboard.type("xz\n")
        assert shown(tab) == server.names[start + 30]
    notes = {server.names[place]: "fuzzy xz" for place in range(30, 151, 30)}
    meant = {name: ("failure", -1, notes.get(name, "")) for name in server.names[:150]}
    assert stored(tab, server) == meant | {server.names[150]: ("", -1, "fuzzy xz")}
    assert len(Reviews(server.run).stamp()) == 155 and desk.evaluate("desk => desk.isConnected")
