from xml.etree import ElementTree

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from promises import interrupted
from two_models import audited, planted

import faultlens
from faultlens.core.reports.markup import markdown

GITHUB = MarkdownIt("commonmark").enable(["table", "strikethrough"])
HOSTILE = ["<img src=x onerror=alert(1)>|]]>&amp;", "**@team** [a](http://b.example) `c` #1 \x02"]


def inlines(document):
    return [token.children for token in GITHUB.parse(document) if token.type == "inline"]


@given(st.lists(st.sampled_from([*"\\`*_[]()<>&|~$#!-+=.:1a \n", "&lt;", "    ", "1. ", "---"]), max_size=12))
@example(["1", ". a_b _c_ <b>|`d`"])
@example(["-", " a\\"])
def test_any_text_is_read_back_as_itself_in_a_paragraph_and_in_a_cell(pieces):
    words = "".join(pieces) + "z"
    for document in (markdown.text(words), markdown.table([words], [])):
        ((token,),) = inlines(document)
        assert token.type == "text" and token.content.replace("\u2060", "") == " ".join(words.split())
    (fence,) = GITHUB.parse(markdown.code([f"```\n{words}"]))
    assert fence.content == f"```\n{words}\n"


def test_a_failed_gate_says_why_in_each_kind_of_file_and_users_text_stays_text(tmp_path):
    data = planted()
    earlier = audited(0, data, classes=HOSTILE)
    run = audited(1, data, classes=HOSTILE, baseline=earlier, require=["worst_class>=0.5", "regressed<=5"])
    page, comment, junit = (faultlens.report(run, tmp_path / f"a.{end}").read_text() for end in ("html", "md", "xml"))
    reason = "8 of 100 images regressed, and the rule allows 5."
    assert all(reason in text for text in (page, comment, junit)) and "<img src=x" not in page

    assert {token.type for line in inlines(comment) for token in line} <= {"text", "strong_open", "strong_close"}
    assert "&lt;img src=x" in GITHUB.render(comment) and "@team" not in comment.partition("To repeat")[0]

    suite = ElementTree.fromstring(junit).find("testsuite")
    assert (suite.get("tests"), suite.get("failures"), suite.get("errors")) == ("2", "1", "0")
    assert {case.get("name"): case.findtext("failure") for case in suite.iter("testcase")} == {
        "worst_class>=0.5": None,
        "regressed<=5": reason,
    }
    assert HOSTILE[0] in suite.findtext("system-out")


def test_any_run_has_both_and_only_a_gate_or_an_early_end_fails(home, tmp_path, cli):
    plain = faultlens.generate(limit=4, method="fgsm")
    gated = faultlens.corrupt(limit=4, fail_under=1, options={"corruptions": "occlusion,contrast"})
    stopped = interrupted(home)
    for run, failures, errors in ((plain, "0", "0"), (gated, "1", "0"), (stopped, "0", "1")):
        suites = ElementTree.parse(faultlens.report(run, tmp_path / "a.xml")).getroot()
        assert (suites.get("tests"), suites.get("failures"), suites.get("errors")) == ("1", failures, errors)
        comment = faultlens.report(run, tmp_path / "a.md").read_text()
        assert run.id in comment and ("❌" in comment) == (run is not plain)
    assert cli("report", "last", "--to", tmp_path / "b.md", "--json").json["run"] == stopped.id
    for run, name, cause in ((gated, "a.pdf", "must end in"), (stopped, "a.json", "has not finished")):
        with pytest.raises(faultlens.UserError, match=cause):
            faultlens.report(run, tmp_path / name)
