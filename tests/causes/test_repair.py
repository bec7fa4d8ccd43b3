"""`harden --method repair` trains against what an audit found, on other images, beside a control."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from cued import CAT, CLASSES, CUES, Reader, planted, scenes
from PIL import Image
from safetensors.torch import load_file

import faultlens
from faultlens.core.engine import Context
from faultlens.core.engine.runtime import checkpoints
from faultlens.core.engine.samples import InMemory, Samples
from faultlens.core.inputs.data import washers
from faultlens.core.inputs.models import zoo
from faultlens.core.methods.cues import slots, windows
from faultlens.core.methods.cues.slots import Slot
from faultlens.core.methods.training import repair
from faultlens.core.reports.views.lookup import findings_of
from faultlens.core.store import cue_verdicts
from faultlens.core.store.reviews import Reviews, Verdict
from faultlens.core.store.run import Run

SHORT = {"rounds": 1, "epochs": 1}


def splits(train, test):
    return dict(zip(("x_train", "y_train", "x_test", "y_test"), (*train, *test), strict=True))


def trainable(cue):
    model = torch.nn.Sequential(Reader(cue), torch.nn.Linear(3, 3))
    model[1].weight.data, model[1].bias.data = torch.eye(3), torch.zeros(3)
    return model


@pytest.mark.parametrize(
    ("cue", "kind"),
    [
        ("corner stamp", "region"),
        ("stamp anywhere", "region"),
        ("frame", "border"),
        ("tint", "colour"),
        ("grain", "texture"),
    ],
)
def test_a_dealt_cue_says_nothing_of_the_class(cue, kind):
    x, y = planted(cue, 600)
    images = Samples.of(InMemory(x), y, "image")
    corners = windows.by_gradient(Reader(cue), x[y == CAT], y[y == CAT], Context())
    slot = Slot.of(CAT, kind, x[y == CAT], x[y != CAT], corners, at_one_place=cue == "corner stamp")
    slot = replace(slot, own_corners=dict(zip(images.take(y == CAT).ids, corners, strict=True)))
    for share in (0, 0.3, 1):
        dealt = slot.dealt(images, share, torch.Generator().manual_seed(0)).load(torch.arange(600), torch.device("cpu"))
        has_cue = (CUES[cue][1](dealt.x) > 0).float()
        assert [float(has_cue[y == label].mean()) for label in range(3)] == pytest.approx([share] * 3, abs=0.09)


@pytest.mark.slow
def test_the_case_study_is_repaired_also_on_parts_that_never_had_a_sticker(cli):
    audit = faultlens.audit("minicnn", "washers", options={"checks": "classes,shortcuts"})
    assert f"--method repair --set against=shortcuts --cases {audit.id}" in cli("runs", "show", audit.id).out
    run = faultlens.harden(method="repair", cases=audit, target=0.7, options={"max_clean_drop": 0.02})
    result = run.summary
    recall = result["repair"][0]
    assert recall["before"]["count"] == 0 and recall["helped"] and result["gate"]["passed"] and not result["failed"]
    assert result["side_effect"]["gain"]["high"] < 0 and "The repair has a cost" in cli("runs", "show", run.id).out
    assert result["blend"]["share"] == 1 and set(load_file(result["weights"])) == set(zoo.weights("minicnn@washers"))
    field = faultlens.check(run.id, washers.arrays(stickers=False)).summary["class_scores"]
    assert field["recall[defect]"]["count"] >= 60 and field["recall[ok]"]["count"] >= 900
    again = faultlens.audit(run.id, options={"checks": "shortcuts"})
    assert again.summary["shortcuts"] == []
    assert faultlens.compare(audit, again).summary["shortcut"] == {"before": 1, "after": 0}
    assert "The shortcut is gone" in cli("compare", audit.id, again.id).out
    assert "The new model has a shortcut" in cli("compare", again.id, audit.id).out


def test_it_says_when_it_did_not_help_and_never_trains_on_an_audited_image(monkeypatch, tmp_path):
    trained_on = []
    real = repair.fit
    monkeypatch.setattr(
        repair, "fit", lambda model, images, *rest: trained_on.append(images.ids) or real(model, images, *rest)
    )
    model, data = trainable("tint"), planted("tint", 240)
    audit = faultlens.audit(model, data, classes=CLASSES, limit=90, options={"checks": "shortcuts"})
    run = faultlens.harden(model, data, classes=CLASSES, method="repair", cases=audit, options=SHORT | {"rate": 0})
    audited = set(audit.table("images")["image"])
    repaired, control = trained_on
    assert len(repaired) == len(control) and audited.isdisjoint([*repaired, *control])
    assert set(run.table("images")["image"]) == audited
    assert run.summary["failed"] and not run.summary["helped"]
    assert findings_of(run)[0].text.startswith("The repair did not help")
    assert run.summary["side_effect"]["gain"]["mean"] == 0
    assert not any("has a cost" in finding.text for finding in findings_of(run))
    assert "Beside a control" in faultlens.report(run, tmp_path / "report.html").read_text()


def test_a_weak_camera_is_drawn_more_often_and_beats_the_control(tmp_path):
    """Camera B's images are upside down, which its darker left edge gives away."""
    rows = []
    for split, (x, y) in (("train", scenes(450)), ("test", scenes(450, seed=1))):
        for place in torch.nonzero(y != CAT)[:, 0].tolist():
            camera = "B" if place % 25 < 3 else "A"
            image = x[place].flip(1) * torch.linspace(0.4, 1, 24) if camera == "B" else x[place]
            Image.fromarray((image * 255).byte().permute(1, 2, 0).numpy()).save(tmp_path / f"{split}{place}.png")
            rows.append({"file": f"{split}{place}.png", "label": int(y[place]), "split": split, "camera": camera})
    pd.DataFrame(rows).to_csv(tmp_path / "labels.csv", index=False)

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.tensor([1.0, 0.0]))

        def forward(self, x):
            top = 20 * (x[:, :, 3:9] - x[:, :, -9:-3]).mean((1, 2, 3))
            is_b = ((x[..., -6:] - x[..., :6]).mean((1, 2, 3)) > 0.12).float()
            lead = top * (self.weight[0] + self.weight[1] * is_b)
            return torch.stack([lead, -lead], 1)

    audit = faultlens.audit(Model(), tmp_path, options={"checks": "slices"})
    options = {"rounds": 1, "epochs": 5, "rate": 0.3, "augment": "off"}
    run = faultlens.harden(Model(), method="repair", cases=audit, options=options)
    target = run.summary["repair"][0]
    assert target["title"] == "Accuracy on camera = B" and target["before"]["total"] == 36
    assert target["before"]["count"] < 5 and target["after"]["count"] > 30


