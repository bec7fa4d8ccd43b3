import pytest
import torch
from helpers import save_image

import faultlens
from faultlens.core.data.class_names import class_map, read_class_list
from faultlens.core.data.listing import list_table

CLEAN = "file,label\nimg/a.png,2\nimg/b.png,0\n"
NAMES = ("ant", "café", "sea lion")


def read(tmp_path, content):
    for name in "ab":
        save_image(tmp_path / f"img/{name}.png", torch.rand(1, 2, 2))
    (tmp_path / "l.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    listing = list_table(tmp_path / "l.csv")
    indices = class_map(listing.labels, NAMES, "l.csv")[0]
    return [(entry.name, indices[entry.label]) for entry in listing.entries]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        "sep=;\r\n" + CLEAN.replace(",", ";").replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.upper(),
        "My labels, 2026\n\n" + CLEAN.replace("\n", "\n,\n"),
        CLEAN.replace("img/", "C:\\Users\\me\\img\\"),
        CLEAN.replace(",2", ", Sea_Lion").replace(",0", ",ANT"),
        CLEAN.replace(",2", ",2.0"),
        "label,note,filename\n0,x,img\\b.png\n2,y,./img/a.png",
        CLEAN.partition("\n")[2],
    ],
)
def test_a_label_file_reads_as_the_clean_one(content, tmp_path):
    assert read(tmp_path, content) == [("img/a.png", 2), ("img/b.png", 0)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace(",0", ","), "line 3: there is no label"),
        (CLEAN + "img/a.png,1", "labelled both"),
        (CLEAN.replace(",0", ",dog"), "'dog'"),
        (CLEAN.replace("img/", "other/"), "no image that exists"),
        ("a,b,c\n1,2,3", "needs the columns file and label"),
        (b"PK\x03\x04", "Save it as CSV"),
    ],
)
def test_a_label_file_that_cannot_be_read_names_the_cause(content, cause, tmp_path):
    with pytest.raises(faultlens.UserError, match=cause):
        read(tmp_path, content)


@pytest.mark.parametrize(
    "content",
    [
        "ant\ncafé\nsea lion".encode("cp1252"),
        '\ufeffClass\r\n\r\nant \r\ncafé;\r\n"sea lion"\r\n'.encode(),
        "index;name\n2;sea lion\n0;ant\n1;café".encode(),
        "ant, café, sea lion".encode("utf-16"),
        '["ant", "café", "sea lion"]'.encode(),
        '{"sea lion": 2, "ant": 0, "café": 1}'.encode(),
    ],
)
def test_a_class_list_reads_as_the_clean_one(content, tmp_path):
    (tmp_path / "c.txt").write_bytes(content)
    assert read_class_list(tmp_path / "c.txt") == NAMES


def test_a_class_list_with_a_stray_line_is_refused_and_never_shifted(tmp_path):
    (tmp_path / "c.txt").write_text("My clothes\n" + "\n".join("abcdefghij"))
    with pytest.raises(faultlens.UserError, match="11 names, starting with 'My clothes'"):
        faultlens.check(classes=tmp_path / "c.txt")


def test_some_of_imagenets_folders_keep_their_indices():
    pytest.importorskip("timm")
    assert class_map(["n01530575", "n01440764"], tuple(f"c{i}" for i in range(1000)), "x")[0]["n01530575"] == 10
