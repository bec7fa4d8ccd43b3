import base64
import csv
import html
import io
import re
import shlex

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import small_problem
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import faultlens
from faultlens.core.base.pictures import difference
from faultlens.core.inputs.models import zoo
from faultlens.core.reports.export.suite import safe_csv, zipped
from faultlens.core.store.reviews import Reviews

HOSTILE = ["=1+1", "<script>alert(1)</script>", "![x](y)", *"abcdefg"]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["ddn", "cw", "deephunter"])
def test_every_exported_png_still_fools_the_model_in_another_program(method, tmp_path, cli):
    run = faultlens.generate(method=method, limit=20, options={"steps": 30} if method != "deephunter" else {})
    count = cli("export", run.id, "--to", tmp_path / "suite", "--json").json["cases"]
    table, network = pd.read_csv(tmp_path / "suite/cases.csv"), zoo.build("lenet5", (1, 28, 28), 10)
    network.load_state_dict(zoo.weights("lenet5@fashion-mnist"))
    for column, expected in (("file", "prediction"), ("seed_file", "label")):
        images = [Image.open(tmp_path / "suite" / name) for name in table[column]]
        assert {(image.format, image.mode) for image in images} == {("PNG", "L")}
        said = [int(network(torch.tensor(np.array(image))[None, None] / 255).argmax()) for image in images]
        assert said == table[expected].tolist()
    assert 5 < count == len(table) == run.summary["cases"] and (table["label"] != table["prediction"]).all()
    assert (
        faultlens.check("lenet5@fashion-mnist", tmp_path / "suite").table("images")["label"].tolist()
        == table["label"].tolist()
    )


def test_verdicts_shape_the_export_and_nothing_is_overwritten(tmp_path):
    run = faultlens.generate(limit=12, classes=HOSTILE)
    table, reviews = run.cases().table, Reviews(run)
    reviews.give("=me", table["case"][:1], "invalid")
    reviews.give("=me", table["case"][1:2], "relabelled", int(table["prediction"][1]))
    other = next(label for label in range(10) if label not in (table["label"][2], table["prediction"][2]))
    reviews.give("=me", table["case"][2:3], "relabelled", other, "@note")
    result = faultlens.export(run, tmp_path / "a")
    first = pd.read_csv(tmp_path / "a/cases.csv").iloc[0]
    assert (result["cases"], len(result["warnings"])) == (len(table) - 2, 2)
    assert (first["label"], first["review"], first["note"]) == (other, "relabelled", "'@note")
    with pytest.raises(faultlens.UserError, match="never overwrites"):
        faultlens.export(run, tmp_path / "a")
    faultlens.export(run, tmp_path / "b", images=False)
    assert {path.name for path in (tmp_path / "b").iterdir()} == {"cases.csv", "verdicts.csv", "suite.json"}
    reviews.give("=me", table["case"], "invalid")
    with pytest.raises(faultlens.UserError, match="would be empty"):
        faultlens.export(run, tmp_path / "c")


@given(st.text("=+-@ ;\t\r\n\"',a1", max_size=8))
def test_no_text_becomes_a_formula_under_any_delimiter(text):
    content = safe_csv(pd.DataFrame({"note": [text], "value": [1]})).decode()
    for delimiter in ",;\t":
        cells = [cell for row in csv.reader(io.StringIO(content, newline=""), delimiter=delimiter) for cell in row]
        assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in cells)


def test_a_suite_replays_against_a_later_model_as_a_gate(tmp_path, cli):
    run = faultlens.generate(data="mnist-mini", limit=30)
    (tmp_path / "suite.zip").write_bytes(zipped(run))
    faultlens.export(run, tmp_path / "suite")
    before = cli("evaluate", "--suite", tmp_path / "suite", "--fail-under", 0.5, "--json")
    after = cli("evaluate", "--suite", tmp_path / "suite.zip", "--model", "lenet5-pgd", "--fail-under", 0.5, "--json")
    assert (before.status, before.json["replayed"]["count"], len(before.json["still_failing"])) == (
        1,
        0,
        len(run.cases()),
    )
    assert after.status == 0 and after.json["replayed"]["total"] == len(run.cases())
    (tmp_path / "suite/cases/000003.png").unlink()
    assert "lacks 1 of its images" in cli("evaluate", "--suite", tmp_path / "suite").err


def test_a_replay_does_not_resize_again(tmp_path):
    network, flags = small_problem(shape=(3, 8, 8))[0], {"resize": 10, "crop": 8}
    faultlens.export(faultlens.generate(network, torch.rand(20, 3, 14, 12), eps=0.03, **flags), tmp_path / "suite")
    assert faultlens.evaluate(network, suite=tmp_path / "suite", **flags).summary["replayed"]["count"] == 0


@pytest.mark.slow
def test_a_report_holds_all_that_is_needed_to_repeat_the_run(tmp_path, cli):
    run = faultlens.evaluate(limit=20, preset="quick", eps="4/255", seed=5, classes=HOSTILE, options={"compare": 2})
    assert cli("report", run.id, "--to", tmp_path / "r.html").status == 0
    page = (tmp_path / "r.html").read_text().partition("<body")[2]
    assert "images stay correct" in page and "quick preset" in page and run.env["model"]["weights_sha256"] in page
    assert HOSTILE[1] not in page and not re.search(r'(src|href)="(?!data:)', page)
    assert page.count("Plotly.newPlot") == page.count("Download this chart") == 4
    images = base64.b64decode(re.search(r'download="images.csv" href="[^,]*,([^"]*)', page)[1])
    assert pd.read_csv(io.BytesIO(images))["image"].tolist() == run.table("images")["image"].tolist()
    again = cli(*shlex.split(html.unescape(re.search("<pre>(.*?)</pre>", page)[1]))[1:], "--json").json
    assert (again["robust"], again["cases"]) == (run.summary["robust"], run.summary["cases"])


@pytest.mark.slow
def test_every_kind_of_run_has_a_report(toured, tmp_path):
    for run in (toured, *toured.parts().values(), faultlens.check(limit=20)):
        assert 'class="fl-headline"' in faultlens.report(run, tmp_path / "r.html").read_text()


def test_a_tiny_difference_is_amplified_around_grey():
    seed = np.full((3, 1, 2), 100, np.uint8)
    image = seed.copy()
    image[0, 0, 0], image[2, 0, 0] = 101, 99
    pixels, factor = difference(image, seed)
    assert factor == 127 and pixels[:, 0].T.tolist() == [[255, 128, 1], [128, 128, 128]]