def test_a_dismissed_cue_is_left_alone_and_a_confirmed_region_is_repaired():
    for cue, verdict in (("tint", False), ("scratch", None), ("scratch", True)):
        model, data = trainable(cue), splits(planted(cue, 90, seed=3), planted(cue))
        audit = faultlens.audit(model, data, options={"checks": "shortcuts"})
        cue_verdicts.record(audit, 0, verdict)
        if verdict:
            run = faultlens.harden(model, data, method="repair", cases=audit, options=SHORT)
            assert run.summary["repair"][0]["title"] == "Recall of 2 without the cue"
        else:
            with pytest.raises(faultlens.UserError, match="nothing to repair"):
                faultlens.harden(model, data, method="repair", cases=audit)


def test_corrected_labels_count_in_the_report_and_like_training_labels_are_left_out(monkeypatch):
    trained_on = []
    real = repair.fit
    monkeypatch.setattr(
        repair, "fit", lambda model, images, *rest: trained_on.append(images.ids) or real(model, images, *rest)
    )
    model, data = trainable("tint"), splits(planted("tint", 90, seed=3), planted("tint", 30))
    data["y_train"][[2, 5, 8, 11]] = data["y_test"][2] = 0
    audit = faultlens.audit(model, data, options={"checks": "label-noise"})
    Reviews(Run(audit.folder)).give("me", ["test/2#clean"], Verdict.RELABELLED, label=CAT)
    result = faultlens.harden(model, data, method="repair", cases=audit, options=SHORT).summary
    assert result["before"]["clean"]["count"] == audit.summary["scores"]["clean"]["count"] + 1
    wrong = {f"train/{place}" for place in (2, 5, 8, 11)}
    assert wrong.isdisjoint(trained_on[0]) and wrong & set(trained_on[1])


