import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from faultlens.core.base.errors import UserError
from faultlens.core.base.formats import FORMAT
from faultlens.core.store.archives import keep_upload, keep_uploads
from faultlens.core.store.people.entries import Entries, Entry
from faultlens.core.store.workspace import Workspace


@pytest.fixture
def entries():
    return Entries(Workspace(), "local")


def data(path):
    return Entry(kind="data", settings={"data": str(path)})


def test_an_upload_and_a_path_are_one_entry_only_while_their_content_is_the_same(entries, tmp_path):
    (tmp_path / "own.zip").write_bytes(b"one")
    uploaded = data(keep_upload(Workspace(), "copy.zip", b"one"))
    entries.rename(uploaded, "mine")
    entries.keep(data(tmp_path / "own.zip"))
    assert [entry.name for entry in entries.listed([uploaded])] == ["mine"]
    (tmp_path / "own.zip").write_bytes(b"other")
    assert len(entries.listed([uploaded])) == 2


def test_onnx_graphs_that_are_alike_differ_by_their_weights(entries):
    for weights in (b"one", b"two"):
        graph, _ = keep_uploads(Workspace(), {"net.onnx": b"graph", "net.onnx.data": weights})
        entries.keep(Entry(kind="model", settings={"model": str(graph)}))
    assert len(entries.listed()) == 2


def test_writers_at_the_same_time_lose_nothing(entries):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(entries.keep, [data(f"/sets/{number}") for number in range(20)]))
    assert len(entries.listed()) == 20


@pytest.mark.parametrize("name", [" ", "x" * 61, "taken"])
def test_a_name_that_is_empty_long_or_taken_is_refused(entries, name):
    entries.rename(data("/one"), "taken")
    with pytest.raises(UserError):
        entries.rename(data("/other"), name)


@pytest.mark.parametrize("damage", [{"format": 99}, {"kind": "other"}, {"settings": []}, {"settings": {"data": 3}}])
def test_a_damaged_or_newer_entry_hides_no_other(entries, home, damage):
    entries.keep(data("/one"))
    (path,) = home.glob("people/local/entries/*.json")
    path.with_name("other.json").write_text(json.dumps(json.loads(path.read_text()) | damage))
    assert len(entries.listed()) == 1
    assert ["other.json" in problem for problem in entries.problems()] == [True]


def test_an_entry_cannot_carry_trust(entries, home):
    entries.keep(Entry(kind="model", settings={"model": "/net.py:Net"}))
    (path,) = home.glob("people/local/entries/*.json")
    record = json.loads(path.read_text())
    assert record["format"] == FORMAT
    record["settings"]["trust_code"] = True
    path.write_text(json.dumps(record))
    assert entries.listed()[0].settings == {"model": "/net.py:Net"}
