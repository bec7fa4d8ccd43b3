import re
from types import SimpleNamespace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from faultlens.core.base import commands


@pytest.fixture(autouse=True)
def _on_windows(monkeypatch):
    monkeypatch.setattr(commands, "os", SimpleNamespace(name="nt", environ={}))


def as_the_c_runtime_splits(line):
    """Follow Microsoft's "Parsing C command-line arguments"."""
    words, word, is_quoted = [], None, False
    while line:
        token = re.match(r'\\*"|.', line, re.S)[0]
        line = line[len(token) :]
        if token in " \t" and not is_quoted:
            words, word = [*words, word], None
        elif not token.endswith('"'):
            word = (word or "") + token
        else:
            halved, is_escaped = divmod(len(token) - 1, 2)
            word = (word or "") + "\\" * halved
            if is_escaped:
                word += '"'
            elif is_quoted and line.startswith('"'):
                word, line = word + '"', line[1:]
            else:
                is_quoted = not is_quoted
    return [*words, word]


@pytest.mark.parametrize(
    ("words", "line"),
    [
        (["audit", "--eps", "8/255", "--set", "steps=5"], "audit --eps 8/255 --set steps=5"),
        (["--require", "fog>=90%", "--mean", "0.5,0.4"], '--require "fog>=90%" --mean "0.5,0.4"'),
        (["--data", r"D:\Q&A (new)\x^2"], r'--data "D:\Q&A (new)\x^2"'),
        (["--data", r"\\host\c$\images"], r'--data \\host\c$"\images"'),
        (["--slice-by", "cost $(x) “a”"], '--slice-by cost" "$"(x) `“a`”"'),
        (["--data", "a%TEMP%b"], '--data a%"TEMP"%"b"'),
    ],
)
def test_words_are_quoted_for_both_of_windows_shells(words, line):
    assert commands.command_line(words) == f"faultlens {line}"


@settings(max_examples=300)
@given(st.lists(st.text('ab \\"%<>&|^$;,()', max_size=6), min_size=1, max_size=3))
@example(["C:\\a b\\", 'say "x&y"', ""])
def test_the_program_gets_its_words_back_and_cmd_sees_no_operator(words):
    line = commands.command_line(words)
    assert as_the_c_runtime_splits(line)[1:] == words
    assert not re.search(r"[<>&|^()]", re.sub(r'"[^"]*"', "", line))
