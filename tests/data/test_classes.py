import json

import numpy as np
import pytest
import torch
from helpers import clean_count, linear_problem, save_folder, save_listed, warned
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torchvision.datasets import ImageFolder

import faultlens
from faultlens.core.base.caveats import Code
from faultlens.core.inputs.data.class_lists import read_class_list
from faultlens.core.inputs.data.class_names import class_map

NETWORK, X, Y = linear_problem()
NAMES = ("ant", "café", "sea lion")


def names_in(tmp_path, content):
    (tmp_path / "c.txt").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_class_list(tmp_path / "c.txt").names


@pytest.mark.parametrize(
    "content",
    [
        "ant\ncafé\nsea lion".encode("cp1252"),
        '\ufeffClass\r\n\r\nant \r\ncafé;\r\n"sea lion"\r\n',
        "index;name\n2;sea lion\n0;ant\n1;café",
        "ant, café, sea lion".encode("utf-16"),
        'index,name,note\n0,ant,small\n1,café\n2,sea lion,"wet, loud"',
        "0,ant,small\n1,café,warm\n2,sea lion,wet",
        "note,id,name\nsmall,1,ant\nwarm,2,café\nwet,3,sea lion",
        "name,index\nsea lion,2\nant,0\ncafé,1",
        "sea lion\t2\nant\t0\ncafé\t1",
        "sea lion 2\nant 0\ncafé 1",
        "0.0,ant\n1.0,café\n2.0,sea lion",
        "0,0;ant\n1,0;café\n2,0;sea lion",
        "0.0 ant\n1.0 café\n2.0 sea lion",
        "1. ant\n2. café\n3. sea lion",
        "Our classes\n\nindex,name\n0,ant\n1,café\n2,sea lion",
        "id,name,class_index\n1,sea lion,2\n2,ant,0\n3,café,1",
        ",name,label\n0,sea lion,2\n1,ant,0\n2,café,1",
        "name,severity\nant,3\ncafé,1\nsea lion,2",
        '[{"id": 3, "name": "sea lion"}, {"id": 1, "name": "ant"}, {"id": 2, "name": "café"}]',
        "name,images\nant,120\ncafé,7\nsea lion,7",
        "names:\n  0: ant\n  1: café\n  2: sea lion",
        "names:\n- ant\n- café\n- 'sea lion'",
        '["ant", "café", "sea lion"]',
        '```json\n// ours\n["ant", "café", "sea lion"]\n```',
        '{"sea lion": 2, "ant": 0, "café": 1}',
        '{"id2label": {"2": "sea lion", "0": "ant", "1": "café"}, "size": 3}',
    ],
)
def test_a_class_list_reads_as_the_clean_one(content, tmp_path):
    assert names_in(tmp_path, content) == NAMES


@pytest.mark.parametrize(
    "names",
    [("0.5", "1.5"), ("1", "2", "3"), ("-1", "1"), ("1 star", "2 stars", "3 stars"),
     ("20 mph", "30 mph"), ("Grade 1", "Grade 2"),
     ("Tomato, healthy", "Tomato, blight"), ("tench, Tinca tinca", "goldfish")],
)  # fmt: skip
def test_numbers_and_commas_that_belong_to_a_name_stay_in_it(names, tmp_path):
    assert names_in(tmp_path, "\n".join(names)) == names
    assert names_in(tmp_path, "".join(f"{index},{name}\n" for index, name in enumerate(names)))[0] in (
        names[0],
        "tench",
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('[{"id": 0, "name": "ant"}, {"id": 1}]', "list of names"),
        ('{"0": [1, 2], "1": [3]}', "list of names"),
        ('{"a": {"b": 1}}', "list of names"),
        ('{"0": null, "1": "b"}', "list of names"),
        ('["a", ""]', "without a name"),
        ("{}", "at least two"),
        ('""', "at least two"),
        ("[" * 50_000 + "]" * 50_000, "starts like JSON"),
        ("0,ant\n2,bee", "skip or repeat"),
        ("name,index\nant,0\nbee,0", "skip or repeat"),
        ('0,"ant\n1,bee\n2,cat', "quotation mark"),
    ],
    ids=lambda value: value[:20],
)
def test_a_class_list_of_another_shape_is_refused(content, cause, tmp_path):
    with pytest.raises(faultlens.UserError, match=cause):
        names_in(tmp_path, content)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 3) | st.floats() | st.text("ab01²", max_size=2),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["0", "1", "²", "names"]), inner),
)


@given(JSON.map(json.dumps) | st.text('01a ,;"\n.:-#', max_size=30))
def test_any_class_list_gives_names_or_a_refusal(tmp_path, content):
    try:
        names = names_in(tmp_path, content)
    except faultlens.UserError as error:
        assert "c.txt" in str(error)
    else:
        assert len(names) > 1 and all(isinstance(name, str) and name for name in names)


def test_a_class_list_with_a_stray_line_is_refused_and_never_shifted(tmp_path):
    (tmp_path / "c.txt").write_text("My clothes\n" + "\n".join("abcdefghij"))
    with pytest.raises(faultlens.UserError, match="11 names, starting with 'My clothes'"):
        faultlens.check(classes=tmp_path / "c.txt")


