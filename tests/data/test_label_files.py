import pytest
import torch
from helpers import clean_count, linear_problem, save_image, save_listed, warned
from hypothesis import given, settings
from hypothesis import strategies as st

import faultlens
from faultlens.core.inputs.data.class_names import class_map
from faultlens.core.inputs.data.listings.label_files import list_table
from faultlens.core.inputs.data.listings.label_tables import read_table
from faultlens.core.inputs.data.text import read_text

NETWORK, X, Y = linear_problem()
CLEAN = "file,label\nimg/a.png,2\nimg/b.png,0\n"
NAMES = ("ant", "café", "sea lion")


def read(tmp_path, content):
    for name in "ab":
        save_image(tmp_path / f"img/{name}.png", torch.rand(1, 2, 2))
    (tmp_path / "l.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    listing = list_table(read_table(tmp_path / "l.csv"))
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
    "rows",
    [
        'img/a.png,"2\nimg/b.png,0\n',
        '"img/a.png,2\nimg/b.png,0\n',
        'img/a.png,2,"5 inch\nimg/b.png,0,fine\n',
        'img/a.png,2,"big\nimg/b.png,0,small"\n',
        'img/a,2,"big\nimg/b,0,small"\n',
    ],
)
def test_a_stray_quotation_mark_is_named_by_its_line(rows, tmp_path):
    with pytest.raises(faultlens.UserError, match="line 2: a quotation mark"):
        read(tmp_path, "file,label,note\n" + rows)


@pytest.mark.parametrize(
    "content",
    [
        'file,label,note\nimg/a.png,2,"blurred,\nbut fine"\nimg/b.png,0,a 5" screen\n',
        "id,image_id,label\n1,img/a,2\n2,img/B,0\n",
        "image_id,label\na,2\nb,0\nTotal,2\n",
    ],
)
def test_long_notes_and_bare_ids_read_as_the_clean_file(content, tmp_path):
    assert read(tmp_path, content) == [("img/a.png", 2), ("img/b.png", 0)]


@pytest.mark.parametrize(
    ("header", "train", "test"),
    [
        ("split", "train", "test"),
        ("subset", "Training", "validation"),
        ("is_valid", "False", "True"),
        ("x", "train", "dev"),
        ("is_training_image", "1.0", "0.0"),
    ],
)
def test_the_split_column_is_found_under_any_name(header, train, test, tmp_path):
    table = save_listed(tmp_path, X, Y, header=f"file,label,{header}", row="{file},{label},PART")
    table.write_text(table.read_text().replace("PART", train, 45).replace("PART", test))
    assert clean_count(faultlens.check(NETWORK, table)) == (15, 15)


def test_val_and_test_rows_are_both_measured(tmp_path):
    table = save_listed(tmp_path, X, Y, header="file,label,split", row="{file},{label},PART")
    table.write_text(table.read_text().replace("PART", "train", 30).replace("PART", "val", 20).replace("PART", "test"))
    run = faultlens.check(NETWORK, tmp_path)
    assert clean_count(run) == (30, 30) and warned(run, "The val and the test rows")


def test_a_column_that_may_be_the_split_is_named(tmp_path):
    table = save_listed(tmp_path, X, Y, header="file,label,fold", row="{file},{label},{label}")
    assert warned(faultlens.check(NETWORK, table), "The column fold of labels.csv does not say train or test")


def test_a_label_with_a_comma_and_no_quotes_is_not_cut_short(tmp_path):
    names = ["Tomato, blight", "Tomato, healthy", "Tomato, mould"]
    table = save_listed(tmp_path, X, [names[label] for label in Y])
    assert clean_count(faultlens.check(NETWORK, table)) == (60, 60)


def test_a_missing_image_is_not_stood_in_for_by_its_namesake(tmp_path):
    table = save_listed(tmp_path, X, Y)
    (tmp_path / "masks").mkdir()
    (tmp_path / "i000.png").rename(tmp_path / "masks/i000.png")
    assert faultlens.check(NETWORK, table).summary["skipped"] == ["i000.png: there is no such file"]


def test_a_name_that_two_files_answer_to_is_refused(tmp_path):
    table = save_listed(tmp_path, X, Y, row="{stem},{label}")
    save_image(tmp_path / "i003.jpg", X[0])
    with pytest.raises(faultlens.UserError, match=r"i003 could mean i003\.jpg or i003\.png"):
        faultlens.check(NETWORK, table)


@pytest.mark.parametrize(
    ("encoding", "word"),
    [("cp1251", "кошка"), ("shift_jis", "ねこ"), ("gbk", "小狗"), ("cp1250", "kočka"), ("utf-32", "cat")],
)
def test_text_in_another_encoding_is_refused_or_warned_of(encoding, word, tmp_path):
    table = save_listed(tmp_path, X, [f"{word}{label}" for label in Y])
    (names := tmp_path / "names.txt").write_bytes(f"{word}0\n{word}1\n{word}2".encode(encoding))
    table.write_bytes(table.read_text(encoding="utf-8").encode(encoding))
    for data, flags in ((table, {}), ((X, Y), {"classes": names})):
        try:
            said = " ".join(faultlens.check(NETWORK, data, **flags).summary["warnings"])
        except faultlens.UserError as error:
            said = str(error)
        assert "encoding" in said and "UTF-8" in said


@given(
    st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
@settings(max_examples=300)
def test_unicode_text_reads_back_as_it_was_written(tmp_path, text, encoding):
    (tmp_path / "t.txt").write_bytes(f"file,label\na.png,{text}".encode(encoding))
    assert read_text(tmp_path / "t.txt") == (f"file,label\na.png,{text}", [])


def test_ditto_marks_before_the_file_column_swallow_no_row(tmp_path):
    with pytest.raises(faultlens.UserError, match="line 2: a quotation mark"):
        read(tmp_path, 'note,file,label\n",img/a.png,2\n",img/b.png,0\n')


def test_a_rows_number_is_not_taken_for_its_file(tmp_path):
    assert read(tmp_path, "id,picture,label\n1,img/a.png,2\n2,img/b.png,0\n") == [("img/a.png", 2), ("img/b.png", 0)]


def test_of_two_columns_of_labels_the_truth_is_taken_and_a_disagreement_is_named(tmp_path):
    run = faultlens.check(
        NETWORK, save_listed(tmp_path, X, Y, header="file,class,ground_truth", row="{file},0,{label}")
    )
    assert clean_count(run) == (60, 60) and warned(run, "The column class disagrees")
    same = save_listed(tmp_path, X, Y, header="file,label,class_name", row="{file},{label},c{label}")
    assert faultlens.check(NETWORK, same).summary["warnings"] == []
