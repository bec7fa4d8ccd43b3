import re
import shlex
from pathlib import Path

import pytest

import faultlens

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = [code for page in PAGES for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.S)]


@pytest.mark.parametrize("code", EXAMPLES, ids=range(len(EXAMPLES)))
def test_python_examples_run(code, tmp_path, capsys):
    exec(code, names := {})
    tests = [function for name, function in names.items() if name.startswith("test_")]
    for test in tests:
        test(tmp_path)
    assert tests or "'count'" in capsys.readouterr().out


def test_the_readmes_commands_run(cli):
    commands = re.findall(r"^faultlens (.*?)\s+#", PAGES[0].read_text(), re.M)
    assert [cli(*shlex.split(command), "--limit", 8).status for command in commands] == [0, 0]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    assert all((page.parent / target).exists() for target in re.findall(r"\]\(([^)]+)\)", page.read_text()))


def test_every_public_name_and_method_is_in_the_manual():
    manual = "".join(page.read_text() for page in PAGES)
    names = [*faultlens.__all__, *(method["name"] for method in faultlens.methods() if method["kind"] != "trainer")]
    assert [name for name in names if f"`{name}" not in manual] == []
