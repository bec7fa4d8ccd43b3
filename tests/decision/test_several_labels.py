"""A model with an output for each of several labels is tested one label at a time. Other tasks are refused."""

import json

import pytest
import torch
from parts import saved

import faultlens
from faultlens.core.base.rates import rate

pytestmark = pytest.mark.usefixtures("short_searches")

NAMES = ["dent", "rust", "scratch"]
torch.manual_seed(0)
HAS = torch.rand(60, 3) < 0.3
X = ((0.2 + 0.4 * HAS + 0.3 * torch.rand(60, 3)) * 255).round().view(60, 1, 1, 3).expand(60, 1, 3, 3) / 255
LAYER = torch.nn.Linear(9, 3)
LAYER.weight.data, LAYER.bias.data = 3 * torch.eye(3).repeat(1, 3), torch.full((3,), -5.0)
LOGITS = torch.nn.Sequential(torch.nn.Flatten(), LAYER)
SIGMOIDS = torch.nn.Sequential(LOGITS, torch.nn.Sigmoid())
CORRECT = (SIGMOIDS(X)[:, 1] >= 0.2) == HAS[:, 1]
TAGS = [[name for name, has in zip(NAMES, row, strict=True) if has] for row in HAS.tolist()]
SHEETS = {
    "columns": {name: HAS[:, place].int().tolist() for place, name in enumerate(NAMES)},
    "words": {name: ["TRUE" if has else "" for has in HAS[:, place]] for place, name in enumerate(NAMES)},
    "semicolons": {"labels": ["; ".join(own) for own in TAGS]},
    "spaces": {"tags": [" ".join(own) for own in TAGS]},
    "commas": {"Tags": [", ".join(own) for own in TAGS]},
    "lists": {"labels": list(map(json.dumps, TAGS))},
}


@pytest.mark.parametrize("sheet", SHEETS)
@pytest.mark.parametrize("model", [LOGITS, SIGMOIDS], ids=["logits", "sigmoids"])
def test_every_form_of_sheet_gives_the_one_labels_figures(sheet, model, tmp_path):
    saved(tmp_path / "data", X, **SHEETS[sheet])
    result = faultlens.check(model, tmp_path / "data", positive="Rust", threshold=0.2).summary
    assert result["classes"] == ["not rust", "rust"] and result["clean"] == rate(int(CORRECT.sum()), 60)
    assert 0 < CORRECT.sum() < 60 and not [one for one in result["caveats"] if one["measures"]]
    with pytest.raises(faultlens.UserError, match="Choose it with --positive"):
        faultlens.check(model, tmp_path / "data")


def test_arrays_attacks_proofs_suites_and_corrected_labels_follow_the_one_output(tmp_path):
    flags = {"classes": NAMES, "positive": "rust", "threshold": 0.2, "eps": 0.05}
    lead = (LOGITS(X)[:, 1] - torch.tensor(0.2).logit()).abs()
    exact = int((CORRECT & (lead > 0.05 * 9)).sum())
    run = faultlens.evaluate(SIGMOIDS, (X, HAS.int()), **flags, options={"compare": 0, "clever": 0, "curve": False})
    assert run.summary["robust"]["count"] == exact < CORRECT.sum()
    assert (
        faultlens.certify(SIGMOIDS, (X, HAS.int()), **flags, options={"curve": False}).summary["proved"]["count"]
        == exact
    )
    faultlens.export(run, tmp_path / "suite")
    assert faultlens.evaluate(LOGITS, suite=tmp_path / "suite", **flags).summary["replayed"]["count"] == 0

    data = saved(tmp_path / "data", X, **SHEETS["columns"])
    audit = faultlens.audit(LOGITS, data, **flags, suite=tmp_path / "suite", options={"checks": "suite"})
    faultlens.export(audit, tmp_path / "data" / "corrected.csv", labels=True)
    assert (
        faultlens.check(LOGITS, tmp_path / "data" / "corrected.csv", **flags).summary["clean"]
        == audit.summary["scores"]["clean"]
    )


def test_a_sigmoid_model_on_images_with_one_label_is_asked_yes_or_no():
    y = HAS.int().argmax(1)
    result = faultlens.check(SIGMOIDS, (X, y), classes=NAMES, positive="rust", threshold=0.2).summary
    assert result["clean"]["count"] == int(((SIGMOIDS(X)[:, 1] >= 0.2) == (y == 1)).sum())


def test_a_one_hot_sheet_gives_ordinary_classes_in_the_order_of_its_columns(tmp_path):
    y = LOGITS(X).argmax(1)
    data = saved(tmp_path, X, **{name: (y == place).int().tolist() for place, name in enumerate(["z", "b", "m"])})
    result = faultlens.check(LOGITS, data).summary
    assert (result["classes"], result["clean"]) == (["z", "b", "m"], rate(60, 60))


class Returning(torch.nn.Module):
    def __init__(self, make):
        super().__init__()
        self.make = make

    def forward(self, x):
        return self.make(x)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (Returning(lambda x: [{"boxes": torch.zeros(1, 4), "scores": torch.ones(1)} for _ in x]), "object detector"),
        (Returning(lambda x: {"out": x.expand(-1, 2, -1, -1)}), "segmenter"),
        (Returning(lambda x: torch.zeros(len(x), 84, 21)), "detector"),
        ("torchvision:fasterrcnn_resnet50_fpn", "object detector"),
        ("torchvision:fcn_resnet50", "segmenter"),
    ],
)
def test_detectors_and_segmenters_are_refused_by_name(model, name):
    with pytest.raises(faultlens.UserError, match=name):
        faultlens.check(model, (X, HAS[:, 0].long()))


def test_a_stray_cell_in_a_labels_column_is_named_and_a_total_is_passed_over(tmp_path):
    from faultlens.core.inputs.data.listings.label_tables import read_labels_or_tags

    rows = ["file,scratch,dent,rust", *(f"{number}.png,{number % 2},0,1" for number in range(12))]
    sheet = tmp_path / "labels.csv"
    sheet.write_text("\n".join([*rows, "Total,6,0,12"]))
    table = read_labels_or_tags(sheet)
    assert all(name in table.column(table.label_column)[0] for name in ("scratch", "dent", "rust"))
    sheet.write_text("\n".join([*rows, "12.png,#N/A,0,1"]))
    with pytest.raises(faultlens.UserError, match="line 14: the column scratch has '#N/A'"):
        read_labels_or_tags(sheet)