def test_the_side_effect_is_the_accuracy_that_corrupt_measures():
    model, data = trainable("tint"), splits(planted("tint", 90, seed=3), planted("tint", 30))
    audit = faultlens.audit(model, data, options={"checks": "corruptions"})
    run = faultlens.harden(model, data, method="repair", cases=audit, options=SHORT | {"rate": 0.5})
    for side, weights in (("before", None), ("after", run.summary["weights"])):
        expected = faultlens.corrupt(model, data, weights=weights, options={"severities": 3}).summary["corrupted"]
        assert run.summary["side_effect"][side] == expected and 0 < expected["count"] < expected["total"] == 30 * 14


def test_the_control_never_takes_up_the_repairs_saved_training(monkeypatch):
    """Against corruptions alone, both train the same model on the same draws under the same seed."""
    made = []
    real = repair.fit
    monkeypatch.setattr(repair, "fit", lambda *given: made.append(real(*given)) or made[-1])
    model, data = trainable("tint"), splits(planted("tint", 90, seed=3), planted("tint", 30))
    audit = faultlens.audit(model, data, options={"checks": "corruptions"})
    for gap in (math.inf, 0):
        monkeypatch.setattr(checkpoints, "SHORTEST_GAP", gap)
        faultlens.harden(model, data, method="repair", cases=audit, options=SHORT | {"rate": 0.5})
    repaired, control, *with_checkpoints = (one.fingerprint() for one in made)
    assert repaired != control and with_checkpoints == [repaired, control]


def test_what_cannot_be_repaired_is_refused_before_any_work():
    model, data = trainable("tint"), planted("tint")
    audit = faultlens.audit(model, data, options={"checks": "shortcuts"})
    check = faultlens.check(model, data)
    for cases, cause in (
        (None, "Give that audit's run"),
        (check, "no finished audit"),
        (audit, "never trains on the audited"),
    ):
        with pytest.raises(faultlens.UserError, match=cause):
            faultlens.harden(model, data, method="repair", cases=cases)
    assert len(faultlens.runs()) == 2


def test_the_washers_are_the_same_on_every_machine():
    drawn = washers.arrays()
    assert [int(drawn[f"y_{split}"].sum()) for split in ("train", "test")] == [240, 80]
    changed = (drawn["x_test"] != washers.arrays(stickers=False)["x_test"]).any((1, 2, 3))
    assert 70 <= changed.sum() == (changed & (drawn["y_test"] == 1)).sum()
    assert float(np.mean(drawn["x_test"])) == pytest.approx(90.99, abs=0.01)


def test_a_cue_that_is_only_partly_removed_does_not_pass_for_a_repair(monkeypatch):
    monkeypatch.setattr(slots, "_within", lambda mask: lambda x, donors: x)
    model, data = trainable("frame"), splits(planted("frame", 90, seed=3), planted("frame"))
    audit = faultlens.audit(model, data, options={"checks": "shortcuts"})
    result = faultlens.harden(model, data, method="repair", cases=audit, target=0.5, options=SHORT).summary
    (rule,) = result["requirements"]
    assert rule["met"] and rule["stopped_by"] == ["shortcut"] and result["failed"]


def test_a_perfect_score_on_known_images_ends_no_repair_while_the_cue_still_carries(monkeypatch):
    monkeypatch.setattr(repair.Repair, "_score", lambda *_: 1.0)
    monkeypatch.setattr(repair.Repair, "_round", lambda self, model, *_: model)
    model, data = trainable("frame"), splits(planted("frame", 90, seed=3), planted("frame"))
    audit = faultlens.audit(model, data, options={"checks": "shortcuts"})
    run = faultlens.harden(model, data, method="repair", cases=audit, options={"rounds": 3})
    assert run.table("repair_rounds")["kept"].tolist() == [True] * 3
