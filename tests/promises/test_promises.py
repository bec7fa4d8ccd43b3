"""Programs written against any release keep working, and what they stored keeps opening. See CONTRIBUTING.md."""

import json
import shutil

import pytest
from dashboards import open_page, words
from promises import ENTRY, FOLDER, TINY, contents, one_run_of_each, surface

import faultlens
from faultlens.core.base.formats import FORMAT
from faultlens.core.store import cue_verdicts, named_slices
from faultlens.core.store.people.entries import Entries
from faultlens.core.store.workspace import Workspace

FIXTURES = sorted(FOLDER.glob("format-*.zip"))


@pytest.mark.slow
def test_the_public_surface_is_the_pinned_one(home, tmp_path):
    now = set(surface(one_run_of_each(home, tmp_path / "suite"), tmp_path / "suite", home))
    pinned = set((FOLDER / "surface.txt").read_text().splitlines())
    assert sorted(pinned - now) == [], "These are gone. If that is meant, unpin them and say so in CHANGELOG.md."
    assert sorted(now - pinned) == [], "These are new. To pin them, run scripts/pin_promises.py."


def test_every_format_has_a_fixture():
    assert {int(path.stem.split("-")[1]) for path in FIXTURES} == set(range(1, FORMAT + 1))


@pytest.fixture(params=FIXTURES, ids=lambda path: path.stem)
def expected(request, tmp_path):
    """Unpack a release's fixture, so that its workspace is the test's own."""
    shutil.unpack_archive(request.param, tmp_path)
    return json.loads((tmp_path / "expected.json").read_text())


def stored(expected, name):
    return faultlens.open_run(expected["runs"][name]["summary"]["run"])


def holds(found, wanted):
    """Say whether `found` has all that `wanted` has. A later version may add keys."""
    if isinstance(wanted, dict):
        return all(key in found and holds(found[key], value) for key, value in wanted.items())
    return found == wanted


@pytest.mark.slow
def test_every_stored_run_opens_whole_and_reports(expected, tmp_path):
    assert len(faultlens.runs()) == len(expected["runs"])
    for name, wanted in expected["runs"].items():
        assert holds(contents(run := stored(expected, name)), wanted), name
        assert run.id in faultlens.report(run, tmp_path / "report.html").read_text()


def test_a_stored_model_replays_the_stored_export_and_verdicts_still_apply(expected, tmp_path):
    replayed = faultlens.evaluate(stored(expected, "harden"), suite=tmp_path / "suite")
    assert replayed.summary["replayed"] == expected["replayed"]
    faultlens.export(stored(expected, "generate"), tmp_path / "again")
    for name in ("cases.csv", "verdicts.csv"):
        earlier, now = ((tmp_path / folder / name).read_text().splitlines() for folder in ("suite", "again"))
        assert len(now) == len(earlier) and all(new.startswith(old) for old, new in zip(earlier, now, strict=True))


def test_a_stored_run_that_was_interrupted_resumes(expected, cli):
    resumed = cli("runs", "resume", stored(expected, "interrupted").id, "--json").json
    assert resumed["cases"] == faultlens.generate(**TINY, method="fgsm").summary["cases"] > 0


@pytest.mark.slow
def test_pages_show_the_stored_runs(expected):
    for page, name in {"tour": "tour", "setup": "check", "studies": "study"}.items():
        assert stored(expected, name).id[-6:] in words(open_page(page, run=stored(expected, name).id))
    for name in ("generate", "evaluate", "coverage", "select", "harden"):
        assert stored(expected, name).id[-6:] in words(open_page(name, run=stored(expected, name).id))


@pytest.mark.slow
@pytest.mark.parametrize("expected", [path for path in FIXTURES if "release" in path.stem], indirect=True)
def test_what_is_stored_since_the_second_release_still_serves(expected, home, tmp_path):
    assert [(one.name, one.settings) for one in Entries(Workspace(home), "local").listed()] == [
        (ENTRY.name, ENTRY.settings)
    ]
    same_sample = {"corruptions": "fog", "corrupted_images": 4, "attacked_images": 0}
    again = faultlens.audit(**TINY, options=same_sample, require="regressed<=0", baseline=tmp_path / "baseline.json")
    has_other_draws = "draws" not in json.loads((tmp_path / "baseline.json").read_text())
    assert again.summary["gate"]["passed"]
    assert ("fog" in again.summary["comparison"]["not_compared"].get("corrupted", "")) == has_other_draws
    for page, name in {"audit": "audit", "compare": "compare", "everyday": "corrupt", "evaluate": "certify"}.items():
        assert stored(expected, name).id[-6:] in words(open_page(page, run=stored(expected, name).id))


@pytest.mark.slow
@pytest.mark.parametrize("expected", [path for path in FIXTURES if "format-1" not in path.stem], indirect=True)
def test_what_is_stored_since_the_third_release_still_serves(expected, home):
    assert cue_verdicts.verdict_on(stored(expected, "audit with a shortcut"), 0) is True
    assert [(one.name, len(one.digests)) for one in named_slices.listed(Workspace(home))] == [("The first ten", 10)]
    reference = stored(expected, "monitor").summary["stored_reference"]
    decision = {"positive": "defect", "threshold": 0.3}
    again = faultlens.monitor("minicnn", "washers-night", reference=reference, limit=20, **decision)
    assert again.summary["drift"]["detected"]
    assert faultlens.check(stored(expected, "harden repair"), "washers", limit=20).summary["clean"]["total"] == 20
    for page, name in {"explore": "explore", "monitor": "monitor", "harden": "harden adapt"}.items():
        assert stored(expected, name).id[-6:] in words(open_page(page, run=stored(expected, name).id))
