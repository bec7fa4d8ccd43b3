"""The review desk, with one server and one run for all but the restart."""

import re
import shutil
import threading

import psutil
import pytest
from dashboards import click, new_tab, pick, served, settle
from reviewer import stored_by, type_at_the_desk

import faultlens
from faultlens.core.store.reviews import Reviews

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    workspace = tmp_path_factory.mktemp("desk") / "workspace"
    with served(workspace) as server:
        server.run = faultlens.generate(method="pgd", limit=200, options={"steps": 10}, workspace=workspace)
        server.names = server.run.cases().table["case"].tolist()
        yield server


def opened(browser, desk, view):
    """Return a tab at the first case, with no verdicts and no filters."""
    shutil.rmtree(desk.run.folder / "reviews", ignore_errors=True)
    tab = new_tab(browser)
    tab.goto(f"{desk.url}/review?run={desk.run.id}")
    tab.get_by_role("radio", name=view).click()
    if review_state(tab) != "All":  # the server keeps an earlier test's filter
        pick(tab, "Review state", "All")
    tab.wait_for_selector(".fl-pane img" if view == "One by one" else ".fl-thumb")
    return tab


def review_state(tab):
    return tab.get_by_role("combobox", name="Review state").input_value()


def saved(tab):
    tab.get_by_text("All saved").wait_for()


def to_the_top(tab):
    while not tab.get_by_role("button", name="Back").is_disabled():
        tab.keyboard.press("ArrowLeft")


def test_keys_work_after_the_view_switch_a_note_and_a_click(browser, desk):
    tab = opened(browser, desk, "One by one")
    tab.keyboard.press("ArrowRight")
    assert tab.locator(".fl-place").inner_text().startswith("Case 2 of")
    tab.get_by_label("Note").click()
    tab.keyboard.type("blurry heel")
    for key in ("Enter", "F", "x", "Escape", "f"):
        tab.keyboard.press(key)
    tab.get_by_role("button", name="Unsure").click()
    tab.keyboard.press("Enter")  # which must not press that button again
    saved(tab)
    meant = [("failure", -1, "blurry heel"), ("invalid", -1, ""), ("failure", -1, ""), ("unsure", -1, "")]
    assert stored_by(desk.run, "me") == dict(zip(desk.names[1:], meant, strict=False))

    tab.locator(".fl-pane").first.hover()
    tab.mouse.wheel(0, -250)
    tab.wait_for_selector(".fl-zoomed")
    zooms = tab.locator(".fl-pane img").evaluate_all("images => images.map(one => getComputedStyle(one).transform)")
    assert len(zooms) == 5 and len(set(zooms)) == 1 and zooms[0].startswith("matrix(2,")
    tab.get_by_text("Saliency after").wait_for()
    to_the_top(tab)


def test_a_gallery_range_is_judged_and_disagreements_are_found(browser, desk):
    tab = opened(browser, desk, "Gallery")
    Reviews(desk.run).give("<b>Ana", desk.names[3:5], "failure", note="<i>fine")
    thumbs = tab.locator(".fl-thumb")
    thumbs.nth(1).click()
    thumbs.nth(3).click(modifiers=["Shift"])
    tab.keyboard.press("x")
    tab.keyboard.press("f")  # nothing is chosen any more
    saved(tab)
    assert stored_by(desk.run, "me") == dict.fromkeys(desk.names[1:4], ("invalid", -1, ""))
    marks = thumbs.locator(".fl-verdict").all_inner_texts()[:5]
    assert marks == ["Not yet judged", "Not valid", "Not valid", "Reviewers disagree", "A real failure"]

    pick(tab, "Review state", "Reviewers disagree")
    tab.get_by_text("1 to 1 of 1").wait_for()
    assert re.search("<b>Ana: A real failure “<i>fine”.*me: Not valid", thumbs.inner_text(), re.S)
    thumbs.dblclick()
    tab.get_by_text("Case 1 of 1").wait_for()
    tab.keyboard.press("f")
    tab.get_by_text("That was the last of 1 case.").wait_for()
    tab.get_by_text("A real failure: 1 · Not valid: 0").wait_for()

    pick(tab, "Review state", "Not yet judged")
    tab.get_by_role("radio", name="Gallery").click()
    click(tab, "Choose all")
    tab.keyboard.press("u")
    tab.get_by_text(f"{len(desk.names)} of {len(desk.names)} cases judged").wait_for()
    third = thumbs.nth(2).get_attribute("data-case")
    thumbs.nth(2).dblclick()  # it is judged now, and still opens under this filter
    tab.wait_for_selector(f'.fl-one[data-case="{third}"]')
    assert sum(verdict == "unsure" for verdict, *_ in stored_by(desk.run, "me").values()) == len(desk.names) - 4


