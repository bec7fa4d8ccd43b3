"""Other labels than those in use stop a gate; predictions and copies of the same labels do not."""

import pytest
from helpers import linear_problem, save_folder, save_listed

from faultlens.core.base.caveats import Code
from faultlens.core.engine.data import DataRequirements
from faultlens.core.inputs.data.load import load_data
from faultlens.core.store.workspace import Workspace

_, X, Y = linear_problem(count=24)
NAMES = ["ant", "bee", "cat"]


def doubts(data):
    notes = load_data(str(data), Workspace(), DataRequirements()).notes
    assert all(note.code is Code.OTHER_LABELS for note in notes if note.measures)
    return [note.text for note in notes if note.measures]


def with_sheet(root, name, header, row, changed=0, rows=24):
    """Write class folders, and a sheet in which the first rows have the next class."""
    save_folder(root, X, Y, NAMES)
    lines = [header]
    for number, path in enumerate(sorted(root.glob("*/*.png"), key=lambda path: path.name)[:rows]):
        index = (NAMES.index(path.parent.name) + (number < changed)) % 3
        file = f"{path.parent.name}/{path.name}"
        lines.append(row.format(file=file, stem=path.stem, name=NAMES[index], index=index, odd=number % 2))
    (root / name).parent.mkdir(exist_ok=True)
    (root / name).write_text("\n".join(lines))
    return root


SHEETS = [
    ("corrected.csv", "file,label", "{file},{name}"),
    ("v2.tsv", "image_id\tclass", "{stem}\t{index}"),
    ("metadata.jsonl", "", '{{"file_name": "{file}", "label": "{name}"}}'),
    ("annotations/final.csv", "file,corrected_label", "{file},{name}"),
]


@pytest.mark.parametrize("sheet", SHEETS, ids=lambda sheet: sheet[0])
def test_a_sheet_is_doubted_only_if_it_disagrees(sheet, tmp_path):
    assert doubts(with_sheet(tmp_path / "same", *sheet)) == []
    (doubt,) = doubts(with_sheet(tmp_path / "other", *sheet, changed=2))
    assert "gives 2 images other labels" in doubt


@pytest.mark.parametrize(
    ("row", "changed", "rows"), [("{file},{name}", 24, 24), ("{file},{name}", 1, 1), ("{file},fox", 0, 1)]
)
def test_a_sheet_that_changes_every_row_that_it_has_is_doubted(row, changed, rows, tmp_path):
    (doubt,) = doubts(with_sheet(tmp_path, "fixes.csv", "file,label", row, changed, rows))
    assert f"gives {rows} images" in doubt


@pytest.mark.parametrize(
    "sheet",
    [
        ("predictions.csv", "file,label", "{file},{name}"),
        ("submission.csv", "id,label", "{stem},{index}"),
        ("resnet.csv", "file,label,confidence", "{file},{name},0.9"),
        ("metadata.csv", "file,category", "{file},site {odd}"),
        ("labelmap.txt", "ant", "bee"),
        ("labels.json", "", '{{"id": {index}, "label": "{name}"}}'),
    ],
    ids=lambda sheet: sheet[0],
)
def test_predictions_and_other_facts_raise_no_alarm(sheet, tmp_path):
    assert doubts(with_sheet(tmp_path, *sheet, changed=5)) == []


@pytest.mark.parametrize("name", ["corrected.xlsx", "relabelled.csv"])
def test_a_sheet_of_labels_that_cannot_be_read_is_doubted(name, tmp_path):
    (doubt,) = doubts(with_sheet(tmp_path, name, "photo,species", "{file},{name}"))
    assert doubt.startswith(f"{name} may hold other labels")


def test_a_correction_beside_a_label_file_is_doubted_until_it_is_given(tmp_path):
    save_listed(tmp_path, X, Y).with_suffix(".xlsx").touch()
    corrected = save_listed(tmp_path, X, [2 - Y[0] if Y[0] != 1 else 0, *Y[1:]], "corrected-labels.csv")
    assert len(doubts(tmp_path)) == 1 and doubts(corrected) == []


@pytest.mark.parametrize(
    ("header", "row", "is_doubted"),
    [
        ("file,label,corrected_label", "{file},{label},0", True),
        ("file,label,category", "{file},{label},shelf {number}", False),
        ("file,ground_truth,label", "{file},{label},0", False),
    ],
)
def test_a_second_column_is_doubted_if_it_may_be_the_truth(header, row, is_doubted, tmp_path):
    assert bool(doubts(save_listed(tmp_path, X, Y, header=header, row=row))) == is_doubted
