"""No code tests for a method by its name. The method declares a trait, so that a plug-in can have it too."""

import ast
import inspect
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import pytest

from faultlens.core.base.method import STUDY_KIND
from faultlens.core.base.schema import is_built_in
from faultlens.core.checks.check import AuditCheck
from faultlens.core.engine.kinds import registry
from faultlens.core.reports.views.lookup import view_class

ROOT = Path(__file__).resolve().parents[2]
SOURCE_FOLDERS = ("core", "dashboard", "pages")

STORED_FORMATS = ("core/store/run.py", "core/store/migrations.py")  # they know what each study stores

# Words that only look like a method's name, and the files or folders in which they mean something else.
PLAIN_WORDS = {
    "train": (
        "core/inputs/data/",
        "core/engine/data.py",
        "core/studies/runner/subject.py",
        "core/service/interactive/",
        "core/studies/commands/compare.py",
        "core/reports/export/label_arrays.py",
        "core/reports/export/clean_split.py",
        "core/checks/copies.py",
        "core/evaluation/copies.py",
        "pages/select.py",
    ),  # the split
    "adapt": ("core/store/run.py", "pages/harden.py"),  # a key of the result
    "deepgini": ("core/studies/runner/picks_to_label.py",),  # a column of scores
    "audit": ("core/studies/runner/audited_faults.py",),  # the one kind of run that a repair takes
    "occlusion": ("core/methods/fuzzers/deepxplore.py",),  # one of its own constraints
    "coverage": ("core/reports/charts/correlations.py",),  # a group of a table's columns
}


def file_of(cls: type) -> str:
    return Path(inspect.getfile(cls)).resolve().relative_to(ROOT).as_posix()


@cache
def own_files() -> dict[str, set[str]]:
    """Return, for each method's name, its module and any view of it."""
    files = defaultdict(set)
    for method in filter(is_built_in, registry.classes()):
        if method.kind == AuditCheck.kind:  # their names, such as `classes`, are plain words everywhere
            continue
        files[method.name].add(file_of(method))
        if method.kind == STUDY_KIND:
            files[method.name] |= {file_of(view_class(method.name)), *STORED_FORMATS}
    return dict(files)


def literals(node: ast.expr) -> Iterator[ast.Constant]:
    if isinstance(node, ast.Constant):
        yield node
    elif isinstance(node, ast.Tuple | ast.List | ast.Set):
        for element in node.elts:
            yield from literals(element)


def compared_literals(source: str) -> Iterator[ast.Constant]:
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Compare):
            for side in (node.left, *node.comparators):
                yield from literals(side)
        elif isinstance(node, ast.MatchValue):
            yield from literals(node.value)


def foreign_names(source: str, file: str) -> list[ast.Constant]:
    """Return the names that the source compares with, of methods that live elsewhere."""
    names = [literal for literal in compared_literals(source) if literal.value in own_files()]
    return [name for name in names if file not in own_files()[name.value]]


@cache
def comparisons_in_the_source() -> list[tuple[str, int, str]]:
    found = []
    for folder in SOURCE_FOLDERS:
        for path in sorted((ROOT / folder).rglob("*.py")):
            file = path.relative_to(ROOT).as_posix()
            for name in foreign_names(path.read_text(encoding="utf-8"), file):
                found.append((file, name.lineno, name.value))
    return found


@pytest.mark.slow
def test_no_code_outside_a_methods_own_file_tests_for_its_name():
    offences = [
        f"{file}:{line} tests for {name!r}"
        for file, line, name in comparisons_in_the_source()
        if not file.startswith(PLAIN_WORDS.get(name, ()))
    ]
    assert not offences, "\n".join(offences)


def test_every_exception_is_still_needed():
    for word, places in PLAIN_WORDS.items():
        files = [file for file, _, name in comparisons_in_the_source() if name == word]
        for place in places:
            assert any(file.startswith(place) for file in files), f"{place} no longer compares with {word!r}"


@pytest.mark.parametrize(
    "source",
    [
        "attack.name == 'pgd'",
        "'pgd' != name",
        "name in ('other', 'pgd')",
        "'pgd' not in names",
        "match name:\n    case 'other' | 'pgd': pass",
    ],
)
def test_a_test_for_a_name_is_found_everywhere_but_in_the_methods_file(source):
    assert [name.value for name in foreign_names(source, "pages/generate.py")] == ["pgd"]
    assert foreign_names(source, "core/methods/attacks/pgd.py") == []


def test_using_a_name_is_not_testing_for_it():
    assert foreign_names("method = build('pgd'); titles = {'pgd': 'PGD'}", "pages/generate.py") == []
