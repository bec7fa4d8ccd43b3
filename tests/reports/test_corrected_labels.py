"""A corrected file differs from the original in the corrected labels alone, and can be audited."""

import csv
import io
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import small_problem
from hypothesis import given
from hypothesis import strategies as some
from PIL import Image

import faultlens
from faultlens.core.reports.export.label_text import AuditedRow, with_new_labels
from faultlens.core.reports.views.lookup import view_of
from faultlens.core.store.reviews import Reviews

NETWORK, X, _ = small_problem(count=12)
PIXELS = (X * 255).round().byte()
TRUTH = NETWORK(PIXELS / 255).argmax(1).numpy()
WRONG = np.concatenate([(TRUTH[:2] + 1) % 3, TRUTH[2:]])
NAMES = ["- scratched", "dent, deep", "rayé"]
CLEAN_ONLY = {"corrupted_images": 0, "attacked_images": 0}


def audited(data, **settings):
    return faultlens.audit(NETWORK, data, options=CLEAN_ONLY, **settings)


def reviewed(data, **settings):
    """Return an audit on whose two mistakes the model was found to be right."""
    run = audited(data, **settings)
    cases = run.cases().table
    assert len(cases) == 2
    Reviews(run).give("ann", cases["case"], "relabelled", cases["prediction"].tolist())
    return run


def sheet(labels, guarded=()):
    """Return a label file with all that a tidy rewriting would change."""
    lines = ["# checked on Monday", "", "note; file ;label"]
    for row, label in enumerate(labels):
        name = f"'{NAMES[label]}" if row in guarded and label == 0 else NAMES[label]
        lines.append(f"{['- scratched', '=1+1', ' 007 ', chr(34) + 'a;b' + chr(34)][row % 4]}; {row}.png ;{name} ")
    return "\r\n".join([*lines, "", ";total;"])


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "data").mkdir()
    for row, image in enumerate(PIXELS):
        Image.fromarray(image.permute(1, 2, 0).squeeze(2).numpy()).save(tmp_path / f"data/{row}.png")
    return tmp_path / "data"


@pytest.mark.parametrize(("encoding", "given_as"), [("utf-8", "file"), ("cp1252", "folder"), ("utf-16", "zip")])
def test_only_the_bytes_of_corrected_labels_change(folder, encoding, given_as):
    (folder / "labels.csv").write_bytes(sheet(WRONG, guarded=range(6, 12)).encode(encoding))
    data = {"file": folder / "labels.csv", "folder": folder, "zip": shutil.make_archive(folder, "zip", folder)}
    faultlens.export(reviewed(data[given_as], classes=NAMES), folder / "new.csv", labels=True)
    assert (folder / "new.csv").read_bytes() == sheet(TRUTH, guarded=(0, 1, *range(6, 12))).encode(encoding)
    assert audited(folder / "new.csv", classes=NAMES).summary["scores"]["clean"]["count"] == 12


def test_once_the_file_has_changed_the_rows_that_were_audited_are_written(folder):
    (folder / "labels.csv").write_text(sheet(WRONG), encoding="utf-8", newline="")
    run = reviewed(folder, classes=NAMES)
    (folder / "labels.csv").write_text(sheet((WRONG + 1) % 3), encoding="utf-8", newline="")
    faultlens.export(run, folder / "new.csv", labels=True)
    assert pd.read_csv(folder / "new.csv", sep=";")["note"][:2].tolist() == ["- scratched", "=1+1"]
    assert audited(folder / "new.csv", classes=NAMES).summary["scores"]["clean"]["count"] == 12


CELLS = some.text('ab ,;"\n=é', max_size=5)


