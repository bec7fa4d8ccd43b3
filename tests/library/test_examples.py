"""The notebooks of `examples/`, run at a tiny size."""

import json
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from faultlens.core.reports.views.notebook import PLOTLY

EXAMPLES = Path(__file__).parents[2] / "examples"
# In place of the values in each notebook's first cell.
TINY = {
    "add-a-method": {"IMAGES": 10, "BUDGETS": [8], "MODELS": ["lenet5"]},
    "teach-a-class": {
        "IMAGES": 12,
        "IMAGES_TO_PROVE": 2,
        "SECONDS_TO_PROVE": 2,
        "COVERAGE": {"criteria": ["nc"]},
        "OPEN_DASHBOARD": False,
    },
    "ship-a-model": {
        "ARCHITECTURE": "test_resnet",
        "PRETRAINED": False,
        "SIDE": 32,
        "PER_CLASS": 8,
        "EPOCHS": 1,
        "HARDENING_SECONDS": 1,
        "SAMPLES": {"corrupted_images": 2, "attacked_images": 0},
        "OPEN_DASHBOARD": False,
    },
}


def tiny_cells(name):
    book = nbformat.read(EXAMPLES / f"{name}.ipynb", 4)
    first, *rest = (cell.source for cell in book.cells if cell.cell_type == "code")
    assert all(f"{setting} = " in first for setting in TINY[name])
    first += "".join(f"\n{setting} = {value!r}" for setting, value in TINY[name].items())
    return [nbformat.v4.new_code_cell(source) for source in ("%reset -f", first, *rest)]


@pytest.mark.slow
def test_every_notebook_runs_and_draws_its_charts_and_cases(tmp_path):
    pytest.importorskip("onnxscript")
    assert {path.stem for path in EXAMPLES.glob("*.ipynb")} == set(TINY)
    cells = {name: tiny_cells(name) for name in TINY}
    # One kernel for all, since loading torch takes longer than most of them.
    book = nbformat.v4.new_notebook(cells=[cell for own in cells.values() for cell in own])
    NotebookClient(book, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()

    done = iter(book.cells)
    for name, own in cells.items():
        shown = json.dumps([next(done).outputs for _ in own])
        assert PLOTLY in shown and "data:image/" in shown, name
    printed = book.cells[-1].outputs[-1].text.splitlines()
    assert printed[0] == printed[1]  # the checkpoint's gate and the ONNX file's