def test_a_filter_chosen_while_the_server_stalls_holds_in_the_next_tab(browser, desk):
    tab = opened(browser, desk, "Gallery")
    psutil.Process(desk.pid).suspend()
    threading.Timer(2, psutil.Process(desk.pid).resume).start()
    pick(tab, "Review state", "Not yet judged")
    tab.close()
    tab = new_tab(browser)
    tab.goto(f"{desk.url}/review?run={desk.run.id}")
    assert review_state(tab) == "Not yet judged"


def test_200_quick_keys_store_what_was_meant_under_a_filter_and_beside_another_reviewer(browser, desk):
    tab = opened(browser, desk, "One by one")
    reviews, others = Reviews(desk.run), iter(desk.names[10::2])
    reviews.give("other", desk.names[:10], "failure")
    pick(tab, "Review state", "Not yet judged")
    classes = desk.run.cases().about["classes"]
    meant = type_at_the_desk(
        tab, desk.names[10:], classes, 200, meanwhile=lambda: reviews.give("other", [next(others, "")], "unsure")
    )
    saved(tab)
    assert stored_by(desk.run, "me") == meant and len(meant) > 40
    assert {verdict for verdict, *_ in meant.values()} >= {"failure", "invalid", "unsure", "relabelled"}


def test_a_verdict_that_cannot_be_saved_is_said_so_and_outlasts_a_reload(browser, desk):
    tab = opened(browser, desk, "One by one")
    shown = tab.locator(".fl-one").get_attribute("data-case")
    (desk.run.folder / "reviews").touch()  # a file, where the folder must go
    tab.keyboard.press("x")
    tab.get_by_text("1 verdict not saved. The verdict").wait_for()
    tab.reload()
    tab.get_by_text("1 verdict not saved").wait_for()
    (desk.run.folder / "reviews").unlink()
    saved(tab)
    settle(tab)
    assert stored_by(desk.run, "me") == {shown: ("invalid", -1, "")}
    assert len(Reviews(desk.run).stamp()) == 1


def test_a_group_relabelled_as_the_models_answer_is_a_failure_nowhere(browser, desk, tmp_path):
    shutil.rmtree(desk.run.folder / "reviews", ignore_errors=True)
    tab = new_tab(browser)
    tab.goto(f"{desk.url}/review?run={desk.run.id}")
    tab.get_by_role("radio", name="Faults").click()
    first_group = re.compile(r"^1\. (.*) taken for (.*)")
    label, said = first_group.match(tab.get_by_text(first_group).inner_text()).groups()
    settle(tab)
    tab.get_by_role("combobox", name="Correct label").first.click()
    tab.get_by_role("option", name=said, exact=True).click()
    tab.get_by_text(f"No longer a fault: {label} taken for {said}").wait_for()
    left = len(desk.names) - len(stored_by(desk.run, "me"))
    report = faultlens.report(desk.run, tmp_path / "report.html").read_text()
    assert faultlens.export(desk.run, tmp_path / "suite")["cases"] == left < len(desk.names)
    assert f"Cases, of {left}<" in report and f"<td>{said}</td><td>{said}</td>" not in report