@given(
    some.lists(some.tuples(CELLS, CELLS, some.none() | CELLS.filter(str.strip)), max_size=5),
    some.sampled_from(",;\t"),
    some.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_csv_reads_the_changed_text_as_the_same_table_with_the_new_labels(rows, delimiter, quoting):
    table = [[before, "cat", f"{number}.png", after] for number, (before, after, _) in enumerate(rows)]
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows(table)
    layout = {"delimiter": delimiter, "header": [""] * 4, "label_column": 1, "file_column": 2}
    audited_rows = [AuditedRow(f"{number}.png", "cat", new) for number, (*_, new) in enumerate(rows)]
    changed = with_new_labels(text.getvalue().encode(), layout, audited_rows).decode("utf-8-sig")
    meant = [[row[0], new or "cat", *row[2:]] for row, (*_, new) in zip(table, rows, strict=True)]
    assert list(csv.reader(io.StringIO(changed, newline=""), delimiter=delimiter)) == meant


def test_a_label_with_a_bare_delimiter_is_replaced_whole():
    layout = {"delimiter": ",", "header": ["file", "label"], "label_column": 1, "file_column": 0}
    rows = [AuditedRow("a.png", "Tomato, blight", "well"), AuditedRow("b.png", "Tomato, blight", None)]
    original = b"a.png,Tomato, blight,\nb.png,Tomato, blight\n"
    assert with_new_labels(original, layout, rows) == b"a.png,well,\nb.png,Tomato, blight\n"


LAYOUTS = {
    "bytes in a column": lambda y: {"x": PIXELS, "y": y.astype(np.uint8)[:, None], "camera": np.arange(12)},
    "one-hot": lambda y: {"images": PIXELS, "labels": np.eye(3, dtype=np.float32)[y]},
    "names": lambda y: {"x": PIXELS, "y": np.array(NAMES)[y]},
    "own classes": lambda y: {"x": PIXELS, "y": 2 - y, "classes": np.array(NAMES[::-1])},
    "splits alike": lambda y: {"x_train": 255 - PIXELS, "y_train": WRONG, "x_test": PIXELS, "y_test": y},
    "test rows": lambda y: {"x": PIXELS[[*range(12), 0]], "y": np.append(y, 1), "test_idx": np.arange(12)},
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_corrected_arrays_are_the_same_file_with_the_right_labels(layout, tmp_path):
    np.savez_compressed(tmp_path / "data.npz", **layout(WRONG))
    run = reviewed(tmp_path / "data.npz", classes=NAMES)
    assert "whole .npz" in view_of(run).notes()[0]
    assert faultlens.export(run, tmp_path / "new.npz", labels=True)["corrected"] == 2
    with np.load(tmp_path / "new.npz") as new:
        assert new.files == list(layout(TRUTH))
        for key, meant in layout(TRUTH).items():
            np.testing.assert_array_equal(new[key], np.asarray(meant), strict=True)
    assert audited(tmp_path / "new.npz", classes=NAMES).summary["scores"]["clean"]["count"] == 12


def test_arrays_gain_a_class_that_they_lacked_and_are_refused_once_they_have_changed(tmp_path):
    labels = np.where(TRUTH == 2, 0, TRUTH)
    np.savez(tmp_path / "data.npz", x=PIXELS, y=labels.astype(bool))
    run = audited(tmp_path / "data.npz", classes=NAMES)
    Reviews(run).give("ann", run.cases().table["case"], "relabelled", 2)
    faultlens.export(run, tmp_path / "new.npz", labels=True)
    with np.load(tmp_path / "new.npz") as new:
        assert new["y"].tolist() == TRUTH.tolist() != labels.tolist()
    assert "corrected-data.npz" in faultlens.export(run, tmp_path / "new.csv", labels=True)["warnings"][-1]
    np.savez(tmp_path / "data.npz", x=PIXELS, y=WRONG)
    with pytest.raises(faultlens.UserError, match="no longer those that were audited"):
        faultlens.export(run, tmp_path / "again.npz", labels=True)


def test_labels_of_python_arrays_are_listed_in_their_order(tmp_path):
    run = reviewed((PIXELS, WRONG))
    assert "listed by their place" in view_of(run).notes()[0]
    faultlens.export(run, tmp_path / "new.csv", labels=True)
    again = audited((PIXELS, pd.read_csv(tmp_path / "new.csv")["label"]))
    assert again.summary["scores"]["clean"]["count"] == 12
    with pytest.raises(faultlens.UserError, match=r"Export to a \.csv"):
        faultlens.export(run, tmp_path / "new.npz", labels=True)