def test_imagenettes_folders_reach_their_outputs_in_a_model_without_class_names(tmp_path):
    pytest.importorskip("timm")
    places = {"n01440764": 0, "n02102040": 217, "n03888257": 701}
    spread = nn.Linear(3, 1000).requires_grad_(False)
    spread.weight.zero_()[list(places.values())] = torch.eye(3)
    spread.bias.fill_(-1e4)[list(places.values())] = 0
    folder = save_folder(tmp_path / "data", X, Y, list(places))
    for data in (folder, ImageFolder(folder, lambda image: image.convert("L"))):
        run = faultlens.check(nn.Sequential(NETWORK, spread), data)
        assert clean_count(run) == (60, 60) and not warned(run, "alphabetical")


def test_some_of_imagenets_folders_keep_their_indices():
    pytest.importorskip("timm")
    assert class_map(["n01530575", "n01440764"], tuple(f"c{i}" for i in range(1000)), "x")[0]["n01530575"] == 10


@pytest.mark.parametrize("names", [("-1", "0", "1"), ("A", "A+", "A-"), ("A", "a", "b"), ("a b", "a-b", "a_b")])
def test_labels_that_look_alike_stay_classes_of_their_own(names, tmp_path):
    table = save_listed(tmp_path / "listed", X, [names[label] for label in Y])
    assert clean_count(faultlens.check(NETWORK, table)) == (60, 60)
    turned = save_listed(tmp_path / "turned", X, [names[2 - label] for label in Y])
    assert clean_count(faultlens.check(NETWORK, turned, classes=names[::-1])) == (60, 60)


def test_spellings_are_one_class_where_the_model_has_no_room_for_more(tmp_path):
    labels = [("ant", "bee", "cat")[label] for label in Y]
    labels[:6] = map(str.upper, labels[:6])
    run = faultlens.check(NETWORK, save_listed(tmp_path, X, labels))
    assert clean_count(run) == (60, 60) and warned(run, "were taken as one class")


def test_a_spelling_that_two_classes_share_is_refused():
    with pytest.raises(faultlens.UserError, match="could mean the model's class 0"):
        class_map(["Sea_Lion"], ("sea lion", "Sea Lion"), "x")
    with pytest.raises(faultlens.UserError, match="could mean"):
        class_map(["Tomato"], ("Tomato, healthy", "Tomato, blight"), "x")


@pytest.mark.parametrize("blank", ["NaN", "n/a", "#DIV/0!", "?", "NA", "#NV", "\\N"])
def test_a_word_for_no_value_is_no_class(blank):
    with pytest.raises(faultlens.UserError, match="stands for none"):
        class_map(["ant", blank, "zebra"], None, "x")


def test_na_is_a_class_where_it_is_listed_or_a_syllable():
    assert class_map(["EU", "NA"], ("NA", "EU"), "x").indices == {"NA": 0, "EU": 1}
    assert class_map(["ka", "na"], None, "x").indices == {"ka": 0, "na": 1}


@pytest.mark.parametrize(
    "names", [("10", "20", "50"), ("0.5", "1", "2"), ("007", "012", "100"), ("1", "2", "4006381333931")]
)
def test_numbers_that_cannot_be_indices_are_names(names, tmp_path):
    run = faultlens.check(NETWORK, save_folder(tmp_path, X, Y, names))
    assert clean_count(run) == (60, 60) and run.table("classes")["name"].tolist() == list(names)


def test_numbers_whose_order_as_text_is_another_need_a_class_list(tmp_path):
    folder = save_folder(tmp_path / "d", X, Y, ["10", "20", "5"])
    with pytest.raises(faultlens.UserError, match=r"By size they begin 5, 10, 20; as text.* 10, 20, 5"):
        faultlens.check(NETWORK, folder)
    assert clean_count(faultlens.check(NETWORK, folder, classes=["10", "20", "5"])) == (60, 60)


@pytest.mark.parametrize(
    ("labels", "known", "code"),
    [
        (["hund", "katze"], ("cat", "dog"), Code.GUESSED_CLASSES),
        (["10", "20"], ("cat", "dog"), Code.GUESSED_CLASSES),
        (["1", "2"], ("cat", "dog"), Code.DATA_NOTE),
        (["cat", "dog"], ("LABEL_0", "LABEL_1"), Code.DATA_NOTE),
    ],
)
def test_an_order_is_a_guess_only_where_the_models_names_could_contradict_it(labels, known, code):
    assert [note.code for note in class_map(labels, known, "x").notes] == [code]


def test_minus_one_for_no_label_is_no_class():
    with pytest.raises(faultlens.UserError, match="cannot be negative"):
        faultlens.check(NETWORK, (X, np.where(np.arange(60) < 3, -1, Y)))


def test_every_reader_matches_labels_by_name(tmp_path):
    np.savez(tmp_path / "d.npz", x=X.numpy(), y=Y.numpy() + 1)
    readers = [
        tmp_path / "d.npz",
        (X, Y + 1),
        save_folder(tmp_path / "f", X, Y + 1),
        save_listed(tmp_path / "l", X, Y + 1.0),
    ]
    for data in readers:
        assert clean_count(faultlens.check(NETWORK, data, classes=["1", "2", "3"])) == (60, 60)
        assert clean_count(faultlens.check(NETWORK, data)) == (60, 60)
    with pytest.raises(faultlens.UserError, match="count from 1"):
        faultlens.check(NETWORK, (X[Y != 1], Y[Y != 1] + 1))
    words = (X, [NAMES[2 - label] for label in Y])
    assert clean_count(faultlens.check(NETWORK, words, classes=NAMES[::-1])) == (60, 60)
